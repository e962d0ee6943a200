"""The figures of docs/evaluation.md.

python -m tests.disa.evaluation.measure
"""

from collections import defaultdict

import numpy as np

from disa.evaluation.estimates import OffPolicy
from disa.evaluation.hmm import EvaluationHMM
from disa.learn import LearnConfig
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from tests.disa.evaluation.worlds import (
    learned,
    true_reward,
)

SEEDS = range(100, 110)


def accuracy():
    for requests in (True, False):
        config = LearnConfig(requests=requests)
        policies = {"δ = 0.1": 0.1, "δ = 1": 1, "δ = 10": 10, "learned": learned(requests)}
        found = defaultdict(list)
        for seed in SEEDS:
            data = log_trajectories(REFERENCE, 50_000, seed, requests=requests, holdout=0.1)
            observer = EvaluationHMM.fit(data, config)
            for per_price in (True, False) if requests else (True,):
                evaluator = OffPolicy(data, config, per_price=per_price, observer=observer)
                for name, policy in policies.items():
                    found[per_price, name].append(evaluator.estimate(policy).reward)
        truths = {
            n: true_reward(REFERENCE, p, 150_000, requests=requests) for n, p in policies.items()
        }
        _print_accuracy(requests, found, truths)


def _print_accuracy(requests, found, truths):
    for (per_price, name), rewards in found.items():
        # Behaviour per unit of price is the same at every price, so money is a multiple.
        truth = truths[name] * (1 if per_price else np.mean(REFERENCE.prices) / 100)
        errors = np.array([each.value / truth - 1 for each in rewards])
        print(
            f"{requests=} {per_price=} {name}: true {truth:.1f}, mean error {errors.mean():+.1%}, "
            f"worst {np.abs(errors).max():.1%}, within a tenth {(np.abs(errors) < 0.1).sum()}, "
            f"covered {sum(each.low < truth < each.high for each in rewards)}"
        )
    for per_price in {unit for unit, _ in found}:
        values = [[r.value for r in found[per_price, n]] for n in sorted(truths, key=truths.get)]
        print(f"{per_price=}: ranked in {(np.diff(values, axis=0) > 0).all(axis=0).sum()} logs")


if __name__ == "__main__":
    accuracy()
