"""Runs the measures, and prints each figure as the median of its runs."""

import argparse
import logging
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks import cost, latency, learning, mapped, state
from benchmarks.cost import Bench, Figures
from benchmarks.workloads import ShopWorkload, Workload
from streams.broker import LocalBroker

SHOP_KEYS, DENSE_KEYS, STEPS = 70_000, 19_000, 9
PYTHON_PEERS_KEYS = 200
HEADLINE = ("shop", "dense", "steady")
Runs = defaultdict[str, list[Figures]]
RATIOS = {
    "CPU / warm Kafka Streams' (at most 1.3)": ("shop.cpu_us", "shop.peer_cpu_us"),
    "the same, dense (at most 1.2)": ("dense.cpu_us", "dense.peer_cpu_us"),
    "the same, steady (at most 1.5)": ("steady.ours_cpu_us", "steady.kafka_streams_cpu_us"),
    "CPU / cold Kafka Streams'": ("shop.cpu_us", "shop.peer_cold_cpu_us"),
    "memory / Kafka Streams' (at most 0.5)": ("shop.peak_mb", "shop.peer_peak_mb"),
    "the default method's CPU / funnel's (at most 1.15)": ("plans.cpu_us", "plans.funnel_cpu_us"),
    "Faust's CPU / ours (at least 15)": ("faust.cpu_us", "flat.cpu_us"),
    "Quix Streams' CPU / ours (at least 2.5)": ("quix.cpu_us", "flat.cpu_us"),
    "CPU / the floor's (at most 8)": ("ours.cpu_us", "floor.cpu_us"),
    "ten mapped fields / flat (at most 1.25)": ("mapped.cpu_us", "flat.cpu_us"),
    "two workers' CPU / one's": ("two_workers.cpu_us", "ours.cpu_us"),
    "p99 / the relay's (at most 1.5)": ("steady.ours_p99_ms", "steady.relay_p99_ms"),
    "the same after idling": ("idle.ours_p99_ms", "idle.relay_p99_ms"),
    "10 times the keys (at most 1.2)": ("many_keys.cpu_us", "few_keys.cpu_us"),
    "400 steps / 5 (at most 1.5)": ("long.cpu_us", "short.cpu_us"),
    "the same, an event a batch": ("long_unbatched.cpu_us", "short_unbatched.cpu_us"),
    "hmmlearn's time / ours (at least 20)": ("em.hmmlearn_ms", "em.ours_ms"),
    "stock Faust's rebuild / ours (at least 3)": ("rebuild.stock_s", "rebuild.ours_s"),
    "learner memory, 10 times the traffic": ("busy_learner.peak_mb", "calm_learner.peak_mb"),
}


def measures(
    bench: Bench, options: argparse.Namespace, runs: Runs
) -> dict[str, Callable[[], Figures]]:
    def keys(count: int) -> int:
        return max(50, round(count * options.scale))

    def alone(workload: Workload) -> Figures:
        return cost.ours(bench, workload, compared=False)

    def side_by_side(workload: Workload) -> Figures:
        return cost.against_kafka_streams(
            bench, workload, options.python, at_once=not options.in_turn
        )

    def python_peer(module: str) -> Figures:
        if not runs["faust"] and not runs["quix"]:
            cost.ours(bench, small)  # for the outputs that theirs must equal
        return cost.peer(bench, small, module)

    full, dense = ShopWorkload(keys(SHOP_KEYS)), Workload(keys(DENSE_KEYS), STEPS)
    small, requests = Workload(PYTHON_PEERS_KEYS, STEPS), Workload(keys(4_000), 3, True)
    nested = mapped.NestedWorkload(dense.users, STEPS)
    return {
        "ours": lambda: cost.ours(bench, full),
        "shop": lambda: side_by_side(full),
        "dense": lambda: side_by_side(dense),
        "plans": lambda: cost.default_method(bench, full),
        "faust": lambda: python_peer("faust_tutorial"),
        "quix": lambda: python_peer("quix"),
        "floor": lambda: cost.floor(bench, full),
        "flat": lambda: cost.ours(bench, dense),
        "mapped": lambda: cost.ours(bench, nested, source=mapped.SOURCES),
        "two_workers": lambda: cost.ours(bench, full, workers=2),
        "requests": lambda: cost.ours(bench, requests),
        "steady": lambda: latency.under_load(bench, options.rate),
        "idle": lambda: latency.after_idling(bench, options.rate),
        "few_keys": lambda: alone(Workload(keys(30_000), 2)),
        "many_keys": lambda: alone(Workload(keys(300_000), 2)),
        "short": lambda: alone(Workload(keys(40_000), 5)),
        "long": lambda: alone(Workload(keys(500), 400)),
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
    shown = [f"{key} {value:,.2f}" for key, value in figures.items()]
    print(f"{name}: {', '.join(shown)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="the measures to run (the headline if none is named)"
    )
    parser.add_argument("--all", action="store_true", help="every measure: over an hour")
    parser.add_argument(
        "--in-turn", action="store_true", help="Kafka Streams after us, not at once"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of keys")
    parser.add_argument("--python", default=sys.executable, help="the worker's, in shop and dense")
    parser.add_argument("--rate", type=float, default=2_000, help="steady events a second")
    options = parser.parse_args()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    runs: Runs = defaultdict(list)
    with (
        tempfile.TemporaryDirectory(prefix="disa-bench-") as scratch,
        LocalBroker(
            Path(scratch) / "kafka", properties={"log.segment.delete.delay.ms": "0"}
        ) as kafka,
        Bench(kafka, Path(scratch)) as bench,
    ):
        table = measures(bench, options, runs)
        chosen = options.only or (table if options.all else HEADLINE)
        if unknown := set(options.only) - table.keys():
            parser.error(f"no measure is called {unknown.pop()}; there are {', '.join(table)}")
        # In rounds, so that a slow spell of the machine does not fall on one contender alone.
        for number in range(1, options.repeats + 1):
            for name in chosen:
                runs[name].append(table[name]())
                show(f"{name}, run {number}", runs[name][-1])
    flat = {}
    for name in chosen:
        show(f"{name}, median of {len(runs[name])}", figures := medians(runs[name]))
        flat |= {f"{name}.{key}": value for key, value in figures.items()}
    for title, (above, below) in RATIOS.items():
        if above in flat and below in flat:
            print(f"{title}: {flat[above] / flat[below]:.2f}")


main()
