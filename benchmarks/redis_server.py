"""A real Valkey on loopback. conda-forge's build is installed on first use, as any user."""

import asyncio
import os
import subprocess
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import redis
from filelock import FileLock

from streams.broker import free_port

VERSION = "9.1.0"
PROGRAM_VARIABLE = "TESTS_REDIS_SERVER"
"""Names another server's program, such as redis-server."""
_PATIENCE_S = 60


@cache
def server_program():
    if PROGRAM_VARIABLE in os.environ:
        return os.environ[PROGRAM_VARIABLE]
    cache_folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = cache_folder / "disa-streams" / f"valkey-{VERSION}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            asyncio.run(_install(folder))
            (folder / "installed").touch()
    return folder / "bin" / "valkey-server"


async def _install(folder):
    from rattler import VirtualPackage, install, solve

    wanted = [f"valkey-server =={VERSION}"]
    records = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=False)


def until(condition):
    deadline = time.monotonic() + _PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


class RedisServer:
    """`options` are the server's own. `client` is for setting up and looking."""

    def __init__(self, folder, *options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, retry=None, socket_timeout=_PATIENCE_S)
        self._options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", *options]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            command = [server_program(), *map(str, self._options)]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        deadline = time.monotonic() + _PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(redis.ConnectionError):
                self.client.ping()
                return
            time.sleep(0.02)
        self.kill()
        raise RuntimeError(f"the server did not start:\n{log.read_text()}")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()
