"""Runs a worker or a learner as the whole of this process."""

import asyncio
import logging
import os
import sys
from collections.abc import Coroutine
from typing import Any, NoReturn

from streams.errors import DisaError

log = logging.getLogger(__name__)


def run_service(service: Coroutine[Any, Any, None]) -> NoReturn:
    """Exits with 0 after a clean stop, and else with 1 and the cause.

    It skips the interpreter's shutdown, which would wait for Faust's thread.
    """
    if not logging.getLogger().handlers:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("streams").setLevel(logging.INFO)
    logging.getLogger("streams.runtime.faust_bridge").setLevel(logging.WARNING)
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
