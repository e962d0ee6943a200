"""The control topic's messages: settings that an operator changes while everything runs."""

from typing import Annotated, Any, Literal

from msgspec import Meta, MsgspecError, Struct, convert, json

from streams.errors import DisaError

_VALUES: dict[str, Any] = {
    "mode": Literal["live", "shadow", "off"],
    "ramp": Annotated[float, Meta(ge=0, le=100)],
}
_ORDERS: dict[str, Any] = {"pin": bool, "refit": str}
"""For the learner. A refit's value is the request's id, which the resulting model repeats."""
VALUES = _VALUES | _ORDERS


class Control(Struct):
    """The record's key is `setting`. A null record hands the setting back to the config."""

    v: Literal[1]
    setting: str
    value: Any
    ts: int = 0
    reason: str = ""


def apply_control(overrides: dict[str, Any], key: bytes | None, value: bytes | None) -> None:
    """Updates the overrides of `mode` and `ramp`. Other keys are other readers' business."""
    _apply(_VALUES, overrides, key, value)


def apply_order(orders: dict[str, Any], key: bytes | None, value: bytes | None) -> None:
    """Updates `pin` and `refit`."""
    _apply(_ORDERS, orders, key, value)


def control_record(setting: str, value: object, ts_ms: int, reason: str) -> tuple[bytes, bytes]:
    """A key and a value. Raises `DisaError` rather than word what readers would refuse."""
    record = setting.encode(), json.encode(Control(1, setting, value, ts_ms, reason))
    _apply(VALUES, {}, *record)
    return record


def _apply(
    types: dict[str, Any], overrides: dict[str, Any], key: bytes | None, value: bytes | None
) -> None:
    setting = (key or b"").decode(errors="replace")
    if setting not in types:
        return
    if value is None:
        overrides.pop(setting, None)
        return
    try:
        overrides[setting] = convert(json.decode(value, type=Control).value, types[setting])
    except (MsgspecError, UnicodeError, RecursionError) as error:
        raise DisaError(f"refused a control message for {setting}: {error}") from None
