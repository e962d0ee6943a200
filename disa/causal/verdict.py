"""The gate: whether the experiment has shown a gain, and else what it still lacks.

Nothing is served unless the ledger holds enough purchases, boosting clearly earns more than
restraining, and the gain's interval is above 0. The interval alone would not do: choosing the best
of many noisy categories forecasts a small gain even where ads cause nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log, sqrt
from typing import NamedTuple

import numpy as np
from msgspec import structs

from disa.allocation import Allocation, Effects, allocate
from disa.arrays import Floats
from disa.causal.explanation import choices
from disa.causal.forgetting import lacks_categories, note_design, note_levers, review
from disa.causal.ledger import BUCKETS, Ledger
from disa.causal.posterior import Posterior, sample
from disa.causal.table import Table, ratio, relative_costs
from disa.config import LearnConfig
from disa.evidence import Change, Evidence, Forecast
from disa.strategies import (
    BOOST,
    NAMES,
    NEUTRAL,
    PLANS,
    POLICY,
    RESTRAIN,
    TRIAL_SHARE,
    UNMEASURED_COSTS,
    UNTIL_CLICK,
    dealt_shares,
    restrained_share,
)

FEWEST_PURCHASES = 1_500
LASTING_SHARE = 0.1
"""Of the treated users: those who experiment for good, so that a change is noticed."""
_SHARPENING_SHARE = 0.5
"""Those who do while the first forecast is still vague, and the choices with it."""
_TRIAL_PURCHASES = 5 * FEWEST_PURCHASES
"""A policy that was handed over is dropped if it has shown no gain by so many purchases."""
_FALSE_ALARMS = 0.02
COST_ERROR = 0.1
"""The strategies' costs count as measured once their relative error is this small."""
_CROWDING_SD = 0.1
"""Of the gain. Served keys meet other rivals than the experiment's did, which no ledger shows."""
_NEWS = 0.02
"""The verdict is worked out anew once the ledger has grown by this part."""
_LISTED = 12
_DAY_MS = 86_400_000
_SPOILT = (
    " New evidence is being dropped, as too many purchases have no category: give each a "
    "category_id, or an item_id and a catalog."
)


class Verdict(NamedTuple):
    evidence: Evidence
    on_trial: bool
    """Whether a policy that was handed over goes on being served."""


def judge(
    ledger: Ledger,
    config: LearnConfig,
    before: Evidence | None = None,
    *,
    has_plans: bool,
    on_trial: bool = False,
) -> Verdict:
    """`before` is the last verdict's evidence. It may make the ledger forget."""
    note_levers(ledger, config.levers)
    before = before if before and before.levers == config.levers else None
    options = config.objective, config.spend_scope, config.gate, has_plans, on_trial
    if before and before.premises == f"{options} {ledger.changes}" and _stands(before, ledger):
        return Verdict(before, on_trial)
    change, dealt = review(ledger), dealt_shares(plans=has_plans, policy=on_trial)
    old_costs = before.costs if before else UNMEASURED_COSTS
    costs, budget = _strategy_costs(ledger, old_costs), min(config.spend_target or 1, 1)
    note_design(ledger, *(restrained_share(each, dealt, budget) for each in (old_costs, costs)))
    case = _Case(ledger, config, has_plans)
    forecast, on_trial = case.forecast(on_trial=on_trial)
    reason = forecast.reason + f" Older evidence was dropped, as {change}." * bool(change)
    reason += _SPOILT * ledger.spoilt
    evidence = Evidence(
        structs.replace(forecast, reason=reason, purchases=ledger.counted),
        case.effects if case.has_table else None,
        proven=case.lack is None and not on_trial,
        costs=costs,
        share=TRIAL_SHARE if on_trial else case.share,
        levers=config.levers,
        premises=f"{(*options[:-1], on_trial)} {ledger.changes}",
    )
    ledger.proven = evidence.proven
    return Verdict(evidence, on_trial)


def _stands(before: Evidence, ledger: Ledger) -> bool:
    """Is too little new to work the verdict out again?"""
    if before.effects is None or before.proven != ledger.proven or lacks_categories(ledger):
        return False
    return abs(ledger.counted - before.forecast.purchases) < _NEWS * ledger.held()


def needed_errors(purchases: float) -> float:
    """By how many standard errors boosting must out-earn restraining: about three.

    The ledger is looked at after every round. This is the boundary of a normal-mixture confidence
    sequence, which noise alone crosses at any time with a chance of about `_FALSE_ALARMS`.
    """
    amount = 5 * max(purchases / FEWEST_PURCHASES, 1)
    return sqrt((1 + 1 / amount) * (log(1 + amount) - 2 * log(2 * _FALSE_ALARMS)))


def _strategy_costs(ledger: Ledger, before: tuple[float, ...]) -> tuple[float, ...]:
    """They stay as they were unless they have moved, since the experiment's shares follow them."""
    if not (periods := ledger.periods(older=not ledger.outdated)):
        return before
    costs, error = relative_costs(periods)
    if error > COST_ERROR or costs[BOOST] < 1.1 * costs[RESTRAIN]:
        return before
    # One that has not been dealt yet is taken to cost as much as boosting.
    costs[BOOST:] = np.where(costs[BOOST:] > 0, costs[BOOST:], costs[BOOST])
    moved = abs(costs - before) > 0.03 * costs[BOOST]
    return tuple(np.round(costs.clip(0, 1e6), 3).tolist()) if moved.any() else before


@dataclass(eq=False)
class _Case:
    ledger: Ledger
    config: LearnConfig
    has_plans: bool

    def forecast(self, *, on_trial: bool) -> tuple[Forecast, bool]:
        """Also whether the trial goes on."""
        ended = self._end_of_trial() if on_trial else None
        if on_trial and not ended:
            reason = "A policy that was handed over is served, while the experiment tests it."
            if self._tried is None:
                return Forecast(True, f"{reason} There is no forecast yet.", None, None), True
            return Forecast(True, reason, _change(self._tried[0]), _change(self._tried[1])), True
        after = f" The policy that was handed over {ended}." if ended else ""
        if self.lack and (self.config.gate or not self.has_table):
            days = self._days()
            wait = f" That will take about {days:,.{int(days < 10)}f} more days." if days else ""
            reason = f"Nothing is served yet, as {self.lack}.{wait}{after}"
            return Forecast(False, reason, days=days), False
        reason = f"The experiment has shown that gain, from {self.purchases:,.0f} purchases."
        if self.lack:
            reason = f"It is served only because gate = false: {self.lack}."
        each = choices(self.effects, self.allocation, by_category=self._by_category)
        listed = (*each[:-1][:_LISTED], each[-1])
        crowding = np.random.default_rng(2).normal(0, _CROWDING_SD, len(self._gain[0]))
        gain = self._gain[0] * (1 + crowding - crowding.mean())
        revenue, spend = _change(gain), _change(self._gain[1])
        return Forecast(True, reason + after, revenue, spend, categories=listed), False

    @cached_property
    def table(self) -> Table:
        return Table.of(self.ledger.periods(), self.ledger.categories)

    @cached_property
    def purchases(self) -> float:
        return self.ledger.held()

    @cached_property
    def _counting(self) -> float:
        """The purchases that count towards the fewest."""
        return self.ledger.held(older=not self.ledger.outdated)

    @cached_property
    def has_table(self) -> bool:
        """Is there anything to choose by?"""
        table = self.table
        if not table.periods or not table.cost[:, NEUTRAL].any():
            return False
        return bool(table.cost[:, BOOST].sum() > 1.1 * table.cost[:, RESTRAIN].sum())

    @cached_property
    def lack(self) -> str | None:
        """A clause that says why no gain is shown, unless one is. One that was is kept on less."""
        ledger = self.ledger
        if (counted := self.purchases if ledger.proven else self._counting) < FEWEST_PURCHASES:
            needs = f"of the {FEWEST_PURCHASES:,} purchases that it needs"
            return (
                f"the experiment has {counted:,.0f} {needs}"
                + " at its new shares" * ledger.outdated
            )
        if not self.has_table:
            return "boosting costs no more than restraining: are δ applied, and costs reported?"
        if self._errors < (2 if ledger.proven else needed_errors(self.purchases)):
            return f"{self.purchases:,.0f} purchases do not show that boosting causes any"
        if np.quantile(self._merit(*self._gain), 0.2 if ledger.proven else 0.025) <= 0:
            return f"the gain is not certain: it may be {_change(self._gain[0])}"
        return None

    @property
    def share(self) -> float:
        if self.lack:
            return 1.0 if self.config.gate else LASTING_SHARE
        merit = self._merit(*self._gain)
        return LASTING_SHARE if merit.mean() > 3.5 * merit.std() else _SHARPENING_SHARE

    @cached_property
    def effects(self) -> Effects:
        offered, table = self._offered, self.table
        cost = table.cost[:, offered] / table.cost[:, NEUTRAL].sum()
        revenue = self._posterior.worth[:, offered] / self._neutral.mean()
        roas = float(np.clip(self._neutral.mean() / table.cost[:, NEUTRAL].sum(), 1e-12, 1e12))
        earned, spent = (
            np.char.mod("%.5g", each).astype(float).tolist() for each in (revenue, cost)
        )
        return Effects(
            tuple(NAMES[each] for each in offered), table.categories, earned, spent, roas
        )

    @cached_property
    def allocation(self) -> Allocation:
        return allocate(self.effects, self.config.goal, by_category=self._by_category)

    @property
    def _by_category(self) -> bool:
        return self.config.spend_scope == "category"

    @property
    def _offered(self) -> list[int]:
        others = [UNTIL_CLICK, *PLANS * self.has_plans]
        return [NEUTRAL, RESTRAIN, BOOST, *(k for k in others if k in self.table.strategies)]

    @cached_property
    def _posterior(self) -> Posterior:
        return sample(self.table, np.random.default_rng(0))

    @property
    def _draws(self) -> Floats:
        return self._posterior.revenue

    @cached_property
    def _neutral(self) -> Floats:
        """Draws of all revenue under δ = 1."""
        total: Floats = self._draws[..., NEUTRAL].sum(axis=1) + self.table.unreached_revenue
        return np.maximum(total, 1e-300)

    @cached_property
    def _caused(self) -> Floats:
        """Draws of what boosting earns over restraining, as a part of all revenue."""
        caused: Floats = (self._draws[..., BOOST] - self._draws[..., RESTRAIN]).sum(axis=1)
        return caused / self._neutral

    @property
    def _errors(self) -> float:
        return float(ratio(self._caused.mean(), self._caused.std()))

    @cached_property
    def _gain(self) -> tuple[Floats, Floats]:
        shares = np.zeros(self.table.cost.shape)
        shares[:, self._offered] = self.allocation.shares
        return self._under(shares)

    @cached_property
    def _tried(self) -> tuple[Floats, Floats] | None:
        if not self.has_table or POLICY not in self.table.strategies:
            return None
        return self._under(np.eye(len(NAMES))[[POLICY] * len(self.table.cost)])

    def _under(self, shares: Floats) -> tuple[Floats, Floats]:
        """Draws of the changes in revenue and in spend, under these shares [row, strategy]."""
        cost, by_bucket = self.table.cost, self.table.paid.sum(axis=0)
        gain = (self._draws * shares).sum(axis=(1, 2)) - self._draws[..., NEUTRAL].sum(axis=1)
        errors = ratio(sqrt(BUCKETS) * by_bucket.std(axis=0, ddof=1), by_bucket.sum(axis=0))
        noise = np.random.default_rng(1).lognormal(0, errors, (len(gain), len(errors)))
        spend = noise @ (shares * cost).sum(axis=0) / (noise[:, NEUTRAL] * cost[:, NEUTRAL].sum())
        return gain / self._neutral, spend - 1

    def _merit(self, revenue: Floats, spend: Floats) -> Floats:
        """The gain that has to be shown. It is that in revenue, unless spend is cut.

        Then it is what is kept beyond a blind cut. With no target, it is that in the reward.
        """
        change, goal, cost = float(spend.mean()), self.config.goal, self.table.cost.sum(axis=0)
        if goal.spend_target is None:
            return revenue - goal.least_multiplier / self.effects.roas * change
        dose = float(cost[NEUTRAL] / (cost[BOOST] - cost[RESTRAIN]))
        return revenue - self._caused * dose * min(change, 0)

    def _end_of_trial(self) -> str | None:
        periods = [each for each in self.ledger.periods() if each.lineup >> POLICY & 1]
        purchases = sum(each.purchases for each in periods)
        if purchases < FEWEST_PURCHASES or not self.config.gate:
            return None
        if self._tried is None:
            return "showed no gain" if purchases >= _TRIAL_PURCHASES else None
        merit = self._merit(*self._tried)
        if self.lack is None and self._merit(*self._gain).mean() >= merit.mean():
            return "earned less"
        if merit.mean() < -needed_errors(purchases) * merit.std():
            return "was shown to lose"
        shown = self._errors >= 2 and merit.mean() >= 2 * merit.std()
        return "showed no gain" if purchases >= _TRIAL_PURCHASES and not shown else None

    def _days(self) -> float | None:
        """At the rate so far, for the gain that it points to, or else for one of 5%."""
        ledger, needed = self.ledger, float(FEWEST_PURCHASES)
        if self._counting >= FEWEST_PURCHASES:
            if not self.has_table:
                return None
            merit = self._merit(*self._gain)
            growth = max(2.0, (2.8 * merit.std() / 0.05) ** 2)
            if self._errors >= 1 and merit.mean() > 0:
                shortfalls = (
                    needed_errors(self.purchases) / self._errors,
                    2 * merit.std() / merit.mean(),
                )
                growth = max(1.05, *shortfalls) ** 2
            needed = self._counting + (growth - 1) * self.purchases
        if ledger.last_ms <= ledger.first_ms or ledger.spoilt:
            return None
        per_day = ledger.counted * _DAY_MS / (ledger.last_ms - ledger.first_ms)
        return float((needed - self._counting) / per_day)


def _change(draws: Floats) -> Change:
    return Change(float(draws.mean()), *np.quantile(draws, [0.025, 0.975]).tolist())
