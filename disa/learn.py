"""One learning round: check the data, fit and blend θ, then train and gate the policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.estimator.parameters import Estimator
from disa.evaluation.gate import judge
from disa.lineage import Lineage
from disa.method import Scorer, Trained
from disa.method_table import method_of
from disa.model import Model, ModelError
from disa.steps import Trajectories
from disa.training.cleaning import cleaned
from disa.training.drift import drift, measure_traffic, usual_traffic
from disa.training.estimator import Fit, fit_afresh, fit_estimator
from disa.training.heldout import is_clearly_better, is_loss, per_step
from disa.training.policy import train_policy

__all__ = ["Fit", "LearnConfig", "Round", "Trained", "fit_estimator", "learn_round", "train_policy"]

CHALLENGE_EVERY = 12
"""Rounds from one fresh fit to the next."""


@dataclass(frozen=True)
class Round:
    """`model` is None unless `report["outcome"]` is "fitted" or "blended".

    The other outcomes are "skipped", "held" and "dropped"; `report["reason"]` is a sentence.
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
) -> Round:
    """The model that follows `live`, learned from `data` less its held-out tenth.

    A `refit` starts from nothing, but its policy must still get past the live one. On a
    `challenge`, and every `CHALLENGE_EVERY` rounds, a fresh fit competes with the blended one.
    """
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
        return Round(None, None, report | _outcome("skipped", "There are no trajectories."))
    data, counts = cleaned(data, config)
    usual = usual_traffic(live.info.get("traffic")) if live and not refit else {}
    if live and not refit and (change := drift(usual, data)):
        reason = (
            f"The trajectories have changed beyond belief: {change}. The live model stays. "
            "If the change is real, fit from nothing with `disa models refit`."
        )
        return Round(None, None, report | _outcome("held", reason))
    training, held_out = method_of(config.recipe).split(data)
    learning = _Learning(live, training, held_out, config, seed, measure_traffic(data, usual))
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
    live: Model | None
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
        return self._with_policy(fit, self.live or fit.model, report, (0, report["steps"]))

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
            if challenge or challenged[0] >= CHALLENGE_EVERY:
                challenged = 0, report["steps"]
                if won := self._challenge(fit.model, scorer, scores, before, report):
                    return won
            if is_loss(scores - before):
                reason = "The fit is worse than the live model on held-out trajectories."
                return _dropped(fit, report, reason)
        reason = f"The fit is blended in with weight {self.config.blend:g}."
        return self._with_policy(fit, fit.model, report | _outcome("blended", reason), challenged)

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
        result = self._with_policy(fit, blended, won, (0, report["steps"]))
        if result.model and (result.model.policy or not blended.policy):
            return result
        report["challenge"] = f"A fresh fit was better, but lost. {result.report['policy']}"
        return None

    def _with_policy(
        self, fit: Fit, rival: Model, report: dict[str, Any], challenged: tuple[int, int]
    ) -> Round:
        """The round with its model, provided that a worker would accept that."""
        config, rival = self.config, _under_objective(rival, self.config)
        trained = train_policy(fit.model, self.training, config, self.seed)
        report = report | {"policy_trained": trained.policy is not None}
        if trained.policy and config.gate:
            new = replace(fit.model, policy=trained.policy)
            report["gate"] = judge(new, rival, self.training, self.held_out, config)
            trained = _gated(trained, report["gate"])
            if not trained.policy and rival.policy and not fit.model.policy:
                # The live policy cannot read the beliefs of an estimator that was fitted anew.
                reason = f"The refit's policy did not pass the gate. {report['gate']['reason']}"
                return _dropped(fit, report | {"policy": trained.sentence}, reason)
        kept = rival.policy if fit.model.policy and not trained.policy else None
        noted = ("window_ms", "revenue_weight", "boost_markup", "gamma")
        info = {
            "round": report
            | {"policy": trained.sentence + " The live policy is kept." * bool(kept)},
            "settings": {name: getattr(config, name) for name in noted},
            "traffic": self.traffic,
            "challenged": dict(zip(("rounds_ago", "steps"), challenged, strict=True)),
        }
        model = replace(fit.model, policy=trained.policy or kept, lineage=Lineage(), info=info)
        try:
            Model.loads(model.dumps())
        except ModelError as error:
            return _dropped(fit, report, f"Not servable: {error}.")
        return Round(model, fit.fitted, info["round"])


def _under_objective(model: Model, config: LearnConfig) -> Model:
    """The model as it is served under these settings. A Q network cannot go back to the reward."""
    policy = model.policy
    if policy is None or policy.frontier is None:
        return model
    if config.objective is None and not model.features.rules.reads_plans:
        return model
    frontier = replace(policy.frontier, objective=config.objective)
    return replace(model, policy=policy.with_frontier(frontier))


def _gated(trained: Trained, gate: dict[str, Any]) -> Trained:
    if gate["verdict"] == "passed":
        return Trained(trained.policy, f"{trained.sentence} It passed the gate.")
    return Trained(None, f"{trained.sentence} The gate held it back. {gate['reason']}")


def _is_finite(fit: Fit) -> bool:
    return all(np.isfinite(table).all() for table in fit.model.estimator.tables)


def _dropped(fit: Fit, report: dict[str, Any], reason: str) -> Round:
    return Round(None, fit.fitted, report | _outcome("dropped", reason))


def _outcome(outcome: str, reason: str) -> dict[str, Any]:
    return {"outcome": outcome, "reason": reason}
