"""How many rows each run of `disa send` refused, as records of the control topic.

No worker sees such rows, so they are in no partition's totals. The control topic keeps them for as
long as the totals last, and `status` and the monitor read it whole. Others pass over the keys.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, MsgspecError, convert, json

from disa_client.control import Control

_KEY = "refused_rows:"
_Counts = dict[str, Annotated[int, Meta(ge=0)]]


def refused_rows_record(run: str, by_reason: Mapping[str, int], ts_ms: int) -> tuple[bytes, bytes]:
    message = Control(1, _KEY + run, by_reason, ts_ms, "disa send")
    return message.setting.encode(), json.encode(message)


class RefusedRows:
    def __init__(self) -> None:
        self._runs: dict[bytes, tuple[int, dict[str, int]]] = {}

    def take(self, key: bytes | None, value: bytes | None) -> None:
        """A null or unreadable record forgets its run."""
        if key is not None and key.startswith(_KEY.encode()):
            try:
                message = json.decode(value or b"", type=Control)
                self._runs[key] = message.ts, convert(message.value, _Counts)
            except (MsgspecError, UnicodeError, RecursionError):
                self._runs.pop(key, None)

    def counts(self, since_ms: int = 0) -> Counter[str]:
        """Under the names of a partition's totals."""
        counts: Counter[str] = Counter()
        for ts_ms, by_reason in self._runs.values():
            for reason, count in by_reason.items() if ts_ms >= since_ms else ():
                counts.update({"in": count, f"refused:{reason}": count})
        return counts
