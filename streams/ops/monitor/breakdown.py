"""`disa lift --by`: each advertiser's, category's or scenario's money in each arm."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from msgspec import MsgspecError, Struct, structs

from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from streams.ops.monitor.experiment import Paid, decode_reward
from streams.ops.monitor.lift import read_orders
from streams.ops.monitor.money import Money
from streams.settings import Settings
from streams.terminal import moment, table
from streams.treatment import Treatment

By = Literal["advertiser", "category", "scenario"]

_FIELDS = {"advertiser": "advertiser_id", "category": "category_id", "scenario": "scenario"}
_ARMS = ("holdout", "treatment")
_MOST_NAMES = 200_000
_FORMULA_STARTS = tuple("=+-@\t\r")


class Row(Struct):
    """`name` is None for money that names none. The last two make the arms comparable."""

    name: str | None
    arm: str
    spend: float
    revenue: float
    click_credited: float
    view_credited: float
    refunded: float
    spend_if_all: float | None
    revenue_if_all: float | None
    """What it would come to if all users were in this arm."""


class Breakdown:
    def __init__(self, by: By, treatment: Treatment, start_ms: int) -> None:
        self.by, self.start_ms = by, start_ms
        self._shares = dict(zip(("treatment", "holdout"), treatment.shares, strict=True))
        self._money: dict[str | None, dict[str, Money]] = defaultdict(lambda: defaultdict(Money))

    def add(self, paid: Paid) -> None:
        name = getattr(paid, _FIELDS[self.by])
        name = name if name in self._money or len(self._money) < _MOST_NAMES else "(other)"
        self._money[name][paid.arm or "none"].add(paid)

    def rows(self) -> list[Row]:
        """The largest spenders come first, and within each the holdout."""

        def size(name: str | None) -> tuple[float, float]:
            arms = self._money[name].values()
            return -sum(money.cost for money in arms), -sum(money.revenue for money in arms)

        return [
            self._row(name, arm)
            for name in sorted(self._money, key=size)
            for arm in dict.fromkeys([*_ARMS, *sorted(self._money[name])])
        ]

    def _row(self, name: str | None, arm: str) -> Row:
        m, share = self._money[name][arm], self._shares.get(arm)
        scaled = (m.cost / share, m.revenue / share) if share else (None, None)
        return Row(
            name, arm, m.cost, m.revenue, m.click_credited, m.view_credited, m.refunded, *scaled
        )

    def records(self) -> list[dict[str, object]]:
        """With the name under `by`."""
        rows = [structs.asdict(row) for row in self.rows()]
        return [{self.by: row.pop("name")} | row for row in rows]

    def as_csv(self) -> str:
        """A name that a spreadsheet would run as a formula gets an apostrophe."""
        writer = csv.writer(text := io.StringIO())
        writer.writerow([self.by, *Row.__struct_fields__[1:]])
        for name, *others in map(structs.astuple, self.rows()):
            writer.writerow(
                [f"'{name}" if name and name.startswith(_FORMULA_STARTS) else name, *others]
            )
        return text.getvalue()

    def lines(self) -> Iterator[str]:
        yield f"Since {moment(self.start_ms)} UTC." if self.start_ms else "In all that Kafka holds."
        credited = ("Credited to clicks", "Credited to views")
        scaled = ("Spend if all", "Revenue if all")
        headings = (
            self.by.capitalize(),
            "Arm",
            "Spend",
            "All revenue",
            *credited,
            "Refunded",
            *scaled,
        )
        rows = [
            (name or "(none)", arm, *(None if x is None else f"{x:,.2f}" for x in amounts))
            for name, arm, *amounts in map(structs.astuple, self.rows())
        ]
        yield from table(headings, rows)
        yield (
            'The arms differ in size, so compare them by "if all": as if every user were in that '
            "arm. Only that difference is caused by DISA. Credit says which ad came before a sale."
        )


async def read_breakdown(settings: Settings, since_ms: int, by: By) -> Breakdown:
    """Never from before the mode or the ramp was last set."""
    ((set_ms, treatment),) = (await read_orders(settings)).last().items()
    breakdown = Breakdown(by, treatment, max(set_ms, since_ms))
    async with Reader.of(settings, await partition_counts(settings, ["rewards"])) as reader:
        reader.seek(await reader.offsets_at(breakdown.start_ms))
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                with suppress(MsgspecError, UnicodeError, RecursionError):
                    breakdown.add(decode_reward(message.value or b""))
    return breakdown
