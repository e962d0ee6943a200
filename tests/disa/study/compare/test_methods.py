from dataclasses import replace

import numpy as np
import pytest

from disa.config import LearnConfig
from disa.learn import fit_estimator, train_policy
from disa.study.compare.cem import fit_cem
from disa.study.compare.experience import Experience
from disa.study.compare.observers import Beliefs, Symbols, observe_log
from disa.study.compare.qlearning import Adrqn, fit_dqn
from disa.study.compare.rollout import Constant, collect
from disa.study.envs.catalogue import MIXED_COSTS
from disa.study.envs.market import Market
from disa.study.play import log_trajectories
from disa.training.vocabulary import choose_features
from disa.transitions import build_transitions

VIEWS = {
    "funnel": LearnConfig(requests=True),
    "paper": LearnConfig(requests=True, recipe="paper"),
    "ten": LearnConfig(requests=True, recipe="paper", ad_features=True),
}


def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def log():
    return collect(Market(), Constant(1), 120, VIEWS["ten"], rng(), 1)


def test_the_shared_log_starts_at_one_and_then_explores_evenly(log):
    first = np.isin(np.arange(len(log.delta)), log.lengths.cumsum() - log.lengths)
    assert set(log.delta[first]) == {1}
    assert log.propensity[~first] == pytest.approx(1 / 3)
    assert np.unique(log.delta[~first], return_counts=True)[1].min() > 0.28 * (~first).sum()


@pytest.mark.parametrize("view", VIEWS)
def test_no_baseline_sees_its_own_action_or_response(log, view):
    observer = Symbols(choose_features(None, log, VIEWS[view]), VIEWS[view].deltas)
    last = np.isin(np.arange(len(log.delta)), log.lengths.cumsum() - 1)

    def seen_with_changed(rows):
        facts = {"shown": log.shown | rows, "clicks": log.clicks + rows}
        return observe_log(observer, replace(log, delta=np.where(rows, 10, log.delta), **facts))

    assert np.array_equal(seen_with_changed(last), observe_log(observer, log))
    assert not np.array_equal(seen_with_changed(~last), observe_log(observer, log))


@pytest.mark.parametrize("view", VIEWS)
def test_beliefs_are_those_that_the_product_trains_on(log, view):
    model = fit_estimator(None, log, VIEWS[view], 0).model
    rows = build_transitions(model, log, VIEWS[view].deltas)
    chosen = np.setdiff1d(np.arange(len(log.delta)), log.lengths.cumsum() - log.lengths)
    seen = observe_log(Beliefs(model, squash=False), log)
    assert seen[chosen] == pytest.approx(np.hstack([rows.belief, rows.context])[chosen], abs=1e-5)


def test_disa_chooses_what_its_plans_would_serve():
    config = replace(VIEWS["funnel"], policy_steps=100)
    data = log_trajectories(MIXED_COSTS, 1500, 0, exploration=1)
    model = fit_estimator(None, data, config, 0).model
    model = replace(model, policy=train_policy(model, data, config, 0).policy)
    served = log_trajectories(MIXED_COSTS, 200, 1, policy=model, exploration=0)
    seen = observe_log(Beliefs(model, squash=False), served)
    ours = np.take(config.deltas, model.policy.greedy(seen[:, :3], seen[:, 3:]))
    assert len(set(served.delta[served.reported])) > 1
    assert (ours == served.delta)[served.reported].mean() > 0.999


def episodes_of(seen, action, reward):
    """Experience from arrays [episode, step, ...] in which every step was a choice."""
    count, length = action.shape
    return Experience(
        lengths=np.full(count, length),
        seen=seen.reshape(action.size, -1).astype(np.float32),
        action=action.ravel(),
        actions=2,
        reward=reward.ravel().astype(np.float32),
        last=np.arange(action.size) % length == length - 1,
        chosen=np.arange(action.size),
    )


def test_only_a_discount_gives_up_a_small_reward_for_a_later_one():
    # At the start, action 0 pays 0.3. Action 1 pays nothing, but leads to a step that pays 1.
    action = rng().integers(2, size=(500, 2))
    seen = np.eye(3)[np.column_stack([np.zeros(500, int), 1 + action[:, 0]])]
    rows = episodes_of(seen, action, np.column_stack([0.3 * (action[:, 0] == 0), action[:, 0]]))
    start = np.eye(3, dtype=np.float32)[:1]
    assert fit_dqn(rows, 0.9, 100, 1e-2, rng())(start) == [1]
    assert fit_dqn(rows, 0.0, 100, 1e-2, rng())(start) == [0]
    assert fit_cem(rows, 0.15, rng())(start) == [0]


def test_cem_follows_the_context():
    cue, action = rng().integers(2, size=(2, 500, 1))
    choose = fit_cem(episodes_of(np.eye(2)[cue], action, cue == action), 0.15, rng())
    assert choose(np.eye(2)).tolist() == [0, 1]


class Given:
    """An observer for which a request is already an observation."""

    def reset(self, count):
        pass

    def see(self, episode, request):
        return np.array(request, np.float32)


def test_adrqn_remembers_a_cue_from_two_steps_before():
    random = rng()
    cue, action = random.integers(2, size=500), random.integers(2, size=(500, 3))
    seen, reward = np.zeros((500, 3, 2)), np.zeros((500, 3))
    seen[:, 0, 0], seen[:, 2, 1], reward[:, 2] = 2 * cue - 1, 1, action[:, 2] == cue
    agent = Adrqn(Given(), episodes_of(seen, action, reward), 0.9, 100, 1e-2, rng())
    agent.reset(2)
    agent.act(np.array([0, 1]), [[-1, 0], [1, 0]])
    agent.act(np.array([0, 1]), [[0, 0], [0, 0]])
    assert agent.act(np.array([1, 0]), [[0, 1], [0, 1]]).tolist() == [1, 0]
