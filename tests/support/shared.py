"""What the processes of one pytest run make once and use together: a Kafka, and trained models."""

import fcntl
import json
import os
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from inspect import signature
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from disa.model import Model
from streams.broker import LocalBroker

FOLDER_VARIABLE = "TESTS_SHARED_FOLDER"


def shared_file(name, make):
    """The path of a file that holds `make()`. Whoever asks first makes it, and the others wait."""
    path = Path(os.environ[FOLDER_VARIABLE], name)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            path.write_bytes(make())
    return path


def shared_model(train):
    """Like `functools.cache` for a function that returns a model, but across the run."""

    @cache
    def load(*arguments):
        if FOLDER_VARIABLE not in os.environ:  # a measurement, outside pytest
            return train(*arguments)
        name = "-".join(map(str, (train.__module__, train.__name__, *arguments)))
        return Model.loads(shared_file(name, lambda: train(*arguments).dumps()).read_bytes())

    @wraps(train)
    def get(*arguments, **named):
        bound = signature(train).bind(*arguments, **named)
        bound.apply_defaults()
        return load(*bound.args)

    return get


class SharedBroker(NamedTuple):
    """It has no `stop` or `kill`: other tests are using it."""

    address: str
    directory: Path
    pid: int


@contextmanager
def shared_broker():
    """Whoever asks first starts Kafka, and keeps it until all others have let go."""
    folder = Path(os.environ[FOLDER_VARIABLE])
    note = folder / "kafka.json"
    with (folder / "kafka.users").open("a") as users, ExitStack() as owned:
        fcntl.flock(users, fcntl.LOCK_SH)
        with FileLock(f"{note}.lock"):
            if not note.exists():
                kafka = LocalBroker(folder / "kafka")
                kafka.start()
                owned.callback(kafka.kill)
                note.write_text(json.dumps([kafka.address, kafka.pid]))
                owned.callback(note.unlink)
                owned.callback(fcntl.flock, users, fcntl.LOCK_EX)
            address, pid = json.loads(note.read_text())
        yield SharedBroker(address, folder / "kafka", pid)
