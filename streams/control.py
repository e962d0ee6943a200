"""The control topic's messages: settings that an operator changes while everything runs."""

from typing import Annotated, Any, Literal

from msgspec import Meta, MsgspecError, Struct, convert, json

from streams.errors import DisaError

_VALUES: dict[str, Any] = {
    "mode": Literal["live", "shadow", "off"],
    "ramp": Annotated[float, Meta(ge=0, le=100)],
}


class Control(Struct):
    """The record's key is `setting`. A null record hands the setting back to the config."""

    v: Literal[1]
    setting: str
    value: Any
    ts: int = 0
    reason: str = ""


def apply_control(overrides: dict[str, Any], key: bytes | None, value: bytes | None) -> None:
    """Updates the overrides of `mode` and `ramp`. Other keys are other readers' business."""
    setting = (key or b"").decode(errors="replace")
    if setting not in _VALUES:
        return
    if value is None:
        overrides.pop(setting, None)
        return
    try:
        overrides[setting] = convert(json.decode(value, type=Control).value, _VALUES[setting])
    except (MsgspecError, UnicodeError, RecursionError) as error:
        raise DisaError(f"refused a control message for {setting}: {error}") from None
