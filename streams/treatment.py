"""Who is treated, and whether for real: the mode, the ramp and the holdout in force."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from disa_client.arms import RAMP_BUCKETS, Arms, ramp_limit
from disa_client.control import ControlState
from disa_client.settings import Mode
from streams.settings import Settings

FIRST_RAMP = 5.0
"""The percentage that a deployment treats when it goes live, unless it is told another."""


@dataclass(frozen=True)
class Treatment:
    mode: Mode
    ramp: float
    holdout: float
    salt: str

    @classmethod
    def of(
        cls, settings: Settings, control: ControlState | None = None, *, offline: bool = False
    ) -> Self:
        """The control topic wins over the settings. `offline` work spends no money."""
        orders = control.overrides if control else {}
        in_force: Mode = orders.get("mode", settings.mode) or ("live" if offline else "shadow")
        ramp = orders.get("ramp", settings.ramp)
        if ramp is None:
            ramp = FIRST_RAMP if in_force == "live" and not offline else 100
        return cls(in_force, float(ramp), settings.holdout, settings.salt)

    @cached_property
    def arms(self) -> Arms:
        return Arms(self.salt, self.holdout, self.ramp)

    @property
    def shares(self) -> tuple[float, float]:
        """Of all users: the treated, and the holdout."""
        return (1 - self.holdout) * ramp_limit(self.ramp) / RAMP_BUCKETS, self.holdout

    @property
    def blind(self) -> str | None:
        """Why the arms cannot be compared, if they cannot."""
        if all(self.shares):
            return None
        return "there is no holdout" if self.shares[0] else "no user is treated"
