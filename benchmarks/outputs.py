"""Do two contenders' rewards and trajectories agree?"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import orjson

from benchmarks.rig import Rig
from disa.arrays import Floats

_OWN_HASHES = ("key",)
_BY_BATCH = ("next_delta", "next_propensity", "next_plan")


@dataclass(frozen=True)
class Outputs:
    """Of a key's actions in one batch we issue only the last, and a peer's batches fall elsewhere.

    So what a step says of the next action is left aside, and its propensity counts only where both
    have issued the action that it reports.
    """

    rewards: list[bytes]
    trajectories: list[bytes]
    beliefs: Floats
    propensities: Floats

    @classmethod
    def of(cls, rig: Rig) -> Self:
        rewards = [_without(orjson.loads(each), _OWN_HASHES) for each in rig.read("rewards")]
        sealed = sorted(map(orjson.loads, rig.read("trajectories")), key=lambda each: each["id"])
        steps = [step for trajectory in sealed for step in trajectory["steps"]]
        beliefs = np.array([step.pop("belief") for step in steps])
        propensities = np.array([step.pop("propensity") for step in steps], float)
        for step in steps:
            _without(step, _BY_BATCH)
        return cls(sorted(map(_text, rewards)), list(map(_text, sealed)), beliefs, propensities)

    def require_equal(self, other: Self, name: str) -> None:
        for what in ("rewards", "trajectories"):
            if differing := set(getattr(self, what)) ^ set(getattr(other, what)):
                raise RuntimeError(f"the {what} of {name} are not ours: {sorted(differing)[:2]}")
            if len(getattr(self, what)) != len(getattr(other, what)):
                raise RuntimeError(f"{name} has repeated {what}")
        for what in ("beliefs", "propensities"):
            if (abs(getattr(self, what) - getattr(other, what)) > 1e-9).any():
                raise RuntimeError(f"the {what} of {name} are not ours")


def _without(message: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    for name in names:
        message.pop(name, None)
    return message


def _text(message: dict[str, Any]) -> bytes:
    return orjson.dumps(message, option=orjson.OPT_SORT_KEYS)
