"""Tells clients the deal, and the learner from when it held. Every worker works both out alike."""

from disa_client.control import ControlState
from disa_client.wall_clock import now_ms
from streams.core.repartition.bundles import Flow
from streams.core.repartition.watermark import WatermarkTracker
from streams.serving import Serving
from streams.settings import Settings, to_ms
from streams.stages import extended

_HEARD_WITHIN_MS = 10_000


def news(
    serving: Serving,
    control: ControlState,
    clock: WatermarkTracker | None,
    crowds: set[str],
    settings: Settings,
) -> dict[str, object]:
    """The values that the control topic lacks. `clock` is None while its partition recovers."""
    values: dict[str, object] = {}
    stages, experiment = control.get("stages") or (), serving.dealing.deal.experiment
    stale = stages[-1].experiment != experiment if stages else experiment.ramp and experiment.share
    if stale and clock and (from_ms := _event_time(clock)) is not None:
        values["stages"] = extended(stages, experiment, from_ms, to_ms(settings.retention_s))
    if control.get("deal") != (deal := serving.published_deal(crowds)):
        values["deal"] = deal
    return values


def _event_time(clock: WatermarkTracker) -> int | None:
    """Later than all that has happened by now. None until every input has been heard from."""
    now, sources = now_ms(), clock.sources.values()
    if not clock.has_heard(set(), now - _HEARD_WITHIN_MS):
        return None
    if any(source.flow == Flow.BACKLOG for source in sources):
        return now
    return min(now, max(0, *(source.progress + 1 for source in sources)))
