"""Takes refunds off the revenue of trajectories, which are sealed long before most refunds come.

A refund is shared among its user's purchases, by their revenue: among those in its category if it
names one, and else among all. Memory grows only with the users who had a refund.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from disa.records import TrajectoryRecord
from streams.messages.outputs import Reward
from streams.settings import Settings
from streams.trajectories.rewards import read_rewards
from streams.trajectories.sources import is_topic

_ByCategory = dict[str | None, float]


class Refunds:
    def __init__(self, source: str, settings: Settings) -> None:
        self.taken_off: float | None = None
        """From the records that `net` has given so far. None if the source has no rewards."""
        self._refunded: dict[str, _ByCategory] = defaultdict(lambda: defaultdict(float))
        self._bought: dict[str, _ByCategory] = defaultdict(lambda: defaultdict(float))
        path = Path(source)
        file = (path.parent if path.name == "trajectories.jsonl" else path) / "rewards.jsonl"
        if (topic := is_topic(source, settings)) or file.is_file():
            self.taken_off, rewards = 0.0, "kafka" if topic else str(file)
            read_rewards(rewards, settings, self._add_refunds)
            if self._refunded:
                read_rewards(rewards, settings, self._add_purchases)

    def _add_refunds(self, rewards: Iterable[Reward]) -> None:
        for reward in rewards:
            if reward.refunded and reward.user_id:
                self._refunded[reward.user_id][reward.category_id] += reward.refunded

    def _add_purchases(self, rewards: Iterable[Reward]) -> None:
        for reward in rewards:
            if reward.revenue and reward.user_id in self._refunded:
                self._bought[reward.user_id][reward.category_id] += reward.revenue

    def net(self, records: Iterable[TrajectoryRecord]) -> Iterator[TrajectoryRecord]:
        """A record that is no trajectory passes as it is, for its reader to report."""
        for record in records:
            match record:
                case {"user_id": str(user), "category_id": str(category), "steps": list(steps)} if (
                    user in self._bought
                ):
                    share = self._refunded_share(user, category)
                    yield {**record, "steps": [self._less(step, share) for step in steps]}
                case _:
                    yield record

    def _refunded_share(self, user: str, category: str) -> float:
        refunded, bought = self._refunded[user], self._bought[user]
        own = {name: min(refunded.get(name, 0), sold) for name, sold in bought.items() if name}
        left = sum(bought.values()) - sum(own.values())
        unplaced = refunded.get(None, 0)
        kept = 1 - own[category] / bought[category] if category in own else 1.0
        return 1 - kept * (max(1 - unplaced / left, 0) if left > 0 else 0)

    def _less(self, step: Any, share: float) -> Any:
        match step:
            case {"revenue": float(revenue) | int(revenue)}:
                self.taken_off = (self.taken_off or 0) + share * revenue
                return {**step, "revenue": (1 - share) * revenue}
        return step
