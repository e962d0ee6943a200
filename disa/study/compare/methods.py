"""Trains and scores one cell."""

import time
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from disa.config import LearnConfig
from disa.learn import fit_estimator, train_policy
from disa.methods.spova.q_network import QNetwork
from disa.model import Model
from disa.steps import Trajectories
from disa.study.compare.cem import fit_cem
from disa.study.compare.experience import Experience
from disa.study.compare.observers import Beliefs, Observer, Reactive, Symbols
from disa.study.compare.plan import Cell, Study, recipe_of
from disa.study.compare.qlearning import Adrqn, fit_dqn
from disa.study.compare.rollout import Agent, Constant, collect, evaluate
from disa.study.compare.three_topics import learn_plans
from disa.study.envs.interface import reward
from disa.study.envs.optimum import Optimum
from disa.study.world import World
from disa.training.vocabulary import choose_features

_LOG, _TRAINING, _TEST, _HELD_OUT = range(4)  # a seed's separate streams of randomness
_ANCHOR_FACTOR = 5
_ONLINE_ROUNDS = 4
_ONLINE_EXPLORATION = 0.2
_HELD_OUT_EPISODES = 2000


def run_cell(study: Study, cell: Cell, knob: float | None) -> dict[str, Any]:
    """The cell's scores. Whatever β it trained under, it is scored under the study's own."""
    started_s, config = time.process_time(), _config(study, cell)
    if cell.method == "censored":
        agent: Agent = learn_plans(study.envs[cell.env], study.budget.episodes, config, cell.seed)
    else:
        agent = _agent(study, cell, config, knob)
    # Every other figure is set against these two, so their own noise must be small.
    factor = _ANCHOR_FACTOR if cell.method in ("manual", "optimum") else 1
    scoring = replace(config, boost_markup=study.config.boost_markup)
    count, rng = factor * study.budget.test_episodes, _rng(cell.seed, _TEST)
    result = evaluate(study.envs[cell.env], agent, count, scoring, rng)
    if cell.method == "disa":
        result["log_likelihood"] = _held_out_likelihood(study, cell, config)
    return result | {"knob": knob, "cpu_s": time.process_time() - started_s}


def _rng(seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream])


def _config(study: Study, cell: Cell) -> LearnConfig:
    return replace(
        study.config,
        recipe=recipe_of(cell.view),
        ad_features=cell.view == "ten",
        requests=True,
        discount=cell.discount,
        vectors=cell.vectors,
        states=cell.states,
        boost_markup=cell.markup,
        policy_steps=max(1, round(cell.share * study.budget.updates)),
    )


def _manual(config: LearnConfig) -> Constant:
    return Constant(config.deltas.index(1.0))


def _agent(study: Study, cell: Cell, config: LearnConfig, knob: float | None) -> Agent:
    env = study.envs[cell.env]
    constants = {"manual": 1.0, "boost": max(config.deltas), "restrain": min(config.deltas)}
    if cell.method in constants:
        return Constant(config.deltas.index(constants[cell.method]))
    if cell.method == "optimum" and isinstance(env, World):
        return _optimum(env, study.config)
    if cell.method == "online":
        return _online(study, cell, config)
    if knob is not None:
        return _baseline(study, cell, config, knob)
    log = _log(study, cell.env, cell.seed, cell.share)
    log = replace(log, reward=reward(config, log.delta, log.revenue, log.cost))
    return _spova(_estimator(study, _fitted_as(study, cell)), log, config, cell.seed)


_optimum = lru_cache(maxsize=1)(Optimum)


@lru_cache(maxsize=1)
def _log(study: Study, env: str, seed: int, share: float) -> Trajectories:
    """The log that a seed's methods share, with δ drawn evenly. A share is its beginning."""
    config, episodes = replace(study.config, ad_features=True), study.budget.episodes
    log = collect(study.envs[env], _manual(config), episodes, config, _rng(seed, _LOG), 1.0)
    return log.take(np.arange(max(1, round(share * episodes))))


def _fitted_as(study: Study, cell: Cell) -> Cell:
    """The cell less all that its observations and estimator do not depend on."""
    plain = study.cell(cell.env, "", cell.view)
    return replace(plain, seed=cell.seed, share=cell.share, states=cell.states)


@lru_cache(maxsize=8)
def _estimator(study: Study, cell: Cell) -> Model:
    log = _log(study, cell.env, cell.seed, cell.share)
    return fit_estimator(None, log, _config(study, cell), cell.seed).model


@lru_cache(maxsize=2)
def _experience(study: Study, cell: Cell, beliefs: bool) -> tuple[Observer, Experience]:
    log, config = _log(study, cell.env, cell.seed, cell.share), _config(study, cell)
    observer: Observer
    if beliefs:
        observer = Beliefs(_estimator(study, cell), squash=True)
    else:
        observer = Symbols(choose_features(None, log, config), config.deltas)
    return observer, Experience.of(log, observer, config)


def _baseline(study: Study, cell: Cell, config: LearnConfig, knob: float) -> Agent:
    observer, rows = _experience(study, _fitted_as(study, cell), cell.method == "em-dqn")
    rng = _rng(cell.seed, _TRAINING)
    if not rows.reward[rows.chosen].any():
        return _manual(config)
    if cell.method == "cem":
        return Reactive(observer, fit_cem(rows, knob, rng))
    if cell.method == "adrqn":
        return Adrqn(observer, rows, config.gamma, config.policy_steps, knob, rng)
    discount = 0.0 if cell.method == "bandit" else config.gamma
    return Reactive(observer, fit_dqn(rows, discount, config.policy_steps, knob, rng))


def _spova(model: Model, log: Trajectories, config: LearnConfig, seed: int) -> Agent:
    """The product's own policy. Where the log can teach none, it serves δ = 1 as a worker would."""
    policy = train_policy(model, log, config, seed).policy
    if not isinstance(policy, QNetwork):
        return _manual(config)
    beliefs = Beliefs(model, squash=False)
    return Reactive(beliefs, lambda seen: policy.greedy(*np.hsplit(seen, [model.states])))


def _online(study: Study, cell: Cell, config: LearnConfig) -> Agent:
    """Algorithm 1 in rounds: play ε-greedily, add to the replay memory, blend θ, and train.

    It plays as many episodes as the shared log holds, the first round at random.
    """
    env, rng = study.envs[cell.env], _rng(cell.seed, _LOG)
    count = -(-study.budget.episodes // _ONLINE_ROUNDS)
    agent: Agent = _manual(config)
    model, parts = None, list[Trajectories]()
    for done in range(1, _ONLINE_ROUNDS + 1):
        parts.append(collect(env, agent, count, config, rng, _ONLINE_EXPLORATION if parts else 1))
        memory = Trajectories.concat(parts)
        model = fit_estimator(model, memory, config, cell.seed).model
        updates = max(1, config.policy_steps * done // _ONLINE_ROUNDS)
        agent = _spova(model, memory, replace(config, policy_steps=updates), cell.seed)
    return agent


def _held_out_likelihood(study: Study, cell: Cell, config: LearnConfig) -> float:
    """Per step, on fresh episodes."""
    env, rng = study.envs[cell.env], _rng(cell.seed, _HELD_OUT)
    log = collect(env, _manual(config), _HELD_OUT_EPISODES, config, rng, 1.0)
    model = _estimator(study, _fitted_as(study, cell))
    return float(model.log_likelihood(log).sum() / len(log.ts_ms))
