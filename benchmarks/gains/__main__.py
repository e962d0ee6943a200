"""Runs every case on each seed, and prints the medians. All figures are simulated."""

import gc
import os
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Annotated

import typer


def _timed(case: Callable[..., dict[str, float]], *arguments: object) -> dict[str, float]:
    started_s = time.process_time()
    return case(*arguments) | {f"({case.__name__}: CPU seconds)": time.process_time() - started_s}


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help="Only these cases, or real_traffic.")
    ] = None,
    seeds: int = 3,
    episodes: Annotated[int, typer.Option(help="How many to log.")] = 50_000,
) -> None:
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    from benchmarks.gains.cases import CASES, Size
    from benchmarks.gains.traffic import real_traffic

    cases = {case.__name__: case for case in (*CASES, real_traffic)}
    if unknown := set(names or ()) - cases.keys():
        raise typer.BadParameter(f"no case {min(unknown)}: use {', '.join(cases)}")
    found = defaultdict(list)
    with ProcessPoolExecutor(initializer=gc.set_threshold, initargs=(1_000_000,)) as pool:
        chosen = [
            (cases[name], seed) for name in names or list(cases)[:-1] for seed in range(seeds)
        ]
        for job in [
            pool.submit(_timed, case, Size(logged=episodes), seed) for case, seed in chosen
        ]:
            for name, value in job.result().items():
                found[name].append(value)
    for name, values in found.items():
        typer.echo(f"{name:<58}{median(values):8.2f}   ({', '.join(f'{v:.2f}' for v in values)})")


if __name__ == "__main__":
    typer.run(main)
