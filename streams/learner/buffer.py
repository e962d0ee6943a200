"""Keeps a bounded sample of recent trajectories, and turns it into the next model."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from disa.arrays import first_rows
from disa.causal.ledger import Ledger
from disa.learn import Round, last_challenge, learn_round
from disa.model import Model
from disa.records import is_crowds, sift
from disa.steps import Trajectories
from streams.errors import DisaError
from streams.messages.forgotten import Forgotten
from streams.serving import learn_config
from streams.settings import Settings

log = logging.getLogger(__name__)

_STEPS_PER_TRAJECTORY = 40
"""The sample's limit on steps, for each trajectory that it may hold."""


def run_round(
    live: Model | None, data: Trajectories, settings: Settings, seed: int, **how: Any
) -> Round:
    try:
        config = learn_config(settings, None if how.get("refit") else live)
        return learn_round(live, data, config, seed, **how)
    except ValueError as error:
        raise DisaError(f"cannot learn: {error}") from error


def _read(values: Sequence[bytes | None]) -> Trajectories:
    records = (orjson.loads(value or b"") for value in values)
    return Trajectories.from_records(record for record in records if not is_crowds(record))


class ReplayBuffer:
    def __init__(self, settings: Settings) -> None:
        self.fresh = 0
        """Trajectories that no round has seen."""
        self.unreadable = 0
        self._settings = settings
        self._parts: list[Trajectories] = []
        self._held = 0

    def __len__(self) -> int:
        return min(self._held, self._settings.sample_trajectories)

    def add(self, values: Sequence[bytes | None], *, fresh: bool = True) -> None:
        """Takes trajectory messages. One that cannot be read is counted and skipped."""
        if not values:
            return
        part, faults = sift(values, _read)
        self.unreadable += len(faults)
        for fault in faults.values():
            log.error("skipped a record that is not a trajectory: %s", fault)
        self._parts.append(part)
        self._held += len(part)
        self.fresh += len(part) * fresh
        limit = self._settings.sample_trajectories
        steps = sum(len(part.ts_ms) for part in self._parts)
        too_long = steps > 1.25 * limit * _STEPS_PER_TRAJECTORY
        if self._held > 1.25 * limit or too_long or len(self._parts) > 100:
            self.sample()

    def sample(self) -> Trajectories:
        """The trajectories that ended last, as many as fit. Older ones are let go.

        Their order on the topic would not do: when the watermark leaps, buyers' are sealed first.
        """
        data, limit = Trajectories.concat(self._parts), self._settings.sample_trajectories
        by_end = np.argsort(data.ts_ms[data.lengths.cumsum() - 1], kind="stable")
        steps_back = np.cumsum(data.lengths[by_end[::-1][:limit]])
        keep = max(1, int(np.searchsorted(steps_back, limit * _STEPS_PER_TRAJECTORY, "right")))
        if keep < len(data):
            data = data.take(np.sort(by_end[-keep:]))
        self._parts, self._held = [data], len(data)
        return data

    def forget(self, forgotten: Forgotten) -> None:
        """Drops the trajectories that erased users had begun."""
        if not forgotten.until_ms or not self._held:
            return
        data = Trajectories.concat(self._parts)
        until_ms = [forgotten.until_ms.get(user, -1) for user in data.users.tolist()]
        kept = np.flatnonzero(data.ts_ms[first_rows(data.lengths)] > until_ms)
        self._parts, self._held = [data.take(kept)], len(kept)
        self.fresh = min(self.fresh, self._held)

    def ready(self, live: Model | None) -> bool:
        """No new trajectories, no round; and a first fit waits for enough of them."""
        return self.fresh >= (1 if live else self._settings.first_fit_trajectories)

    def round(
        self,
        live: Model | None,
        refit: bool = False,
        ledger: Ledger | None = None,
        *,
        last: bool = False,
    ) -> Round:
        """The live model is challenged whenever the sample has doubled, and in a `last` round."""
        self.fresh, data = 0, self.sample()
        if live is None:
            return run_round(None, data, self._settings, 0, ledger=ledger)
        challenge = last or len(data.ts_ms) >= 2 * last_challenge(live)[1]
        how = {"refit": refit, "challenge": challenge, "ledger": ledger}
        return run_round(live, data, self._settings, live.version, **how)
