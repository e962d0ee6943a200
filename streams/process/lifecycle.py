"""What the long-running processes share: a name, a folder of their own, signals, supervision."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from streams.errors import DisaError

T = TypeVar("T")


def process_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}"


@contextmanager
def own_folder(path: Path) -> Iterator[None]:
    try:
        held = FileLock(path / "lock").acquire(blocking=False)
    except Timeout:
        raise DisaError(f"the data folder {path} is in use: give each process its own") from None
    except OSError as error:
        raise DisaError(f"cannot write to the data folder {path}: {error}") from None
    with held:
        yield


def stop_signal() -> asyncio.Event:
    """Set by SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def until_first(*works: Coroutine[Any, Any, object]) -> None:
    """Runs them until one ends, then cancels the others. An error is raised again here."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=5)
    for task in done:
        task.result()


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Like `asyncio.to_thread`, but the process can end while the work still runs."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
