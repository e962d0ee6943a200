"""Runs the cells that a store lacks, in this process or in several."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from typing import Any

from disa.study.compare.methods import run_cell
from disa.study.compare.plan import Cell, Study
from disa.study.compare.store import ResultStore, StudyError

_Mapper = Callable[[list[Cell], list[float | None]], Iterable[dict[str, Any]]]
_worker_study: list[Study] = []


def missing(study: Study, store: ResultStore) -> int:
    return sum(cell not in store.results for stage in study.stages() for cell in stage)


def run(study: Study, store: ResultStore, jobs: int = 1) -> Iterator[Cell]:
    """Yields each cell once it is stored. Results do not depend on `jobs` or on restarts."""
    with _mapper(study, jobs) as run_all:
        for stage in study.stages():
            cells = [cell for cell in stage if cell not in store.results]
            knobs = [tuned_knob(study, store, cell) for cell in cells]
            for cell, result in zip(cells, run_all(cells, knobs), strict=True):
                store.add(cell, result)
                yield cell


def tuned_knob(study: Study, store: ResultStore, cell: Cell) -> float | None:
    """The candidate that earned most on the tuning seed, whose log and test are its own."""
    trials = study.trials(cell)
    if cell.knob is not None or not trials:
        return cell.knob
    return max(trials, key=lambda trial: store.results[trial]["reward"]).knob


@contextmanager
def _mapper(study: Study, jobs: int) -> Iterator[_Mapper]:
    if jobs == 1:
        yield partial(map, partial(run_cell, study))
        return
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _adopt, (study,))
    try:
        yield partial(pool.map, _run_adopted)
    except BrokenProcessPool:
        raise StudyError("a process of the study died; run it again to go on") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _adopt(study: Study) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the pool
    threading.Thread(target=_follow_parent, daemon=True).start()
    _worker_study.append(study)


def _follow_parent() -> None:
    """A pool's processes would wait for ever after their parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_adopted(cell: Cell, knob: float | None) -> dict[str, Any]:
    return run_cell(_worker_study[0], cell, knob)
