"""EM beside hmmlearn, and the learner's memory as traffic grows."""

import time
from collections.abc import Iterator

import numpy as np
import orjson
from hmmlearn.hmm import CategoricalHMM

from benchmarks.cost import Bench, Figures
from benchmarks.workloads import Row
from disa.estimator.em import BaumWelch
from disa.estimator.parameters import Chains, Estimator
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE

_ITERATIONS = 3
_ROUNDS = 3
SAMPLE = 10_000
_STEP_FIELDS = (
    "shown",
    "clicks",
    "purchases",
    "delta",
    "bid",
    "price",
    "cost",
    "revenue",
    "reward",
)


def em_iteration() -> Figures:
    """One input and one feature, which is all that hmmlearn can do. Ours pays for its set-up."""
    rng = np.random.default_rng(0)
    lengths = rng.geometric(0.12, 100_000)
    symbols = rng.integers(6, size=lengths.sum())
    initial, transition, emission = (
        rng.dirichlet(np.ones(n), m) for n, m in ((3, 1), (3, 3), (6, 3))
    )
    ours = Estimator(initial=initial[0], transition=transition[None], emission={"x": emission})
    chains = Chains(lengths=lengths, inputs=np.zeros_like(symbols), symbols={"x": symbols})
    theirs = CategoricalHMM(
        3, n_features=6, n_iter=_ITERATIONS, tol=-np.inf, init_params="", implementation="scaling"
    )
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = initial[0], transition, emission

    started = time.process_time()
    em = BaumWelch(chains, pseudocount=0)
    for _ in range(_ITERATIONS):
        ours, _ = em.step(ours)
    between = time.process_time()
    theirs.fit(symbols[:, None], lengths)
    ended = time.process_time()
    np.testing.assert_allclose(ours.transition[0], theirs.transmat_, atol=1e-9)
    return {
        "ours_ms": (between - started) / _ITERATIONS * 1000,
        "hmmlearn_ms": (ended - between) / _ITERATIONS * 1000,
    }


def learner_memory(bench: Bench, per_round: int) -> Figures:
    """Peak memory over three rounds, with `per_round` new trajectories before each."""
    steps = _logged_steps()
    settings = {"requests": True, "sample_trajectories": SAMPLE, "learn_every_s": 1}
    with bench.rig(**settings) as rig:
        learner = None
        for number in range(_ROUNDS):
            if learner is not None:
                learner.process.suspend()
            rig.load(_trajectories(steps, number * per_round, per_round))
            if learner is None:
                learner = rig.start("streams", "learner", "--data-dir", rig.folder / "learner")
            learner.process.resume()
            rig.until(
                lambda n=number, it=learner: sum(rig.status(it).get("rounds", {}).values()) > n
            )
        return {"peak_mb": learner.peak_mb() if learner else 0.0}


def _logged_steps() -> list[bytes]:
    data = log_trajectories(REFERENCE, SAMPLE, 0)
    columns = {name: getattr(data, name).tolist() for name in _STEP_FIELDS}
    columns["ts"] = data.ts_ms.tolist()
    columns["scenario"] = [data.scenario_names[code] for code in data.scenario]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    ends = np.cumsum(data.lengths)
    return [orjson.dumps(rows[end - n : end]) for end, n in zip(ends, data.lengths, strict=True)]


def _trajectories(steps: list[bytes], first: int, count: int) -> Iterator[Row]:
    for number in range(first, first + count):
        yield (
            "trajectories",
            b"",
            b'{"v":1,"id":"%d","steps":%b}' % (number, steps[number % SAMPLE]),
        )
