"""The learned environment of a study: fitted once, and kept in the study's folder."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from disa.steps import Steps, Trajectories
from disa.study.compare.store import StudyError, claim
from disa.study.envs.learned import Learned
from disa.study.envs.simulator import Simulator
from disa.study.envs.simulator_fit import fit_simulator


def learned_environment(
    log: Trajectories, folder: Path, epochs: int, price: float, bid: float
) -> tuple[Learned, dict[str, Any]]:
    """The environment, and the simulator's held-out report."""
    settings = {"log": _digest(log), "price": price, "bid": bid}
    weights, judged = folder / "simulator.npz", folder / "simulator.json"
    if not (weights.exists() and judged.exists()):
        started_s = time.process_time()
        try:
            simulator, report = fit_simulator(log, epochs, seed=0)
        except ValueError as error:
            raise StudyError(str(error)) from None
        claim(folder, "learned.json", settings)
        simulator.save(weights)
        report["cpu_s"] = time.process_time() - started_s
        judged.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    claim(folder, "learned.json", settings)
    try:
        return Learned(log, Simulator.load(weights), price, bid), json.loads(judged.read_bytes())
    except (ValueError, KeyError, EOFError, BadZipFile):
        raise StudyError(f"the simulator is damaged: delete {weights} to fit it again") from None


def _digest(log: Trajectories) -> str:
    digest = hashlib.blake2b(log.id_hash.tobytes(), digest_size=8)
    for name in Steps.__dataclass_fields__:
        if name != "plan" and isinstance(column := getattr(log, name), np.ndarray):
            digest.update(column.tobytes())
    return digest.hexdigest()
