"""The mode and ramp in force, and when and why they were last set."""

import logging

from disa_client.control import OVERRIDES, TRIP_REASON, ControlState
from disa_client.kafka.reader import Message
from streams.errors import DisaError
from streams.messages.refused_rows import RefusedRows
from streams.settings import Settings
from streams.treatment import Treatment

log = logging.getLogger(__name__)


class Rollout:
    def __init__(self, settings: Settings) -> None:
        self.control = ControlState()
        self.refused_rows = RefusedRows()
        self.set_ms = 0
        self.settings = settings

    @property
    def treatment(self) -> Treatment:
        return Treatment.of(self.settings, self.control)

    @property
    def tripped(self) -> str | None:
        """The guard's reason, while the last word on the mode is the guard's."""
        mode = self.control.in_force.get("mode")
        return mode.reason if mode and mode.reason.startswith(TRIP_REASON) else None

    def take(self, message: Message, now_ms: int) -> bool:
        """Says whether the message sets the mode or the ramp, even to what it was."""
        self.refused_rows.take(message.key, message.value)
        try:
            if self.control.take(message.key, message.value) not in OVERRIDES:
                return False
        except DisaError as error:
            log.warning("%r", str(error))
            return False
        self.set_ms = max(self.set_ms, min(message.timestamp, now_ms))
        return True
