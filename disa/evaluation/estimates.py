"""Estimates what policies would have earned on a log, or says why the log cannot tell."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.evaluation.choices import chosen_deltas
from disa.evaluation.decisions import COST, REVENUE, REWARD, read_decisions
from disa.evaluation.fitted_q import FittedQ, fit_q
from disa.evaluation.hmm import EvaluationHMM
from disa.evaluation.importance import doubly_robust, importance_sampling, weigh
from disa.evaluation.intervals import Interval, totals
from disa.evaluation.situations import situations
from disa.evaluation.support import too_little, unsupported
from disa.model import Model
from disa.steps import Trajectories


@dataclass(frozen=True, eq=False)
class Estimate:
    """A trajectory's mean money, as replicates [1 + group, money]."""

    replicates: Floats

    @property
    def reward(self) -> Interval | None:
        return Interval.of(self.replicates[:, REWARD])

    @property
    def revenue(self) -> Interval | None:
        return Interval.of(self.replicates[:, REVENUE])

    @property
    def cost(self) -> Interval | None:
        return Interval.of(self.replicates[:, COST])

    @property
    def roi(self) -> Interval | None:
        """Revenue over cost; None where there may be no cost."""
        if not (self.replicates[:, COST] > 0).all():
            return None
        return Interval.of(self.replicates[:, REVENUE] / self.replicates[:, COST])

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference, paired on the same trajectories."""
        return Estimate(self.replicates - other.replicates)


@dataclass(frozen=True)
class Abstention:
    """No estimate. `reason` is a clause that says why."""

    reason: str


@dataclass(frozen=True)
class Appraisal:
    """One policy by each method, and the effective sample of its weights, in trajectories."""

    fitted_q: Estimate | Abstention
    doubly_robust: Estimate | Abstention
    importance_sampling: Estimate | Abstention
    effective_sample: float | None = None


class Evaluator(Protocol):
    """Judges policies on one log. A policy is a model, or a δ to apply at every decision."""

    @property
    def name(self) -> str:
        """What reports call its estimates."""

    def estimate(self, policy: Model | float) -> Estimate | Abstention: ...


class OffPolicy:
    """An evaluator that goes by the log's own decisions.

    Of `config`, this reads whether the log holds requests, the gap edges, the number of states and
    the reward's weights. Without an `hmm`, one is fitted to this log.
    """

    name = "fitted_q"

    def __init__(
        self,
        data: Trajectories,
        config: LearnConfig,
        *,
        per_price: bool = False,
        hmm: EvaluationHMM | None = None,
    ) -> None:
        if not len(data):
            raise ValueError("there are no trajectories to evaluate on")
        self._data, self._hmm, self._config = data, hmm, config
        self.decisions = read_decisions(data, config, per_price=per_price)
        self._too_little = too_little(self.decisions)

    def logged(self) -> Estimate:
        """What the log's own mixture of policies, exploration and holdout did earn."""
        decisions = self.decisions
        with np.errstate(divide="ignore", invalid="ignore"):
            return Estimate(decisions.per_trajectory(totals(decisions.row_group, decisions.money)))

    def estimate(self, policy: Model | float) -> Estimate | Abstention:
        """By fitted Q evaluation."""
        fitted = self._fit(policy)
        return fitted if isinstance(fitted, Abstention) else self._value(fitted)

    def appraise(self, policy: Model | float) -> Appraisal:
        """All three estimates."""
        fitted = self._fit(policy)
        if isinstance(fitted, Abstention):
            return Appraisal(fitted, fitted, fitted)
        weights = weigh(self.decisions, self.decisions.agree(fitted.chosen).astype(np.float64))
        if missing := weights.missing():
            return Appraisal(self._value(fitted), Abstention(missing), Abstention(missing))
        thin = weights.too_thin()
        return Appraisal(
            self._value(fitted),
            Estimate(doubly_robust(weights, fitted)),
            Abstention(thin) if thin else Estimate(importance_sampling(weights)),
            weights.effective_sample,
        )

    def mean_money(self, chosen: Floats) -> Floats | None:
        """A trajectory's, under these δ, and with no question of support."""
        decisions = self.decisions
        try:
            fitted = None if self._too_little else fit_q(decisions, self._features, chosen)
        except np.linalg.LinAlgError:
            return None
        if fitted is None or not fitted.settles:
            return None
        mean: Floats = self._value(fitted).replicates[0]
        return mean

    def _value(self, fitted: FittedQ) -> Estimate:
        return Estimate(self.decisions.per_trajectory(fitted.onward()))

    def _fit(self, policy: Model | float) -> FittedQ | Abstention:
        if isinstance(policy, Model) and policy.policy and policy.features.rules.reads_plans:
            return Abstention("a plan changes δ between impressions, where no step records it")
        if reason := self._too_little or self._lacks_requests(policy):
            return Abstention(reason)
        chosen = chosen_deltas(policy, self._data, self.decisions.step)
        if reason := unsupported(self.decisions, self._features, chosen):
            return Abstention(reason)
        try:
            fitted = fit_q(self.decisions, self._features, chosen)
        except np.linalg.LinAlgError:
            return Abstention("the fit of Q has no solution")
        return fitted if fitted.settles else Abstention("the fit of Q does not settle")

    def _lacks_requests(self, policy: Model | float) -> str | None:
        needs = isinstance(policy, Model) and policy.policy is not None and policy.requests
        if needs and not self._config.requests:
            return "the policy chooses for each request, and the log holds only impressions"
        return None

    @cached_property
    def _features(self) -> Floats:
        hmm = self._hmm or EvaluationHMM.fit(self._data, self._config)
        return situations(self._data, self.decisions.step, hmm)
