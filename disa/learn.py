"""One learning round: fit and blend the estimator, check it, then train and gate the policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from disa.config import SHAPING, LearnConfig
from disa.estimator.blend import aligned, blend
from disa.estimator.em import BaumWelch
from disa.estimator.fitting import best_restart, converge
from disa.estimator.parameters import Estimator
from disa.evaluation.gate import judge
from disa.model import Model, ModelError
from disa.steps import Trajectories
from disa.training.heldout import compare_likelihoods, sample, split
from disa.training.policy import Trained, carried_over, train_policy
from disa.training.vocabulary import choose_features, widened

__all__ = ["Fit", "LearnConfig", "Round", "Trained", "fit_estimator", "learn_round", "train_policy"]

_RESTART_STEPS = 40_000
_COLD_ITERATIONS = 150
_WARM_ITERATIONS = 15


@dataclass(frozen=True)
class Fit:
    """The next model, still with the live policy, and the aligned θ' before the blend."""

    model: Model
    fitted: Estimator


@dataclass(frozen=True)
class Round:
    """`model` is None unless `report["outcome"]` is "fitted" or "blended".

    The other outcomes are "skipped" and "dropped"; `report["reason"]` is a sentence.
    """

    model: Model | None
    fitted: Estimator | None
    report: dict[str, Any]


def learn_round(
    live: Model | None, data: Trajectories, config: LearnConfig, seed: int, *, refit: bool = False
) -> Round:
    """The model that follows `live`, learned from `data` less its held-out tenth.

    A `refit` starts from nothing, but its policy must still get past the live one.
    """
    _check_fits(live, config)
    parent = None if refit else live
    report: dict[str, Any] = {
        "trajectories": len(data),
        "steps": len(data.ts_ms),
        "log_likelihood": {"new": None, "live": None, "one_state": None},
        "policy": "No policy was trained, as the round published nothing.",
        "policy_trained": False,
    }
    if not len(data):
        return Round(None, None, report | _outcome("skipped", "There are no trajectories."))
    training, held_out = split(data)
    fit = fit_estimator(parent, training, config, seed)
    if not all(np.isfinite(table).all() for table in fit.model.estimator.tables):
        return Round(None, fit.fitted, report | _outcome("dropped", "The fit is not finite."))
    scores = compare_likelihoods(fit.model, parent, training, held_out, config.max_em_steps)
    report |= {"held_out": len(held_out), "log_likelihood": scores.per_step}
    if scores.worse:
        reason = "The fit is worse than the live model on held-out trajectories."
        return Round(None, fit.fitted, report | _outcome("dropped", reason))
    trained = train_policy(fit.model, training, config, seed)
    report["policy_trained"] = trained.policy is not None
    if trained.policy and config.gate:
        rival = live if refit and live else fit.model
        new = replace(fit.model, policy=trained.policy)
        report["gate"] = judge(new, rival, training, held_out, config)
        trained = _gated(trained, report["gate"])
        if not trained.policy and rival.policy and not fit.model.policy:
            # The live policy cannot read the beliefs of an estimator that was fitted anew.
            reason = f"The refit's policy did not pass the gate. {report['gate']['reason']}"
            return Round(
                None,
                fit.fitted,
                report | {"policy": trained.sentence} | _outcome("dropped", reason),
            )
    return _finished(fit, trained, parent, config, report)


def fit_estimator(live: Model | None, data: Trajectories, config: LearnConfig, seed: int) -> Fit:
    """A cold fit adopted whole, or EM from the live θ blended into it (Algorithm 1)."""
    _check_fits(live, config)
    if not len(data):
        raise ValueError("there are no trajectories to fit")
    rng = np.random.default_rng(seed)
    data = sample(data, config.max_em_steps, rng)
    features = choose_features(live.features if live else None, data, config)
    chains = features.chains(data)
    if live is None:
        few = features.chains(sample(data, _RESTART_STEPS, rng))
        start = best_restart(few, features.inputs, features.emission_shapes(config.states), rng)
        fitted, _ = converge(BaumWelch(chains), start, _COLD_ITERATIONS)
        model = Model(version=1, features=features, requests=config.requests, estimator=fitted)
        return Fit(model, fitted)
    start = widened(live.estimator, features, chains)
    fitted, _ = converge(BaumWelch(chains), start, _WARM_ITERATIONS)
    if all(np.isfinite(table).all() for table in fitted.tables):
        fitted = aligned(fitted, live.estimator)
    model = Model(
        version=live.version + 1,
        features=features,
        requests=live.requests,
        estimator=blend(live.estimator, fitted, config.blend),
        policy=carried_over(live, features),
    )
    return Fit(model, fitted)


def _gated(trained: Trained, gate: dict[str, Any]) -> Trained:
    if gate["verdict"] == "passed":
        return Trained(trained.policy, f"{trained.sentence} It passed the gate.")
    return Trained(None, f"{trained.sentence} The gate held it back. {gate['reason']}")


def _finished(
    fit: Fit, trained: Trained, live: Model | None, config: LearnConfig, report: dict[str, Any]
) -> Round:
    """The round with its model, provided that a worker would accept that."""
    if live is None:
        outcome = _outcome("fitted", "The first fit is adopted whole.")
    else:
        outcome = _outcome("blended", f"The fit is blended in with weight {config.blend:g}.")
    kept = " The live policy is kept." if fit.model.policy and not trained.policy else ""
    policy = {"policy": trained.sentence + kept}
    noted = ("window_ms", "revenue_weight", "boost_markup", "gamma")
    info = {
        "round": report | outcome | policy,
        "settings": {name: getattr(config, name) for name in noted},
    }
    model = replace(fit.model, policy=trained.policy or fit.model.policy, info=info)
    try:
        Model.loads(model.dumps())
    except ModelError as error:
        return Round(None, fit.fitted, report | _outcome("dropped", f"Not servable: {error}."))
    return Round(model, fit.fitted, info["round"])


def _outcome(outcome: str, reason: str) -> dict[str, Any]:
    return {"outcome": outcome, "reason": reason}


def _check_fits(live: Model | None, config: LearnConfig) -> None:
    for name in SHAPING if live else ():
        has, wanted = getattr(live, name), getattr(config, name)
        if has != wanted:
            raise ValueError(
                f"the live model has {name} = {has!r} but the settings say {wanted!r}: "
                "change the settings back, or fit a new model from nothing"
            )
