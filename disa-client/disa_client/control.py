"""The control topic's messages: what operators and controllers change while everything runs."""

from typing import Annotated, Any, Literal

from msgspec import Meta, MsgspecError, Struct, convert, json

from disa_client.advertisers import Limit
from disa_client.deal import Deal, DefaultPlan, Experiment
from disa_client.errors import DisaError

_Amount = Annotated[float, Meta(ge=0, le=1e100)]


class Period(Struct, frozen=True):
    """A stretch of time's money: as measured, as it was foretold, and their variances."""

    measured: _Amount
    foretold: _Amount
    measured_variance: _Amount
    foretold_variance: _Amount


class Evidence(Struct, frozen=True):
    """`factor` is the correction in force, and `periods` are what it rests on, oldest first."""

    factor: Annotated[float, Meta(ge=0.1, le=10)] = 1.0
    periods: tuple[Period, ...] = ()


class SpendControl(Struct, frozen=True):
    """The spend controller's whole state. Rewards before `until_ms` are in it."""

    until_ms: int = 0
    spend: Evidence = Evidence()
    roas: Evidence = Evidence()
    basis: str = "policy"
    """What foretold the spend. A correction says nothing of another basis."""


class Stage(Struct, frozen=True):
    """The experiment as it ran from this event time until the next stage's."""

    from_ms: int
    experiment: Experiment


VALUES: dict[str, Any] = {
    "mode": Literal["live", "shadow", "off"],
    "ramp": Annotated[float, Meta(ge=0, le=100)],
    "pin": bool,
    "refit": str,  # the request's id, which the resulting model repeats
    "acknowledged": dict[str, int],  # the losses that are known, as workers count them
    "acknowledged_topics": dict[str, int],  # by role, the ids of topics that were made again
    "spend_control": SpendControl,
    "deal": Deal | None,
    "stages": tuple[Stage, ...],
    "default_plan": DefaultPlan | None,
}
ADVERTISER, CURRENCY, _SKIP = "advertiser:", "currency:", "skip:"
FAMILIES: dict[str, Any] = {ADVERTISER: Limit, CURRENCY: str, _SKIP: bool}
"""Settings whose names begin so, and go on with an id or a record's place."""
OVERRIDES = ("mode", "ramp")
"""These stand in for the settings of the same names."""
TRIP_REASON = "spend guard: "
"""How the reason begins in a message that the guard wrote."""


class Control(Struct):
    """The record's key is `setting`. A null record hands the setting back to the config."""

    v: Literal[1]
    setting: str
    value: Any
    ts: int = 0
    reason: str = ""


class ControlState:
    """The newest message of each setting."""

    def __init__(self) -> None:
        self.in_force: dict[str, Control] = {}

    def take(self, key: bytes | None, value: bytes | None) -> str | None:
        """Returns the setting, unless it is unknown. A bad message raises, and changes nothing."""
        setting = (key or b"").decode(errors="replace")
        if (kind := VALUES.get(setting) or FAMILIES.get(setting.partition(":")[0] + ":")) is None:
            return None
        if value is None:
            self.in_force.pop(setting, None)
            return setting
        try:
            message = json.decode(value, type=Control)
            message.value = convert(message.value, kind)
        except (MsgspecError, UnicodeError, RecursionError) as error:
            raise DisaError(f"refused a control message for {setting}: {error}") from None
        self.in_force[setting] = message
        return setting

    def get(self, setting: str) -> Any:
        return self.in_force[setting].value if setting in self.in_force else None

    @property
    def deal(self) -> Deal | None:
        old = self.get("default_plan")
        deal: Deal | None = self.get("deal") if "deal" in self.in_force else old and old.deal
        return deal

    @property
    def advertisers(self) -> dict[str, Limit]:
        return self._family(ADVERTISER)

    @property
    def currency(self) -> str | None:
        """The first that a worker claimed to have seen."""
        return next(iter(self._family(CURRENCY).values()), None)

    def _family(self, prefix: str) -> dict[str, Any]:
        own = [name for name in self.in_force if name.startswith(prefix)]
        return {name.removeprefix(prefix): self.in_force[name].value for name in own}

    @property
    def overrides(self) -> dict[str, Any]:
        return {name: self.get(name) for name in OVERRIDES if name in self.in_force}


def skip_setting(topic: str, partition: int, offset: int) -> str:
    return f"{_SKIP}{topic}[{partition}]@{offset}"


def control_record(setting: str, value: object, ts_ms: int, reason: str) -> tuple[bytes, bytes]:
    """A key and a value. Raises `DisaError` rather than word what readers would refuse."""
    record = setting.encode(), json.encode(Control(1, setting, value, ts_ms, reason))
    ControlState().take(*record)
    return record
