"""Experiments that feed the ledger directly, which makes millions of shoppers feasible."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np

from disa.allocation import allocate
from disa.arrays import Floats
from disa.causal.ledger import Ledger
from disa.causal.verdict import judge
from disa.config import LearnConfig
from disa.evidence import Evidence, Forecast
from disa.learn import learn_round
from disa.model import Model
from disa.strategies import NAMES, NEUTRAL, dealt_shares, restrained_share
from disa.study.experiment import Design, Shop, run_experiment, serve, served_shares

CONFIG = LearnConfig.for_recipe("censored", spend_target=1)
PILOT = 15_000
_JUDGED, _JUDGES_SEED = 300_000, 1_000_003


@dataclass
class Trial:
    """All shoppers are in the experiment, whose shares follow the evidence as a worker's do."""

    shop: Shop
    seed: int
    model: Model | None = None
    ledger: Ledger = field(default_factory=Ledger)
    evidence: Evidence = field(default_factory=lambda: Evidence(Forecast(False, "")))
    rounds: int = 0

    @property
    def design(self) -> Design:
        dealt = dealt_shares(plans=bool(self.model and self.model.policy), policy=False)
        return Design(dealt, restrained_share(self.evidence.costs, dealt, 1))

    def round(self, count: int, **how: Any) -> Floats:
        """The cohort's expected revenue and cost. The learner then looks at the ledger."""
        self.rounds += 1
        given = self.shop, self.design, self.model, self.ledger, count, self.cohort_seed
        truth: Floats = run_experiment(*given, **how).truth.sum(axis=1)
        self.evidence = self.verdict()
        return truth

    def run(self, count: int, rounds: int) -> Self:
        for _ in range(rounds):
            self.round(count // rounds)
        return self

    @property
    def cohort_seed(self) -> int:
        return 1_000 * self.seed + self.rounds

    def verdict(self, **settings: Any) -> Evidence:
        has_plans = bool(self.model and self.model.policy)
        config = replace(CONFIG, **settings)
        return judge(self.ledger, config, self.evidence, has_plans=has_plans).evidence

    def shares(self, *, by_category: bool = False) -> Floats:
        """[category, strategy] as the ledger chooses them, served or not."""
        if (effects := self.evidence.effects) is None:
            raise RuntimeError(self.evidence.forecast.reason)
        allocation = allocate(effects, CONFIG.goal, by_category=by_category)
        return served_shares(self.shop, effects, allocation)

    def truth(self, *, by_category: bool = False, count: int = _JUDGED) -> Floats:
        """The changes in revenue and in spend that those bring about, on fresh shoppers."""
        shares = self.shares(by_category=by_category)
        money = serve(self.shop, shares, self.model, count, _JUDGES_SEED).sum(axis=1)
        change: Floats = money / manual(self.shop, count, _JUDGES_SEED) - 1
        return change


@cache
def manual(shop: Shop, count: int, seed: int) -> Floats:
    """Expected revenue and cost under δ = 1."""
    money: Floats = serve(shop, np.eye(len(NAMES))[NEUTRAL], None, count, seed).sum(axis=1)
    return money


@cache
def pilot(shop: Shop, seed: int) -> Model:
    """A first θ and its plans, from shoppers who count for nothing else."""
    design = Trial(shop, seed).design
    log = run_experiment(shop, design, None, Ledger(), PILOT, 500_000 + seed, logged=True).log
    result = log and learn_round(None, log, CONFIG, seed)
    if not result or result.model is None:
        raise RuntimeError("the pilot gave no model")
    return result.model
