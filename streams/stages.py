"""The experiment's history, by which money is counted under the shares that held when it was spent.

An ad's purchase is reported sooner than one that no ad led to. So going by the shares at the time
of reporting would favour one kind whenever the mode, the ramp or the shares change.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from disa.strategies import lineup_of
from disa_client.control import Stage
from disa_client.deal import NEUTRAL, RESTRAIN, Experiment

WASHOUT_MS = 3 * 86_400_000
"""A key that has changed to or from restraining still feels the old strategy, and is left out."""
_MOST_STAGES = 200


class Dealt(NamedTuple):
    lineup: int
    strategy: int
    chance: float
    """That a key in the experiment has this strategy, and is counted."""


def extended(
    stages: Sequence[Stage], experiment: Experiment, from_ms: int, retention_ms: int
) -> tuple[Stage, ...]:
    """With this experiment as the last stage, and without those whose rewards are gone."""
    kept = [stage for stage in stages if stage.from_ms < from_ms]
    if not kept or kept[-1].experiment != experiment:
        kept.append(Stage(from_ms, experiment))
    oldest = bisect_right([s.from_ms for s in kept], from_ms - retention_ms - WASHOUT_MS) - 1
    return tuple(kept[max(oldest, 0) :][-_MOST_STAGES:])


class Stages:
    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = stages
        self._starts = [stage.from_ms for stage in stages]
        self._lineups = [lineup_of(stage.experiment.dealt) for stage in stages]
        self._bands: dict[tuple[int, int], tuple[float, float]] = {}

    def __bool__(self) -> bool:
        """Has any user been in the experiment?"""
        return any(_runs(stage.experiment) for stage in self._stages)

    def includes(self, user_id: str, ts_ms: int) -> bool:
        return self._role(user_id, bisect_right(self._starts, ts_ms) - 1)[0]

    def dealt(self, user_id: str, category_id: str, ts_ms: int) -> Dealt | None:
        """None unless the key's money counts at that time."""
        at = bisect_right(self._starts, ts_ms) - 1
        joins, controls = self._role(user_id, at)
        if not joins:
            return None
        experiment, lineup = self._stages[at].experiment, self._lineups[at]
        if controls:
            return Dealt(lineup, NEUTRAL, experiment.control)
        restrains, picks, _ = experiment.draws(user_id, category_id)
        least, most = self._band(bisect_right(self._starts, ts_ms - WASHOUT_MS) - 1, at)
        if restrains < least:
            return Dealt(lineup, RESTRAIN, (1 - experiment.control) * least)
        if restrains < most or (strategy := experiment.pick(picks)) == NEUTRAL:
            return None
        chance = (1 - experiment.control) * (1 - most) * experiment.dealt[strategy]
        return Dealt(lineup, strategy, chance)

    def _role(self, user_id: str, at: int) -> tuple[bool, bool]:
        if at < 0 or not _runs(experiment := self._stages[at].experiment):
            return False, False
        if experiment.arms.of(user_id) != "treatment":
            return False, False
        return experiment.role(user_id)

    def _band(self, first: int, last: int) -> tuple[float, float]:
        """The least and the greatest restrained share of these stages."""
        if (band := self._bands.get((first, last))) is None:
            recent = [stage.experiment for stage in self._stages[max(first, 0) : last + 1]]
            shares = [experiment.restrained for experiment in recent if _runs(experiment)]
            band = self._bands[first, last] = min(shares), max(shares)
        return band


def _runs(experiment: Experiment) -> bool:
    return bool(experiment.ramp and experiment.share)
