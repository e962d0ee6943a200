"""Names, Table 2, and the check that the states are real."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from disa.estimator.blend import permuted
from disa.learn import LearnConfig, learn_round
from disa.report import examine
from disa.report.check import check_states
from disa.report.names import name_states
from disa.report.profile import Profile, profile_states
from disa.report.rivals import log_chances
from disa.steps import Trajectories

TRUE_NAMES = np.array(["awareness", "search", "interest"])


def test_the_named_state_is_right_as_often_as_under_the_true_model(lab):
    log = lab.fitted()
    found = examine(log.model, log.records)
    assert found.check.verdict == "found"
    assert [state.label for state in found.states] == list(TRUE_NAMES)
    truth = TRUE_NAMES[[step["state"] for record in log.records for step in record["steps"]]]
    names = np.array([state.label for state in sorted(found.states, key=lambda s: s.index)])
    ours = (names[log.model.beliefs(log.data).argmax(axis=1)] == truth).mean()
    best = (TRUE_NAMES[lab.true_model().beliefs(log.data).argmax(axis=1)] == truth).mean()
    assert best > 0.7
    assert abs(ours - best) <= 0.03


@pytest.mark.parametrize("order", [(1, 2, 0), (2, 1, 0)])
def test_names_follow_behaviour_and_not_position(lab, order):
    model = lab.true_model()
    model = replace(model, estimator=permuted(model.estimator, np.array(order)))
    states = name_states(profile_states(model, lab.fitted().data), real=True)
    assert {order[state.index]: state.label for state in states} == dict(enumerate(TRUE_NAMES))


def labels(click, purchase, quick, steps=10_000):
    click, purchase, quick = map(np.array, (click, purchase, quick))
    chances = {
        "response": np.stack([1 - click - purchase, click, purchase], axis=1),
        "gap": np.stack([quick, 1 - quick], axis=1),
    }
    evidence = dict.fromkeys(chances, np.full(len(click), steps))
    profile = Profile(np.full(len(click), 1 / len(click)), chances, evidence, {}, None, True)
    return [state.label for state in sorted(name_states(profile, True), key=lambda s: s.index)]


def test_a_name_needs_a_clear_difference_and_enough_evidence():
    funnel = ([0.04, 0.2, 0.3], [0.001, 0.005, 0.1], [0.1, 0.6, 0.25])
    assert labels(*funnel) == list(TRUE_NAMES)
    assert labels(*funnel, steps=5) == ["state 0", "state 1", "state 2"]
    assert labels(funnel[0], [0, 0, 0], funnel[2]) == ["awareness", "search", "state 2"]
    assert labels(*funnel[:2], [0.3, 0.35, 0.3]) == ["awareness", "state 1", "interest"]


def test_states_that_split_one_role_share_its_name():
    found = labels([0.04, 0.05, 0.2, 0.3], [0, 0, 0.005, 0.1], [0.1, 0.1, 0.6, 0.15])
    assert found == ["awareness A", "awareness B", "search", "interest"]


@pytest.mark.parametrize("recipe", ["funnel", "paper"])
def test_no_state_is_found_where_there_is_none(lab, recipe):
    log = lab.fitted("stateless", 1500, recipe=recipe)
    scores = log.model.info["round"]["log_likelihood"]
    assert scores["new"] > scores["one_state"] + 0.01  # which would fool a simpler check
    assert check_states(log.model, log.data).verdict == "none"


def test_states_are_found_from_impressions_alone(lab):
    log = lab.fitted(count=10_000, requests=False)
    assert check_states(log.model, log.data).verdict == "found"


def test_a_visible_chain_is_not_taken_for_a_hidden_one():
    rng = np.random.default_rng(0)
    stays = (rng.random((3000, 8)) < 0.1).cumsum(axis=1) + rng.integers(2, size=(3000, 1))
    data = Trajectories.from_records(
        {"id": n, "steps": [{"ts": at, "scenario": "ab"[s % 2]} for at, s in enumerate(row)]}
        for n, row in enumerate(stays.tolist())
    )
    check = check_states(learn_round(None, data, LearnConfig(policy_steps=0), 0).model, data)
    assert check.verdict == "shallow"


def test_the_check_scores_what_the_learner_held_out(lab):
    log = lab.fitted()
    check, round_ = check_states(log.model, log.data), log.model.info["round"]
    assert check.trajectories == round_["held_out"]
    assert check.per_step("model") == pytest.approx(round_["log_likelihood"]["new"])
    one_state = round_["log_likelihood"]["one_state"]
    assert check.per_step("one_state") == pytest.approx(one_state, abs=1e-3)
    assert check_states(log.model, log.data.take(np.arange(200))).verdict == "untested"


def test_a_rival_is_a_distribution_that_held_out_steps_do_not_shape():
    rng = np.random.default_rng(0)
    context = np.append(rng.integers(2, size=2000), [1, 1, 1, 1])
    symbols = np.append(rng.binomial(2, 0.2 + 0.6 * context[:2000]), [0, 1, 2, -1])
    chances = np.exp(log_chances(symbols, [context], np.arange(2004) < 2000))[:, 2000:]
    assert_allclose(chances[:, :3].sum(axis=1), 1)
    assert_allclose(chances[1], [0.04, 0.32, 0.64, 1], atol=0.03)


def test_expected_counts_of_the_paper_recipe_average_to_the_logs_own(lab):
    log = lab.fitted("stateless", 1500, recipe="paper")
    profile = profile_states(log.model, log.data)
    earlier = [
        sum(step["shown"] and step["scenario"] == "home" for step in record["steps"][:at])
        for record in log.records
        for at in range(len(record["steps"]))
    ]
    expected = profile.share @ profile.levels["impressions:home"]
    assert expected == pytest.approx(np.mean(earlier), rel=0.05)
    assert_allclose(profile.moves.sum(axis=2), 1)
