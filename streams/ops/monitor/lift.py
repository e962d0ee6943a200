"""`disa lift`: the monitor's comparison of the arms, once, over a stretch that the user names."""

from collections.abc import Iterator
from math import isfinite
from typing import Any, NamedTuple

from msgspec import to_builtins

from disa.lift import Contrast, Lift
from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.ops.monitor.comparison import Comparison, pooled
from streams.ops.monitor.stages import Orders, Stage, Stages
from streams.settings import Settings
from streams.terminal import moment, table
from streams.treatment import Treatment

_ROLES = ("rewards", "actions", "trajectories")
"""Actions are soon deleted, so the users of long ago are counted from their trajectories."""


class ByStage(NamedTuple):
    stages: list[Stage]
    """Those in which a user was seen."""
    pooled: Lift | None
    """Of the live ones."""
    unknown_before_ms: int | None


async def read_comparison(settings: Settings, since_ms: int) -> tuple[Comparison, int]:
    """The arms, and where they begin: never before the mode or the ramp was last set."""
    (stage,) = await _read_stages(settings, (await read_orders(settings)).last(), since_ms)
    if stage.comparison is None:
        nobody = f"no user was seen since {moment(stage.start_ms)} UTC"
        raise DisaError(f"the arms cannot be compared: {stage.blind or nobody}")
    return stage.comparison, stage.start_ms


async def read_by_stage(settings: Settings, since_ms: int) -> ByStage:
    orders = await read_orders(settings)
    stages = await _read_stages(settings, orders.changes(), since_ms)
    if not (stages := [stage for stage in stages if stage.comparison or stage.blind]):
        raise DisaError("the arms cannot be compared: no user was seen in that time")
    live = [stage.comparison for stage in stages if stage.comparison and stage.mode == "live"]
    unknown_ms = orders.known_from_ms if orders.known_from_ms > since_ms else None
    return ByStage(stages, pooled(live).lift() if live else None, unknown_ms)


async def read_orders(settings: Settings) -> Orders:
    orders = Orders(settings)
    async with Reader.of(settings, await partition_counts(settings, ["control"])) as reader:
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                orders.take(message, now_ms())
    return orders


async def _read_stages(
    settings: Settings, orders: dict[int, Treatment], since_ms: int
) -> list[Stage]:
    stages = Stages(orders, since_ms, now_ms(), requests=settings.requests)
    takers = stages.take_rewards, stages.take_actions, stages.take_trajectories
    counts = await partition_counts(settings, _ROLES)
    async with Reader.of(settings, counts) as reader:
        ends = await reader.ends()  # at one moment, so that money and users reach as far
    for role, take in zip(_ROLES, takers, strict=True):
        async with Reader.of(settings, {role: counts[role]}) as reader:
            reader.seek(await reader.offsets_at(stages.start_ms))
            own = {at: end for at, end in ends.items() if at[0] == settings.topic(role)}
            async for messages in reader.read_to(own):
                take([m for m in messages if m.offset < own[m.topic, m.partition]])
    return stages.results()


def lift_lines(result: Lift, start_ms: int) -> Iterator[str]:
    yield f"{_since(start_ms)}: {_users(result)}."
    yield from _table(result)


def stage_lines(result: ByStage) -> Iterator[str]:
    if result.unknown_before_ms:
        lost = "Kafka no longer holds every change of mode and ramp"
        yield f"The time before {moment(result.unknown_before_ms)} UTC is left out: {lost}.\n"
    for stage in result.stages:
        heading = f"{_since(stage.start_ms)}, {stage.mode} at a ramp of {stage.ramp:g}%"
        if stage.comparison is None:
            yield f"{heading}: the arms cannot be compared, as {stage.blind}."
        else:
            yield f"{heading}: {_users(lift := stage.comparison.lift())}."
            yield from _table(lift)
        yield ""
    if result.pooled is None:
        yield "There is no live stage to pool."
    else:
        yield f"The live stages, pooled: {_users(result.pooled)}, counted once in each stage."
        yield from _table(result.pooled)


def stage_fields(result: ByStage) -> dict[str, Any]:
    stages = [
        {"since": stage.start_ms, "mode": stage.mode, "ramp": stage.ramp, "blind": stage.blind}
        | (to_builtins(stage.comparison.lift()) if stage.comparison else {})
        for stage in result.stages
    ]
    return {"stages": stages, "pooled": result.pooled, "unknown_before": result.unknown_before_ms}


def _since(start_ms: int) -> str:
    return f"Since {moment(start_ms)} UTC" if start_ms else "In all that Kafka holds"


def _users(result: Lift) -> str:
    return f"about {result.users[0]:,} treated and {result.users[1]:,} holdout users"


def _table(result: Lift) -> Iterator[str]:
    rows = {
        "Revenue": result.revenue,
        **({"Revenue net of refunds": result.net_revenue} if result.net_revenue else {}),
        **({"Revenue, top 1% capped": result.capped_revenue} if result.capped_revenue else {}),
        "Cost": result.cost,
        "ROI": result.roi,
        "Reward (the training score)": result.reward,
    }
    headings = ("Per user", "Treatment", "Holdout", "Difference", "95% interval")
    yield from table(headings, [(name, *_cells(contrast)) for name, contrast in rows.items()])
    if result.mismatch:
        yield f"No verdict: the arms' split is off beyond chance, as {result.mismatch}."
    else:
        yield "All purchases count, credited or not. The intervals hold however often you look."


def _cells(contrast: Contrast) -> list[str | None]:
    figures = (
        contrast.treatment,
        contrast.holdout,
        contrast.difference,
        contrast.low,
        contrast.high,
    )
    *means, low, high = [_figure(value) for value in figures]
    return [*means, "too few users" if contrast.too_few else low and f"{low} to {high}"]


def _figure(value: float) -> str | None:
    if not isfinite(value):
        return None
    return f"{value:,.2f}" if abs(value) >= 1 else f"{round(value, 4):z.3g}"
