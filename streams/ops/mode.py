"""The mode and ramp in force, and when and why they were last set."""

import logging
from typing import Any

from msgspec import json

from streams.control import Control, apply_control
from streams.errors import DisaError
from streams.ops.spend import TRIP_REASON
from streams.runtime.reader import Message
from streams.settings import Settings

log = logging.getLogger(__name__)


class Rollout:
    def __init__(self, settings: Settings) -> None:
        self.overrides: dict[str, Any] = {}
        self.set_ms = 0
        self.tripped: str | None = None
        """The guard's reason, while the last word on the mode is the guard's."""
        self._configured = settings

    @property
    def settings(self) -> Settings:
        return self._configured.model_copy(update=self.overrides)

    def take(self, message: Message, now_ms: int) -> bool:
        """Says whether the message sets the mode or the ramp, even to what it was."""
        if message.key not in (b"mode", b"ramp"):
            return False
        try:
            apply_control(self.overrides, message.key, message.value)
        except DisaError as error:
            log.warning("%r", str(error))
            return False
        self.set_ms = max(self.set_ms, min(message.timestamp, now_ms))
        if message.key == b"mode":
            reason = json.decode(message.value, type=Control).reason if message.value else ""
            self.tripped = reason if reason.startswith(TRIP_REASON) else None
        return True
