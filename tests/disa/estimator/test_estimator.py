"""The filter, EM and the blend, against enumeration, hmmlearn and a planted model."""

from itertools import permutations, product

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose

from disa.estimator.blend import aligned, blend, permuted
from disa.estimator.em import BaumWelch
from disa.estimator.filter import log_likelihood, run_filter
from disa.estimator.fitting import best_restart, converge
from disa.estimator.parameters import Chains, Estimator

SHAPES = {"plain": (3, 4), "by_input": (3, 3, 2)}


def cells_of(estimator, chains, rows, path):
    """The (table, index) of every factor in the probability of one path of hidden states."""
    yield 0, path[0]
    for t, row in enumerate(rows):
        if t:
            yield 1, (chains.inputs[row], path[t - 1], path[t])
        for place, (name, table) in enumerate(estimator.emission.items(), start=2):
            if (symbol := chains.symbols[name][row]) >= 0:
                yield place, (chains.inputs[row], path[t], symbol)[-table.ndim :]


def all_paths(estimator, chains, rows):
    return {
        path: np.prod(
            [estimator.tables[t][at] for t, at in cells_of(estimator, chains, rows, path)]
        )
        for path in product(range(estimator.states), repeat=len(rows))
    }


@pytest.fixture(params=range(3))
def tiny(request, random_estimator, draw_chains):
    rng = np.random.default_rng(request.param)
    estimator = random_estimator(rng, 3, 2, SHAPES)
    chains = draw_chains(rng, estimator, [3, 1, 5, 2, 4, 1], missing=0.25)
    return estimator, chains, np.split(np.arange(16), chains.lengths.cumsum()[:-1])


def test_filter_agrees_with_enumeration(tiny):
    estimator, chains, rows_by_chain = tiny
    posterior = run_filter(estimator, chains).posterior
    for rows, found in zip(rows_by_chain, log_likelihood(estimator, chains), strict=True):
        assert found == pytest.approx(np.log(sum(all_paths(estimator, chains, rows).values())))
        for seen in range(1, len(rows) + 1):
            paths = all_paths(estimator, chains, rows[:seen])
            mass = np.bincount([path[-1] for path in paths], list(paths.values()))
            assert_allclose(posterior[:, rows[seen - 1]], mass / mass.sum(), atol=1e-12)


def test_expected_counts_agree_with_enumeration(tiny):
    estimator, chains, rows_by_chain = tiny
    wanted = [np.zeros_like(table) for table in estimator.tables]
    for rows in rows_by_chain:
        paths = all_paths(estimator, chains, rows)
        for path, chance in paths.items():
            for table, at in cells_of(estimator, chains, rows, path):
                wanted[table][at] += chance / sum(paths.values())
    counts, total = BaumWelch(chains).expected_counts(estimator)
    assert total == pytest.approx(log_likelihood(estimator, chains).sum())
    for found, expected in zip(counts, wanted, strict=True):
        assert_allclose(found, expected, atol=1e-12)


def test_em_agrees_with_hmmlearn(random_estimator, draw_chains):
    rng = np.random.default_rng(0)
    truth, estimator = (random_estimator(rng, 3, 1, {"x": (3, 5)}) for _ in range(2))
    chains = draw_chains(rng, truth, rng.integers(1, 30, 200))
    oracle = CategoricalHMM(3, n_features=5, n_iter=5, tol=-np.inf, init_params="")
    oracle.startprob_, oracle.transmat_ = estimator.initial, estimator.transition[0]
    oracle.emissionprob_ = estimator.emission["x"]
    oracle.fit(chains.symbols["x"][:, None], chains.lengths)
    em = BaumWelch(chains, pseudocount=0)
    for wanted in oracle.monitor_.history:
        estimator, objective = em.step(estimator)
        assert objective == pytest.approx(wanted, rel=1e-12)
    assert_allclose(estimator.initial, oracle.startprob_, atol=1e-10)
    assert_allclose(estimator.transition[0], oracle.transmat_, atol=1e-10)
    assert_allclose(estimator.emission["x"], oracle.emissionprob_, atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_em_never_lowers_its_objective(seed, random_estimator, draw_chains):
    rng = np.random.default_rng(seed)
    truth, start = (random_estimator(rng, 3, 2, SHAPES) for _ in range(2))
    em = BaumWelch(draw_chains(rng, truth, rng.integers(1, 12, 100), missing=0.2))
    estimator, plain = start, []
    for _ in range(60):
        estimator, objective = em.step(estimator)
        plain.append(objective)
    leaping = [em.step(converge(em, start, budget)[0])[1] for budget in range(3, 31, 3)]
    assert np.diff(plain).min() > -1e-9
    assert np.diff([plain[0], *leaping]).min() > -1e-9
    assert leaping[-1] > plain[30]


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_model_is_recovered(seed, draw_chains):
    planted = Estimator(
        np.array([0.6, 0.3, 0.1]),
        np.array(
            [
                [[0.9, 0.1, 0.0], [0.05, 0.75, 0.2], [0.1, 0.1, 0.8]],
                [[0.6, 0.3, 0.1], [0.3, 0.6, 0.1], [0.05, 0.05, 0.9]],
            ]
        ),
        {
            "a": np.array([[0.8, 0.2], [0.25, 0.75], [0.6, 0.4]]),
            "b": np.array([[0.1, 0.2, 0.7], [0.7, 0.2, 0.1], [0.2, 0.6, 0.2]]),
            "c": np.array([[0.9, 0.08, 0.02], [0.7, 0.25, 0.05], [0.3, 0.3, 0.4]]),
        },
    )
    rng = np.random.default_rng(seed)
    chains = draw_chains(rng, planted, rng.geometric(0.1, 10_000), missing=0.1)
    shapes = {name: table.shape for name, table in planted.emission.items()}
    fitted = aligned(best_restart(chains, 2, shapes, rng), planted)
    for found, wanted in zip(fitted.tables, planted.tables, strict=True):
        assert_allclose(found, wanted, atol=0.03)


def test_many_features_neither_underflow_nor_share_patterns(random_estimator, draw_chains):
    rng = np.random.default_rng(0)
    estimator = random_estimator(rng, 2, 1, {str(name): (2, 40) for name in range(300)})
    chains = draw_chains(rng, estimator, [500, 3])
    total = log_likelihood(estimator, chains).sum()
    assert np.isfinite(total)
    assert BaumWelch(chains).expected_counts(estimator)[1] == pytest.approx(total)


def test_an_impossible_symbol_leaves_a_belief():
    certain = Estimator(np.array([1.0, 0.0]), np.eye(2)[None], {"x": np.eye(2)})
    chains = Chains(np.array([2]), np.array([1, 0]), {"x": np.array([1, 1])})
    assert_allclose(run_filter(certain, chains).posterior, [[1, 1], [0, 0]])


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_blending_with_a_permuted_copy_changes_nothing(order, random_estimator):
    live = random_estimator(np.random.default_rng(0), 3, 2, SHAPES)
    result = blend(live, aligned(permuted(live, np.array(order)), live), 0.01)
    for found, wanted in zip(result.tables, live.tables, strict=True):
        assert_allclose(found, wanted, atol=1e-15)
