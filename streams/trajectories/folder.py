"""An export's folder, in which nothing shows until it is whole and committed.

A file is written in the staging folder under its part's number. Replacing the manifest commits
every part below `Manifest.parts`, and only then do the files move to their places. After a crash
the staged files of committed parts move on, and the others are deleted. So no reader ever sees a
file that is later withdrawn or written again.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from streams.errors import DisaError
from streams.trajectories.manifest import MANIFEST, Manifest, is_export, read_manifest

_STAGING = "_disa-staging"
_SUFFIX = ".staged"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._staging = path / _STAGING

    def manifest(self) -> Manifest | None:
        return read_manifest(self.path) if is_export(self.path) else None

    def stage(self, part: int, name: str) -> Path:
        """Where to write the file or folder that will be `name` once `part` is committed."""
        self._staging.mkdir(exist_ok=True)
        return self._staging / f"{part}.{quote(name, safe='=')}{_SUFFIX}"

    def staged(self) -> list[tuple[int, str, Path]]:
        """The part, final name and present path of everything that is staged."""
        try:
            paths = sorted(self._staging.glob(f"[0-9]*{_SUFFIX}"))
        except FileNotFoundError:  # its writer has just tidied up
            return []
        labels = [path.stem.split(".", 1) for path in paths]
        return [(int(n), unquote(name), p) for (n, name), p in zip(labels, paths, strict=True)]

    def commit(self, manifest: Manifest) -> None:
        self._staging.mkdir(exist_ok=True)
        draft = self._staging / "manifest"
        draft.write_bytes(manifest.dumps())
        _sync(*self._staging.rglob("*"), self._staging, self.path)
        draft.replace(self.path / MANIFEST)
        _sync(self.path)
        self.settle()

    def settle(self) -> None:
        """Puts what is committed in its place, and drops the rest."""
        manifest = self.manifest()
        for part, name, path in self.staged():
            if manifest is not None and part < manifest.parts:
                target = self.path / name
                target.parent.mkdir(exist_ok=True)
                path.replace(target)
                _sync(target.parent, self.path)
        if manifest is not None and manifest.offsets is not None:
            # This export grows, and a reader that walks it would trip over a folder that goes.
            for path in self._staging.glob("*"):
                path.unlink()
        elif self._staging.exists():
            shutil.rmtree(self._staging)


@contextmanager
def claim(path: Path) -> Iterator[Folder]:
    """Locks a folder that is new, empty or an export. One that it made, and left empty, goes."""
    made = not path.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DisaError(f"cannot use {path} as the export's folder: {error}") from None
    with _opened(path) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DisaError(f"another export is writing to {path}") from None
        if not is_export(path) and any(each.name != _STAGING for each in path.iterdir()):
            raise DisaError(f"{path} holds other files: give --out a new or empty folder")
        folder = Folder(path)
        folder.settle()
        try:
            yield folder
        finally:
            folder.settle()
            if made:
                with suppress(OSError):
                    path.rmdir()


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    """A file descriptor, which `open` does not give for a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(*paths: Path) -> None:
    for path in paths:
        with _opened(path) as descriptor:
            os.fsync(descriptor)
