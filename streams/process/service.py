"""Runs a worker, a learner or a monitor as the whole of this process."""

import asyncio
import json
import logging
import os
import sys
import time
from collections.abc import Coroutine
from datetime import UTC, datetime
from typing import Any, NoReturn

from streams.errors import DisaError
from streams.settings import Settings

log = logging.getLogger(__name__)

_QUIET_S = 10


class JsonFormatter(logging.Formatter):
    """One object a line, in ASCII, whatever the message holds."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Throttle(logging.Filter):
    """While Kafka is away, aiokafka logs each of its retries. This lets a few through."""

    def __init__(self) -> None:
        super().__init__()
        self._passed_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        place, now = (record.pathname, record.lineno), time.monotonic()
        if now < self._passed_at.get(place, -_QUIET_S) + _QUIET_S:
            return False
        self._passed_at[place] = now
        return True


def start_logging(settings: Settings) -> None:
    """To standard error, in `log_format`. Python's warnings go the same way."""
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else text)
    handler.addFilter(_Throttle())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)


def run_service(service: Coroutine[Any, Any, None]) -> NoReturn:
    """Exits with 0 after a clean stop, and else with 1 and the cause.

    It skips the interpreter's shutdown, which would wait for Faust's thread.
    """
    logging.getLogger("streams").setLevel(logging.INFO)
    logging.getLogger("streams.worker.faust_bridge").setLevel(logging.WARNING)
    logging.getLogger("aiokafka").setLevel(logging.ERROR)
    status = 1
    try:
        asyncio.new_event_loop().run_until_complete(service)
        status = 0
    except (DisaError, OSError) as error:
        log.critical("cannot go on: %s", error)
    except Exception:
        log.critical("cannot go on", exc_info=True)
    sys.stderr.flush()
    os._exit(status)
