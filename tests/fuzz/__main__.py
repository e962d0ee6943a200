"""Fuzzes the decoders that we wrote: `make fuzz`. A case is run again with --case."""

import argparse
import logging
import random
import signal
import sys
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

from tests.fuzz.targets import TARGETS

_LONGEST_CPU_S = 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
parser.add_argument("--seconds", type=float, default=60, help="for each target")
parser.add_argument("--case", type=int, help="run only this one, and show its traceback")
options = parser.parse_args()


class Hang(BaseException):
    """No handler in the product takes it for an error of its own."""


def hung(*_):
    raise Hang(f"over {_LONGEST_CPU_S} s of CPU")


def run_case(name, case):
    signal.setitimer(signal.ITIMER_VIRTUAL, _LONGEST_CPU_S)
    TARGETS[name](random.Random(case))


def fuzz(name):
    """Prints the first case that fails in each place, and returns how many places there are."""
    failures, deadline = Counter(), time.monotonic() + options.seconds
    for case in count():
        try:
            try:
                run_case(name, case)
            except Hang:  # a real one repeats, and a pause of the machine does not
                run_case(name, case)
        except (Exception, Hang) as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [f for f in frames if "site-packages" not in f.filename and f.name != "hung"][
                -1
            ]
            place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            if not failures[place]:
                print(f"  {name}, case {case}: {place}: {str(error)[:100]!r}", flush=True)
            failures[place] += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if time.monotonic() > deadline:
            break
    print(f"{name}: {failures.total():,} of {case + 1:,} cases failed", flush=True)
    return len(failures)


logging.disable()
signal.signal(signal.SIGVTALRM, hung)
if options.case is None:
    sys.exit(bool(sum(map(fuzz, options.targets))))
for target in options.targets:
    TARGETS[target](random.Random(options.case))
