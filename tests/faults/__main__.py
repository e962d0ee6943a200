"""The long fault run: `make faults`."""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from streams.broker import LocalBroker
from tests.faults.harness import FAULTS, run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--keep", type=Path, help="a new folder in which to keep the workers' logs")
options = parser.parse_args()

faults = [FAULTS[number % len(FAULTS)] for number in range(options.faults)]
random.Random(options.seed).shuffle(faults)
with tempfile.TemporaryDirectory(prefix="disa-faults-") as scratch:
    folder = options.keep or Path(scratch)
    with LocalBroker(Path(scratch) / "kafka") as broker:
        folder.mkdir(exist_ok=True)
        result = run(
            broker, folder, faults, options.seed, tell=lambda line: print(line, flush=True)
        )
print(json.dumps(result, indent=2))
sys.exit(bool(result["wrong"]))
