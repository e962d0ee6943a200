"""`disa power`: how long a test must run to show a given lift, from the traffic's own variance.

Chance puts each user in an arm, and an arm's size is its share of all. So the relative difference
between the arms has the variance (1/treated + 1/held) Σx² / (Σx)², over the users' money x. It
falls as one over the days, as long as each day brings other users. The bar is `disa lift`'s,
which allows for looking at any time.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import ceil, exp, sqrt

import numpy as np
from msgspec import MsgspecError, Struct
from scipy.optimize import brentq
from scipy.special import ndtri

from disa.lift import deviations_at_any_time
from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from streams.errors import DisaError
from streams.kafka.control import read_control
from streams.ops.monitor.comparison import FEWEST_USERS
from streams.ops.monitor.experiment import Paid, decode_reward, group_of
from streams.settings import Settings
from streams.spend.sums import GROUPS
from streams.terminal import span, table
from streams.treatment import Treatment

MEASURES = ("revenue", "cost")
_DAY_MS = 86_400_000


class Power(Struct):
    lift_percent: float
    power: float
    ramp: float
    holdout: float
    observed_days: float
    days: dict[str, float | None]
    """By measure. None where too few users had any of it."""


def precision_needed(lift: float, power: float) -> float:
    """The (mean / standard error)² at which that lift clears zero with this chance."""

    def surplus(log_precision: float) -> float:
        precision = exp(log_precision)
        return float(lift * sqrt(precision) - deviations_at_any_time(precision) - ndtri(power))

    return exp(brentq(surplus, -30, 60))


class Traffic:
    """All users' money, whatever their arm, and the event time that it spans."""

    def __init__(self) -> None:
        self._money = np.zeros((GROUPS, len(MEASURES)))
        self._span_ms: tuple[int, int] | None = None

    def add(self, paid: Paid) -> None:
        if paid.ts is not None and paid.person is not None and paid.cause != "late":
            first, last = self._span_ms or (paid.ts, paid.ts)
            self._span_ms = min(first, paid.ts), max(last, paid.ts)
            self._money[group_of(paid.person)] += (paid.revenue, paid.cost)

    def days_needed(
        self, treatment: Treatment, lift_percent: float, power: float, observed_days: float = 0
    ) -> Power:
        """`observed_days` stands in for the time from the first reward to the last."""
        shares = np.array(treatment.shares)
        if not shares.all():
            raise DisaError(
                "a test needs users in both arms: give a --ramp and a --holdout above 0"
            )
        first, last = self._span_ms or (0, 0)
        observed_days = observed_days or (last - first) / _DAY_MS
        days: dict[str, float | None] = dict.fromkeys(MEASURES)
        for measure, money in zip(MEASURES, self._money.T, strict=True):
            if observed_days and (users := np.count_nonzero(money)) >= FEWEST_USERS:
                variance = (1 / shares).sum() * GROUPS * money.var(ddof=1) / money.sum() ** 2
                times = variance * precision_needed(lift_percent / 100, power)
                if users < GROUPS / 2:  # beyond that, groups no longer count users
                    times = max(times, FEWEST_USERS / (users * shares.min()))
                days[measure] = float(observed_days * times)
        if not any(days.values()):
            raise DisaError(
                f"too few users to tell their variance: it takes {FEWEST_USERS} with a cost or a "
                "purchase, at different times. Let the workers run on, or give a longer --since"
            )
        return Power(lift_percent, power, treatment.ramp, treatment.holdout, observed_days, days)


async def read_power(
    settings: Settings, since_ms: int, lift_percent: float, power: float, ramp: float | None
) -> Power:
    """Without a `ramp`, for the one in force."""
    planned = Treatment.of(settings, await read_control(settings))
    planned = planned if ramp is None else replace(planned, ramp=ramp)
    traffic = Traffic()
    async with Reader.of(settings, await partition_counts(settings, ["rewards"])) as reader:
        reader.seek(await reader.offsets_at(since_ms))
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                with suppress(MsgspecError, UnicodeError, RecursionError):
                    traffic.add(decode_reward(message.value or b""))
    return traffic.days_needed(planned, lift_percent, power)


def power_lines(result: Power) -> Iterator[str]:
    yield (
        f"To see a change of {result.lift_percent:g}% with a chance of {result.power:.0%}, "
        f"at a ramp of {result.ramp:g}% and a holdout of {100 * result.holdout:g}%:"
    )
    rows = [(measure.capitalize(), _days(days)) for measure, days in result.days.items()]
    yield from table(("Per user", "Days"), rows)
    observed = span(result.observed_days * _DAY_MS / 1000)
    yield f"From {observed} of traffic. It takes longer if the same users come back day after day."


def _days(days: float | None) -> str:
    return "too few users" if days is None else "under 1" if days < 1 else f"{ceil(days):,}"
