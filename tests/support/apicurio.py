"""A real schema registry: Apicurio's, in memory, through its Confluent-compatible API."""

import hashlib
import io
import os
import shutil
import tarfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from filelock import FileLock
from jgo.maven import MavenContext

from streams.broker import free_port
from streams.broker.jvm import Jvm, find_java

VERSION = "2.3.1.Final"
_SHA256 = "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8"


def _installed():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "disa-streams"
    cache.mkdir(parents=True, exist_ok=True)
    folder, mirror = cache / f"apicurio-{VERSION}", os.environ.get("MAVEN_MIRROR_URL")
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            staging = Path(f"{folder}.partial")
            shutil.rmtree(staging, ignore_errors=True)
            repos = {"mirror": mirror.rstrip("/")} if mirror else None
            maven = MavenContext(repo_cache=staging / "maven", local_repos=[], remote_repos=repos)
            release = maven.project("io.apicurio", "apicurio-registry-app").at_version(VERSION)
            archive = release.artifact(classifier="all", packaging="tar.gz").resolve().read_bytes()
            assert hashlib.sha256(archive).hexdigest() == _SHA256
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(staging / "app", filter="data")
            (staging / "app").rename(folder)
            shutil.rmtree(staging)
    return next(folder.glob("*-runner.jar"))


@contextmanager
def apicurio(folder):
    """Gives its URL."""
    port = free_port()
    options = ["-Xmx400m", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1"]
    command = [find_java(), *options, f"-Dquarkus.http.port={port}", "-jar", str(_installed())]
    jvm, url = (
        Jvm(command, folder, folder / "registry.log"),
        f"http://127.0.0.1:{port}/apis/ccompat/v6",
    )
    try:
        deadline = time.monotonic() + 180
        while True:
            with suppress(httpx.TransportError):
                if httpx.get(f"{url}/subjects", timeout=30).is_success:
                    break
            assert jvm.process.poll() is None, jvm.output()
            assert time.monotonic() < deadline, jvm.output()
            time.sleep(0.2)
        yield url
    finally:
        jvm.end()
