"""A published model: all that a worker needs to follow beliefs and choose δ, in NumPy alone."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from disa import model_file
from disa.arrays import Floats
from disa.estimator.filter import condition, relative
from disa.estimator.parameters import Estimator
from disa.evidence import Evidence, PlanMultipliers
from disa.frontier import Frontier
from disa.lineage import Lineage
from disa.policy import Policy
from disa.recipes.features import Features
from disa.steps import Steps
from disa.stored import ModelError
from disa.tracker import Tracker

__all__ = ["Decision", "Model", "ModelError"]


@dataclass(frozen=True, eq=False)
class Decision:
    """For n keys: the belief [n, state] after the last step, and greedy indices into the deltas.

    `plan` is [n, scenario, gap], with a last row for unknown scenarios. `single` [n] is for
    servers that ignore the plan. Both are None until there is a policy.
    """

    belief: Floats
    plan: NDArray[np.uint8] | None
    single: NDArray[np.uint8] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """An estimator and, once trained, a policy. `info` is free JSON that serving ignores."""

    version: int
    features: Features
    requests: bool
    estimator: Estimator
    policy: Policy | None = None
    on_trial: bool = False
    """The operator handed the policy over, so it is served while the experiment tests it."""
    plan_multipliers: PlanMultipliers | None = None
    evidence: Evidence | None = None
    lineage: Lineage = field(default_factory=Lineage)
    info: dict[str, Any] = field(default_factory=dict)

    @property
    def recipe(self) -> str:
        return self.features.recipe

    @property
    def states(self) -> int:
        return self.estimator.states

    @property
    def scenarios(self) -> tuple[str, ...]:
        return self.features.scenarios

    @property
    def gap_edges_ms(self) -> tuple[int, ...]:
        return self.features.gap_edges_ms

    @property
    def origin(self) -> int:
        """The version that first had these parameters."""
        return self.lineage.restores or self.version

    @property
    def frontier(self) -> Frontier | None:
        return self.policy.frontier if self.policy else None

    @property
    def infers_lost_auctions(self) -> bool:
        return self.features.rules.reads_plans

    @property
    def responses(self) -> Floats | None:
        """[state, response]: what follows an impression, if the recipe models that."""
        emission = self.estimator.emission
        if "win" not in emission:
            return emission.get("response")
        return np.einsum("is,sir->ir", emission["scenario"], emission["response"])  # type: ignore[no-any-return]

    @classmethod
    def loads(cls, data: bytes) -> "Model":
        """Read a model's JSON, or raise `ModelError` with the reason that it cannot be served."""
        return cls(**model_file.decode(data))

    def dumps(self) -> bytes:
        """The model as one JSON object, which `loads` reads back exactly."""
        return model_file.encode(vars(self))

    def handed_over(self) -> "Model":
        """As an operator's file: its policy is served, unless its evidence has shown a gain."""
        if self.evidence and self.evidence.proven:
            return self
        return replace(self, on_trial=self.policy is not None, evidence=None)

    def start(self) -> Floats:
        """The carry of an empty trajectory. A carry means something only to its own model."""
        return self.tracker.start()

    def track(self, steps: Steps, carry: Floats | None = None) -> Floats:
        """The carries [n, C] after n trajectories, or after n continuations of `carry`."""
        if carry is not None and carry.shape != (len(steps), self.tracker.width):
            wanted = (len(steps), self.tracker.width)
            raise ValueError(f"carry has the shape {carry.shape}, and these steps need {wanted}")
        if not steps.lengths.all():
            raise ValueError("every trajectory needs at least one step")
        return self.tracker.advance(steps, carry, steps.lengths.cumsum() - 1)

    def decide(self, carry: Floats, multipliers: Floats | None = None) -> Decision:
        """Beliefs (Eq. 1) and greedy actions (Eq. 7) for carries [n, C].

        `multipliers` [n] need a policy with a frontier. Without them, it aims at its own objective.
        """
        belief, policy = carry[:, : self.states].copy(), self.policy
        if policy is None:
            return Decision(belief, None, None)
        if multipliers is None:
            multipliers = self.multipliers(np.full(len(carry), 0.5))
        choices = policy.decide(self.tracker, carry, multipliers, requests=self.requests)
        return Decision(belief, *choices)

    def multipliers(self, draws: Floats, exploration: float = 0.0) -> Floats | None:
        """For users who drew these numbers from 0 to 1; None if the objective is the reward."""
        frontier = self.frontier
        if frontier is None or frontier.objective is None:
            return None
        return frontier.split(frontier.aim(frontier.objective, exploration).multiplier, draws)

    def beliefs(self, steps: Steps) -> Floats:
        """Each step's belief [N, state] given its request, before its response."""
        chains = self.features.chains(steps)
        request = {name: values for name, values in chains.symbols.items() if name != "response"}
        likelihood = relative(self.tracker.filter.log_evidence(chains.inputs, request))
        predicted = self.tracker.filter.run(steps, chains).predicted
        return np.ascontiguousarray(condition(predicted, likelihood).T)

    def log_likelihood(self, steps: Steps) -> Floats:
        """log P(O | A; θ) of Eq. 4 for each trajectory."""
        return self.tracker.filter.log_likelihood(steps, self.features.chains(steps))

    @cached_property
    def checksum(self) -> int:
        """Tells this model's carries from those of another."""
        return crc32(self.dumps())

    @cached_property
    def tracker(self) -> Tracker:
        """The reader and writer of this model's carries."""
        return Tracker(self.features, self.estimator)
