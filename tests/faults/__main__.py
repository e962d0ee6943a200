"""The long fault run: `make faults`."""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from math import inf
from pathlib import Path

from tests.faults.harness import FAULTS, run
from tests.faults.nodes import Nodes

_TIMES = dict.fromkeys(FAULTS, 3) | {"kill_cluster": 1, "freeze": 2, "block_folder": 2}
_TIMES |= dict.fromkeys(("kill", "kill_and_wipe", "terminate", "stall_producer"), 5)
_TIMES["add_partitions"] = 4
MIX = list(Counter(_TIMES).elements())
"""Fifty faults, with fewer of the slow kinds."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=MIX)
parser.add_argument("--minutes", type=float, default=inf, help="inject no more after this long")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument(
    "--keep", type=Path, help="a new folder in which to keep the logs and Kafka's data"
)
options = parser.parse_args()


def tell(line):
    print(time.strftime("%H:%M:%S"), line, flush=True)


faults = [options.kinds[number % len(options.kinds)] for number in range(options.faults)]
random.Random(options.seed).shuffle(faults)
with tempfile.TemporaryDirectory(prefix="disa-faults-") as scratch:
    folder = options.keep or Path(scratch)
    folder.mkdir(exist_ok=True)
    with Nodes(folder / "kafka") as kafka:
        result = run(kafka, folder, faults, options.seed, tell=tell, minutes=options.minutes)
print(json.dumps(result, indent=2))
sys.exit(bool(result["wrong"]))
