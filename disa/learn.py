"""One learning round: check the data, fit and blend θ, train a policy, and read the experiment.

θ is judged by its likelihood on held-out trajectories. A policy is only a proposal: what is served
is decided apart from both, by the experiment's ledger.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import json

from disa.arrays import Floats
from disa.causal.ledger import Ledger
from disa.causal.verdict import judge
from disa.config import LearnConfig
from disa.estimator.parameters import Estimator
from disa.evidence import Evidence, Forecast
from disa.lineage import Lineage
from disa.method import Scorer, Trained
from disa.method_table import method_of
from disa.model import Model, ModelError
from disa.steps import Trajectories
from disa.training.cleaning import cleaned
from disa.training.drift import drift, measure_traffic, usual_traffic
from disa.training.estimator import Fit, fit_afresh, fit_estimator
from disa.training.heldout import is_clearly_better, is_loss, per_step
from disa.training.multipliers import plan_multipliers
from disa.training.policy import train_policy

__all__ = ["Fit", "LearnConfig", "Round", "Trained", "fit_estimator", "learn_round", "train_policy"]

CHALLENGE_EVERY = 12
"""Rounds from one fresh fit to the next."""


@dataclass(frozen=True)
class Round:
    """`report["outcome"]` is θ's: "fitted", "blended", "skipped", "held" or "dropped".

    `report["reason"]` is a sentence. `model` is None if neither θ nor the evidence is new.
    """

    model: Model | None
    fitted: Estimator | None
    report: dict[str, Any]


def learn_round(
    live: Model | None,
    data: Trajectories,
    config: LearnConfig,
    seed: int,
    *,
    refit: bool = False,
    challenge: bool = False,
    ledger: Ledger | None = None,
) -> Round:
    """The model that follows `live`, learned from `data` less its held-out tenth.

    A `refit` starts from nothing. On a `challenge`, and every `CHALLENGE_EVERY` rounds, a fresh fit
    competes with the blended one. Without a `ledger`, the model has no evidence of any gain.
    """
    if live and live.policy and live.policy.deltas != config.deltas:
        live = replace(live, on_trial=False)  # workers do not serve it, so no trial could end
    result = _fit_round(live, data, config, seed, refit=refit, challenge=challenge)
    model, before = result.model or live, live.evidence if live else None
    if result.report["outcome"] == "held":  # a broken feed is no ground for a verdict either
        evidence = before or Evidence(Forecast(False, "The round was held."))
    else:
        options = {"has_plans": bool(model and model.plan_multipliers)}
        options["on_trial"] = bool(model and model.on_trial)
        evidence, on_trial = judge(ledger or Ledger(), config, before, **options)
        if model and (result.model or evidence != before):
            version = model.version + (result.model is None)
            model = replace(model, version=version, evidence=evidence, on_trial=on_trial)
            result = replace(result, model=model)
    report = result.report | {
        "forecast": json.decode(json.encode(_served(evidence, model, config)))
    }
    model = result.model and replace(result.model, info=result.model.info | {"round": report})
    return Round(model, result.fitted, report)


def _served(evidence: Evidence, model: Model | None, config: LearnConfig) -> Forecast:
    """The evidence's forecast, unless the model stands in the way of it, or goes beyond it."""
    forecast, count = evidence.forecast, evidence.forecast.purchases
    if model is None and forecast.served:
        reason = "Nothing is served until there is a first model (first_fit_trajectories)."
        return Forecast(False, reason, purchases=count)
    if model and model.policy and not (config.gate or forecast.served):
        reason = "The policy is served only because gate = false. There is no forecast yet."
        return Forecast(True, reason, None, None, count)
    return forecast


def _fit_round(
    live: Model | None,
    data: Trajectories,
    config: LearnConfig,
    seed: int,
    *,
    refit: bool,
    challenge: bool,
) -> Round:
    if live and not refit:
        config = config.continuing(live)
    report: dict[str, Any] = {
        "trajectories": len(data),
        "steps": len(data.ts_ms),
        "log_likelihood": {"new": None, "live": None, "one_state": None},
        "policy": "No policy was trained, as the round published nothing.",
        "policy_trained": False,
    }
    if not len(data):
        return Round(None, None, report | _outcome("skipped", "There are no trajectories to fit."))
    data, counts = cleaned(data, config)
    usual = usual_traffic(live.info.get("traffic")) if live and not refit else {}
    if live and not refit and (change := drift(usual, data)):
        reason = (
            f"The trajectories have changed beyond belief: {change}. The live model stays. "
            "If the change is real, fit from nothing with `disa models refit`."
        )
        return Round(None, None, report | _outcome("held", reason))
    training, held_out = method_of(config.recipe).split(data)
    learning = _Learning(training, held_out, config, seed, measure_traffic(data, usual))
    if live is None or refit:
        return learning.afresh(report | counts)
    return learning.blended(live, report | counts, challenge)


def last_challenge(model: Model) -> tuple[int, int]:
    """How many rounds ago a fresh fit was last tried, and on how many steps."""
    match model.info.get("challenged"):
        case {"rounds_ago": int(rounds), "steps": int(steps)}:
            return rounds, steps
    return 0, 0


@dataclass(frozen=True)
class _Learning:
    training: Trajectories
    held_out: Trajectories
    config: LearnConfig
    seed: int
    traffic: dict[str, float]

    def afresh(self, report: dict[str, Any]) -> Round:
        fit = fit_estimator(None, self.training, self.config, self.seed)
        if not _is_finite(fit):
            return _dropped(fit, report, "The fit is not finite.")
        report = report | {"held_out": len(self.held_out)}
        if scorer := self._scorer(fit.model):
            report["log_likelihood"] = per_step(scorer, scorer.scores(fit.fitted), None)
        report |= _outcome("fitted", "The first fit is adopted whole.")
        return self._with_policy(fit, report, (0, report["steps"]))

    def blended(self, live: Model, report: dict[str, Any], challenge: bool) -> Round:
        method = method_of(live.recipe)
        live = method.ready_for(live, self.training, self.config)
        fit = fit_estimator(live, self.training, self.config, self.seed)
        if not _is_finite(fit):
            return _dropped(fit, report, "The fit is not finite.")
        report = report | {"held_out": len(self.held_out)}
        rounds_ago, steps = last_challenge(live)
        challenged = rounds_ago + 1, steps
        challenge |= method.is_outgrown(live, self.training)
        if scorer := self._scorer(live):
            scores, before = scorer.scores(fit.model.estimator), scorer.scores(live.estimator)
            report["log_likelihood"] = per_step(scorer, scores, before)
            # A policy on trial could not read the beliefs of another θ.
            if (challenge or challenged[0] >= CHALLENGE_EVERY) and not live.on_trial:
                challenged = 0, report["steps"]
                if won := self._challenge(fit.model, scorer, scores, before, report):
                    return won
            if is_loss(scores - before):
                reason = "The fit is worse than the live model on held-out trajectories."
                return _dropped(fit, report, reason)
        reason = f"The fit is blended in with weight {self.config.blend:g}."
        return self._with_policy(fit, report | _outcome("blended", reason), challenged)

    def _scorer(self, base: Model) -> Scorer | None:
        if not len(self.held_out):
            return None
        return method_of(base.recipe).scorer(base, self.training, self.held_out, self.config)

    def _challenge(
        self, blended: Model, scorer: Scorer, scores: Floats, before: Floats, report: dict[str, Any]
    ) -> Round | None:
        """The round of a fresh fit that wins. One that loses leaves a note in `report`."""
        fit = fit_afresh(blended.features, self.training, self.config, self.seed)
        fit = replace(fit, model=replace(fit.model, version=blended.version))
        report["challenge"] = "A fresh fit was not clearly better on held-out trajectories."
        if not _is_finite(fit):
            return None
        if not is_clearly_better(scorer, fresh := scorer.scores(fit.fitted), scores):
            return None
        reason = "A fresh fit is clearly better on held-out trajectories, and is adopted whole."
        won = report | _outcome("fitted", reason) | {"challenge": reason}
        won["log_likelihood"] = per_step(scorer, fresh, before)
        return self._with_policy(fit, won, (0, report["steps"]))

    def _with_policy(self, fit: Fit, report: dict[str, Any], challenged: tuple[int, int]) -> Round:
        """The round with its model, provided that a worker would accept that."""
        config, model = self.config, fit.model
        trained = Trained(None, "No policy was trained, as the live one is on trial.")
        if not model.on_trial:
            trained = train_policy(model, self.training, config, self.seed)
        kept = model.policy is not None and trained.policy is None
        model = replace(model, policy=trained.policy or model.policy)
        if model.policy:
            multipliers = plan_multipliers(model, self.training, self.seed)
            model = replace(model, plan_multipliers=multipliers)
        report = report | {"policy_trained": trained.policy is not None}
        noted = ("window_ms", "revenue_weight", "boost_markup", "gamma")
        info = {
            "round": report | {"policy": trained.sentence + " The live policy is kept." * kept},
            "settings": {name: getattr(config, name) for name in noted},
            "traffic": self.traffic,
            "challenged": dict(zip(("rounds_ago", "steps"), challenged, strict=True)),
        }
        model = replace(model, lineage=Lineage(), info=info)
        try:
            Model.loads(model.dumps())
        except ModelError as error:
            return _dropped(fit, report, f"Not servable: {error}.")
        return Round(model, fit.fitted, info["round"])


def _is_finite(fit: Fit) -> bool:
    return all(np.isfinite(table).all() for table in fit.model.estimator.tables)


def _dropped(fit: Fit, report: dict[str, Any], reason: str) -> Round:
    return Round(None, fit.fitted, report | _outcome("dropped", reason))


def _outcome(outcome: str, reason: str) -> dict[str, Any]:
    return {"outcome": outcome, "reason": reason}
