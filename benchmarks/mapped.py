"""The same workload as a shop would write it: nested, and read through mappings."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson

from benchmarks.workloads import Row, Workload

_HEAD = {"id": "head.id", "ts": "head.ts", "user_id": "head.user_id"}
_AD = ("category_id", "item_id", "scenario", "bid", "price", "delta", "action_id")
_FEEDBACK = ("category_id", "impression_id")


def _source(kind: str, names: tuple[str, ...]) -> dict[str, object]:
    fields = _HEAD | {name: f"body.{name}" for name in names}
    return {"topic": f"ads.{kind}s", "kind": kind, "where": f"type == '{kind}'", "fields": fields}


SOURCES = [
    _source("impression", _AD),
    *(_source(kind, _FEEDBACK) for kind in ("click", "purchase")),
]
"""An impression has ten mapped fields."""


@dataclass(frozen=True)
class NestedWorkload(Workload):
    def rows(self, model: Path) -> Iterator[Row]:
        for role, key, value in Workload(self.users, self.steps).rows(model):
            body = orjson.loads(value)
            head = {name: body.pop(name) for name in _HEAD}
            yield role, key, orjson.dumps({"type": role[:-1], "head": head, "body": body})
