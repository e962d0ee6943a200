"""`disa lift`: the monitor's comparison of the arms, once, over a stretch that the user names."""

from collections.abc import Iterator
from math import isfinite

from disa.lift import Contrast, Lift
from streams.errors import DisaError
from streams.kafka.reader import Reader
from streams.kafka.topics import partition_counts
from streams.ops.monitor.state import MonitorState
from streams.settings import Settings
from streams.terminal import moment, table
from streams.wall_clock import now_ms

_ROLES = ("control", "rewards", "actions", "trajectories")
"""Actions are soon deleted, so the users of long ago are counted from their trajectories."""


async def read_lift(settings: Settings, since_ms: int) -> tuple[Lift, int]:
    """The lift, and where it begins: never before the mode or the ramp was last set."""
    started_ms = now_ms()
    stretch = {"spend_window_s": max(1, started_ms - since_ms) / 1000}
    state = MonitorState(settings.model_copy(update=stretch), started_ms)
    counts = await partition_counts(settings, _ROLES)
    for role in _ROLES:
        async with Reader.of(settings, {role: counts[role]}) as reader:
            if role != "control":
                reader.seek(await reader.offsets_at(state.experiment.start_ms))
            async for messages in reader.read_to(await reader.ends()):
                state.take(role, messages, started_ms)
    experiment = state.experiment
    result = experiment.lift(experiment.census(started_ms).users)
    if result is None:
        nobody = f"no user was seen since {moment(experiment.start_ms)} UTC"
        raise DisaError(f"the arms cannot be compared: {experiment.blind() or nobody}")
    return result, experiment.start_ms


def lift_lines(result: Lift, start_ms: int) -> Iterator[str]:
    since = f"Since {moment(start_ms)} UTC" if start_ms else "In all that Kafka holds"
    yield f"{since}: about {result.users[0]:,} treated and {result.users[1]:,} held-out users."
    rows = {
        "Revenue": result.revenue,
        **({"Revenue net of refunds": result.net_revenue} if result.net_revenue else {}),
        "Cost": result.cost,
        "ROI": result.roi,
        "Reward (shaped, not money)": result.reward,
    }
    headings = ("Per user", "Treatment", "Holdout", "Difference", "95% interval")
    yield from table(headings, [(name, *_cells(contrast)) for name, contrast in rows.items()])


def _cells(contrast: Contrast) -> list[str | None]:
    figures = (
        contrast.treatment,
        contrast.holdout,
        contrast.difference,
        contrast.low,
        contrast.high,
    )
    *means, low, high = [_figure(value) for value in figures]
    return [*means, low and f"{low} to {high}"]


def _figure(value: float) -> str | None:
    if not isfinite(value):
        return None
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
