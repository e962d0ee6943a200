"""Runs a study's cases on each seed, in as many processes as there are cores."""

import gc
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import typer

Case = Callable[..., dict[str, float]]

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def chosen(cases: Sequence[Case], names: list[str]) -> list[Case]:
    by_name = {case.__name__: case for case in cases}
    if unknown := set(names) - by_name.keys():
        raise typer.BadParameter(f"no case {min(unknown)}: use {', '.join(by_name)}")
    return [by_name[name] for name in names]


def print_medians(cases: Sequence[Case], seeds: int, *arguments: object) -> None:
    """A case is called with the arguments, and then the seed."""
    with ProcessPoolExecutor(initializer=gc.set_threshold, initargs=(1_000_000,)) as pool:
        jobs = [[pool.submit(_timed, c, *arguments, seed) for seed in range(seeds)] for c in cases]
        for runs in jobs:
            found = defaultdict(list)
            for name, value in (figure for run in runs for figure in run.result().items()):
                found[name].append(value)
            for name, values in found.items():
                each = ", ".join(f"{value:.2f}" for value in values)
                typer.echo(f"{name:<64}{median(values):9.2f}   ({each})")


def _timed(case: Case, *arguments: object) -> dict[str, float]:
    started_s = time.process_time()
    return case(*arguments) | {f"({case.__name__}: CPU seconds)": time.process_time() - started_s}
