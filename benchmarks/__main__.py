"""Runs the measures, and prints each figure as the median of its runs."""

import argparse
import logging
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks import cost, latency, learning, mapped, state
from benchmarks.cost import Bench, Figures
from benchmarks.workloads import Workload
from streams.broker import LocalBroker

KEYS, STEPS = 100_000, 9
Runs = defaultdict[str, list[Figures]]
RATIOS = {
    "Faust's cost / ours (at least 15)": ("faust.cpu_us", "ours.cpu_us"),
    "Quix Streams' cost / ours (at least 2.5)": ("quix.cpu_us", "ours.cpu_us"),
    "our cost / the floor's (at most 8)": ("ours.cpu_us", "floor.cpu_us"),
    "ten mapped fields / flat (at most 1.25)": ("mapped.cpu_us", "ours.cpu_us"),
    "the censored recipe's cost / funnel's": ("plans.cpu_us", "ours.cpu_us"),
    "two workers' cost / one's": ("two_workers.cpu_us", "ours.cpu_us"),
    "p99 / the relay's (at most 3)": ("latency.ours_p99_ms", "latency.relay_p99_ms"),
    "the same after idling": ("latency.ours_after_idle_p99_ms", "latency.relay_after_idle_p99_ms"),
    "hmmlearn's time / ours (at least 20)": ("em.hmmlearn_ms", "em.ours_ms"),
    "10 times the keys (at most 1.5)": ("many_keys.cpu_us", "few_keys.cpu_us"),
    "400 steps / 5 (at most 2)": ("long.cpu_us", "short.cpu_us"),
    "the same, an event a batch": ("long_unbatched.cpu_us", "short_unbatched.cpu_us"),
    "stock Faust's rebuild / ours (at least 3)": ("rebuild.stock_s", "rebuild.ours_s"),
    "learner memory, 10 times the traffic": ("busy_learner.peak_mb", "calm_learner.peak_mb"),
}


def measures(
    bench: Bench, options: argparse.Namespace, runs: Runs
) -> dict[str, Callable[[], Figures]]:
    def keys(count: int) -> int:
        return max(50, round(count * options.scale))

    def ours(workload: Workload) -> Figures:
        figures = cost.ours(bench, workload)
        our_rewards[workload] = figures["rewards"]
        return figures

    def peer(module: str) -> Figures:
        """Fails unless the peer's rewards are ours."""
        workload = Workload(keys(round(KEYS * options.peer_share)), STEPS)
        theirs = cost.peer(bench, workload, module)
        if theirs["rewards"] != (our_rewards.get(workload) or ours(workload)["rewards"]):
            raise RuntimeError(f"the rewards of {module} are not ours")
        return theirs

    def nested() -> Figures:
        figures = cost.ours(bench, mapped.NestedWorkload(full.users, STEPS), source=mapped.SOURCES)
        if figures["rewards"] != (our_rewards.get(full) or ours(full)["rewards"]):
            raise RuntimeError("the rewards through the mappings are not the flat form's")
        return figures

    def quarter_rate() -> float:
        return medians(runs["ours"] or [ours(full)])["events_per_s"] / 4

    our_rewards: dict[Workload, float] = {}
    full = Workload(keys(KEYS), STEPS)
    return {
        "ours": lambda: ours(full),
        "mapped": nested,
        "plans": lambda: cost.ours(bench, full, plans=True),
        "floor": lambda: cost.floor(bench, full),
        "quix": lambda: peer("quix"),
        "faust": lambda: peer("faust_tutorial"),
        "latency": lambda: latency.latency(bench, options.rate or quarter_rate()),
        "two_workers": lambda: cost.ours(bench, full, workers=2),
        "requests": lambda: cost.ours(bench, Workload(keys(10_000), 3, requests=True)),
        "few_keys": lambda: cost.ours(bench, Workload(keys(KEYS), 2)),
        "many_keys": lambda: cost.ours(bench, Workload(keys(10 * KEYS), 2)),
        "short": lambda: cost.ours(bench, Workload(keys(80_000), 5)),
        "long": lambda: cost.ours(bench, Workload(keys(1_000), 400)),
        "short_unbatched": lambda: state.one_event_a_batch(bench, 5),
        "long_unbatched": lambda: state.one_event_a_batch(bench, 400),
        "rebuild": lambda: state.rebuild(bench, Workload(keys(50_000), 2)),
        "em": learning.em_iteration,
        "calm_learner": lambda: learning.learner_memory(bench, learning.SAMPLE),
        "busy_learner": lambda: learning.learner_memory(bench, 10 * learning.SAMPLE),
    }


def medians(runs: list[Figures]) -> Figures:
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def show(name: str, figures: Figures) -> None:
    shown = [f"{key} {value:,.2f}" for key, value in figures.items() if key != "rewards"]
    print(f"{name}: {', '.join(shown)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the measures to run (all if none is named)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of keys")
    parser.add_argument("--peer-share", type=float, default=1, help="of the keys, for the peers")
    parser.add_argument("--rate", type=float, help="for latency (a quarter of ours if not given)")
    options = parser.parse_args()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    runs: Runs = defaultdict(list)
    with (
        tempfile.TemporaryDirectory(prefix="disa-bench-") as scratch,
        LocalBroker(
            Path(scratch) / "kafka", properties={"log.segment.delete.delay.ms": "0"}
        ) as kafka,
    ):
        table = measures(Bench(kafka, Path(scratch)), options, runs)
        if unknown := set(options.only) - table.keys():
            parser.error(f"no measure is called {unknown.pop()}; there are {', '.join(table)}")
        # In rounds, so that a slow spell of the machine does not fall on one contender alone.
        for number in range(1, options.repeats + 1):
            for name in options.only or table:
                runs[name].append(table[name]())
                show(f"{name}, run {number}", runs[name][-1])
    flat = {}
    for name in options.only or table:
        show(f"{name}, median of {len(runs[name])}", figures := medians(runs[name]))
        flat |= {f"{name}.{key}": value for key, value in figures.items()}
    for title, (above, below) in RATIOS.items():
        if above in flat and below in flat:
            print(f"{title}: {flat[above] / flat[below]:.2f}")


main()
