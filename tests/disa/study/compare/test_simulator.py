from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from disa.config import LearnConfig
from disa.study.compare.from_log import learned_environment
from disa.study.compare.rollout import Constant, collect
from disa.study.compare.store import StudyError
from disa.study.envs.learned import Learned
from disa.study.envs.simulator import Simulator, log_inputs, piece_lengths
from disa.study.envs.simulator_fit import auc, fit_simulator
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE


@pytest.fixture(scope="module")
def fitted():
    log = log_trajectories(REFERENCE, 5000, seed=0, exploration=1)
    return log, *fit_simulator(log, epochs=3, seed=0, units=24)


def test_it_finds_the_signal_and_is_calibrated(fitted):
    report = fitted[2]
    for target in ("click", "purchase"):
        judged = report[target]
        assert 0.62 < judged["auc_interval"][0] < judged["auc"] < judged["auc_interval"][1] < 0.97
        assert judged["log_loss"] < judged["constant_log_loss"]
        assert judged["predicted"] == pytest.approx(judged["observed"], rel=0.3)


def test_it_finds_nothing_where_feedback_is_random(fitted):
    log, rng = fitted[0].take(np.arange(3000)), np.random.default_rng(0)
    clicks, purchases = (log.shown & (rng.random((2, len(log.shown))) < 0.2)).astype(int)
    _, report = fit_simulator(replace(log, clicks=clicks, purchases=purchases), 2, 0, units=8)
    assert report["click"]["auc"] == pytest.approx(0.5, abs=0.06)
    assert report["purchase"]["auc"] == pytest.approx(0.5, abs=0.06)


def test_the_numpy_lstm_is_torchs(fitted):
    log, simulator, _ = fitted
    one = log.take(np.flatnonzero(log.lengths == 20)[:1])
    inputs = (log_inputs(one, simulator.scenarios) - simulator.centre) / simulator.scale
    lstm = torch.nn.LSTM(inputs.shape[1], 24).requires_grad_(False)
    weights = (simulator.input_weight, simulator.hidden_weight, simulator.bias, 0 * simulator.bias)
    for parameter, weight in zip(lstm.parameters(), weights, strict=True):
        parameter.copy_(torch.tensor(weight))
    hidden = lstm(torch.tensor(inputs, dtype=torch.float32))[0].numpy()
    logits = hidden @ simulator.output_weight.T + simulator.output_bias
    assert simulator.predict(one) == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-5)


def test_auc_counts_ties_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    chances, labels = rng.integers(5, size=200) / 5, rng.random(200) < 0.3
    assert auc(chances, labels) == pytest.approx(roc_auc_score(labels, chances))


def test_long_trajectories_are_cut_into_pieces():
    assert piece_lengths(np.array([1, 25, 26, 60]), 25).tolist() == [1, 25, 25, 1, 25, 25, 10]


def test_the_environment_clicks_about_as_often_as_its_log(fitted):
    log, simulator, _ = fitted
    rng = np.random.default_rng(0)
    played = collect(Learned(log, simulator), Constant(1), 3000, LearnConfig(), rng, 1)
    assert played.lengths.max() == 25
    assert not played.clicks[~played.shown].any()
    rates = [each.clicks[each.shown].mean() for each in (played, log)]
    assert rates[0] == pytest.approx(rates[1], rel=0.15)


def test_a_log_without_money_gets_the_assumed_price_and_bid(fitted):
    log, simulator, _ = fitted
    free = replace(log, price=0 * log.price, bid=0 * log.bid)
    now = Learned(free, simulator, price=30, bid=2).episodes(9, np.random.default_rng(0)).requests
    assert (set(now.price), set(now.bid)) == ({30}, {2})


def test_a_saved_simulator_predicts_the_same(fitted, tmp_path):
    log, simulator = fitted[0].take(np.arange(20)), fitted[1]
    simulator.save(tmp_path / "s.npz")
    assert np.array_equal(Simulator.load(tmp_path / "s.npz").predict(log), simulator.predict(log))


def test_a_folder_keeps_to_one_log(fitted, tmp_path):
    log = fitted[0].take(np.arange(400))
    env, report = learned_environment(log, tmp_path, 1, 100, 5)
    assert env.simulator.hidden_weight.shape == (4 * 256, 256)
    assert learned_environment(log, tmp_path, 1, 100, 5)[1] == report
    with pytest.raises(StudyError, match="holds a study with log"):
        learned_environment(log.take(np.arange(399)), tmp_path, 1, 100, 5)


def test_a_log_without_purchases_is_refused(fitted, tmp_path):
    log = replace(fitted[0], purchases=0 * fitted[0].purchases)
    with pytest.raises(StudyError, match="with and without a purchase, and 0 of"):
        learned_environment(log, tmp_path, 1, 100, 5)
