"""Kafka's jars, fetched from Maven on first use and kept in the user's cache folder.

The cache entry appears by one rename, so it is either whole or absent.
"""

import os
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from rich.console import Console

from streams.errors import BrokerError
from streams.terminal import progress_bars

KAFKA_VERSION = "4.1.1"
Artifact = tuple[str, str, str]
LOGGER = "org.slf4j", "slf4j-simple", "1.7.36"  # Kafka's artifacts bring none of their own
_MIRROR_VARIABLE = "MAVEN_MIRROR_URL"
_TIMEOUT_S = 60


def kafka_classpath() -> str:
    """Return the Java class path of the broker, fetching its jars if need be."""
    return classpath("kafka", (("org.apache.kafka", "kafka_2.13", KAFKA_VERSION), LOGGER))


def classpath(name: str, artifacts: Sequence[Artifact]) -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = cache / "disa-streams" / f"{name}-{KAFKA_VERSION}"
    if not any(folder.glob("*.jar")):
        try:
            _fetch_once(folder, artifacts)
        except (OSError, RuntimeError, SyntaxError, zipfile.BadZipFile) as error:
            raise BrokerError(
                f"Could not fetch Apache Kafka {KAFKA_VERSION} into {folder}: {error}. "
                f"Check the network, or set {_MIRROR_VARIABLE} to a mirror of Maven Central. "
                "XDG_CACHE_HOME moves the cache."
            ) from error
    return os.pathsep.join(str(jar) for jar in sorted(folder.glob("*.jar")))


def _fetch_once(folder: Path, artifacts: Sequence[Artifact]) -> None:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    console.print(f"Fetching Apache Kafka {KAFKA_VERSION} (about 45 MB, once) into {folder}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if any(folder.glob("*.jar")):  # another process fetched them while this one waited
            return
        staging = Path(f"{folder}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        (staging / "jars").mkdir(parents=True)
        try:
            for jar in _download(staging / "maven", artifacts):
                _require_intact(jar)
                jar.rename(staging / "jars" / jar.name)
            (staging / "jars").replace(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _download(repository: Path, artifacts: Sequence[Artifact]) -> list[Path]:
    from jgo.maven import Dependency, MavenContext

    mirror = os.environ.get(_MIRROR_VARIABLE)
    maven = MavenContext(
        repo_cache=repository,
        local_repos=[],
        remote_repos={"mirror": mirror.rstrip("/")} if mirror else None,
        timeout=_TIMEOUT_S,
    )
    wanted = [
        Dependency(maven.project(group, name).at_version(version).artifact())
        for group, name, version in artifacts
    ]
    with progress_bars() as progress:
        task = progress.add_task("Resolving dependencies", total=None)
        direct, transitive = maven.resolver.resolve(wanted)
        progress.update(task, description="Downloading jars")
        needed = progress.track([*direct, *transitive], task_id=task)
        return [dependency.artifact.resolve() for dependency in needed]


def _require_intact(jar: Path) -> None:
    with zipfile.ZipFile(jar) as archive:
        if archive.testzip() is not None:
            raise zipfile.BadZipFile(f"{jar.name} arrived damaged")
