"""Runs `disa` commands as child processes that cannot be left behind."""

import ctypes
import os
import signal
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Self

import orjson
from pydantic import SecretStr

from disa_client.settings import PREFIX
from streams.errors import DisaError
from streams.settings import Settings

_PR_SET_PDEATHSIG = 1
_STOP_S = 15


def environment(settings: Settings) -> dict[str, str]:
    """The settings as variables, so that a secret is in no file and on no command line."""
    values = settings.model_dump(mode="json", exclude_none=True, exclude_defaults=True)
    values |= {name: v.get_secret_value() for name, v in settings if isinstance(v, SecretStr)}
    return {name: text for name, text in os.environ.items() if not name.startswith(PREFIX)} | {
        PREFIX + name.upper(): value if isinstance(value, str) else orjson.dumps(value).decode()
        for name, value in values.items()
    }


class Child:
    def __init__(self, arguments: list[str | Path], settings: Settings, log: Path) -> None:
        self._name = f"disa {arguments[0]}"
        self.log = log
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "streams", *arguments],
                env=environment(settings),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches the parent, which stops us in order
                preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)),  # noqa: PLW1509
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.wait()

    def wait(self) -> None:
        """Once it has been asked to stop. If it takes too long, it is killed."""
        try:
            self.process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def check(self) -> None:
        """Raises, with the end of its log, if the child has ended."""
        if self.process.poll() is not None:
            status = self.process.returncode
            raise DisaError(f"{self._name} ended with status {status}:\n{self.tail(10)}")

    def tail(self, lines: int) -> str:
        with self.log.open(errors="replace") as log:
            return "".join(deque(log, lines)).rstrip()
