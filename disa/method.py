"""What a way of learning must provide. Rounds, workers and the report know methods only by this."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.estimator.parameters import Estimator
from disa.model import Model
from disa.policy import Policy
from disa.recipes.features import Features
from disa.recipes.recipe import Recipe
from disa.steps import Trajectories

if TYPE_CHECKING:
    from disa.evaluation.estimates import Evaluator


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """What holds unless the settings say otherwise, and which settings the method allows."""

    states: int
    gap_edges_ms: tuple[int, ...]
    discount: float
    exploration: float
    """The chance of a random action, under a policy that is served with no experiment beside it."""
    most_deltas: int
    reads_requests: bool
    """Whether it can learn from a log that has the lost auctions too."""
    holds_target_if_requests: tuple[bool, ...]
    """The values of the setting `requests` under which its policies can hold a spend target."""


@dataclass(frozen=True)
class Trained:
    """A new policy or None, and a sentence that says what was done or why not."""

    policy: Policy | None
    sentence: str


class Scorer(Protocol):
    """Scores estimators on one set of held-out trajectories."""

    steps: int
    one_state: Floats
    """The scores of the best estimator that has no hidden state."""

    def scores(self, estimator: Estimator) -> Floats:
        """The log-likelihood of each independent part of the data."""


class Method(Protocol):
    @property
    def recipe(self) -> Recipe:
        """What its models observe of each step."""

    @property
    def defaults(self) -> Defaults: ...

    @property
    def policy_type(self) -> type[Policy]: ...

    def split(self, data: Trajectories) -> tuple[Trajectories, Trajectories]:
        """The trajectories to train on, and those to hold out."""

    def fit_afresh(
        self,
        features: Features | None,
        data: Trajectories,
        config: LearnConfig,
        rng: np.random.Generator,
    ) -> tuple[Features, Estimator]:
        """θ from random starts, in this vocabulary or in the data's own."""

    def ready_for(self, live: Model, data: Trajectories, config: LearnConfig) -> Model:
        """The live model with room for the data's scenarios."""

    def fit(
        self, live: Model, data: Trajectories, config: LearnConfig, rng: np.random.Generator
    ) -> tuple[Model, Estimator]:
        """The live model in the data's vocabulary, and a θ' whose states mean what its own do."""

    def is_outgrown(self, live: Model, data: Trajectories) -> bool:
        """Whether the data hold something that blending could never teach the live θ."""

    def scorer(
        self, base: Model, training: Trajectories, held_out: Trajectories, config: LearnConfig
    ) -> Scorer:
        """It scores in the vocabulary that `base` knows."""

    def improve(self, model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
        """A policy for the model's θ. May raise `UnteachableError`."""

    def appetite(self, model: Model, carry: Floats, multiplier: float) -> float:
        """Any measure of how much the policy buys for these carries, which is 0 if it buys none."""

    def evaluator(
        self, model: Model, data: Trajectories, config: LearnConfig, *, per_price: bool
    ) -> "Evaluator":
        """What estimates the credited money of such a model's policy, on `data`."""
