"""What the table costs: a rebuild from the changelog, and long trajectories at their worst."""

import re
import tempfile
import time
from datetime import datetime
from pathlib import Path

import orjson

from benchmarks.cost import Bench, Figures
from benchmarks.workloads import T0, Workload
from streams.core.engine import Engine
from streams.core.repartition.inputs import Inputs
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.core.result import Result
from streams.models.files import read_model
from streams.serde.events import parse
from streams.serving import resolve
from streams.settings import load
from streams.worker.rocksdb import RocksDBStore


def rebuild(bench: Bench, workload: Workload) -> Figures:
    """Seconds from the assignment of the partitions until the table is whole."""
    model = bench.model()
    with bench.rig(idle_s=0) as rig:
        events = rig.load(workload.rows(model))
        worker = rig.worker("first", model)

        def applied() -> bool:
            partitions = rig.status(worker).get("partitions", [])
            return sum(partition["totals"].get("in", 0) for partition in partitions) == events

        rig.until(applied)
        worker.process.terminate()
        worker.process.wait()
        # Stock Faust would wait for ever at a changelog that ends in a transaction's marker.
        producer = rig.producer()
        for partition in range(rig.settings.partitions):
            producer.produce(rig.settings.topic("changelog"), b"x", b"x", partition)
        producer.flush()

        wiped = rig.worker("wiped", model)
        rig.until(lambda: wiped.log.read_text().count("recovered") == rig.settings.partitions)
        log = wiped.log.read_text()
        wiped.kill()
        stock = rig.start("benchmarks.peers.faust_recovery", rig.folder / "stock")
        stock_s = rig.until(lambda: stock.said("recovered"))[1] - (stock.said("assigned") or [])[1]
        return {
            "records": sum(1 for _ in rig.read("changelog")),
            "ours_s": _logged_at(log, "recovered") - _logged_at(log, "assigned"),
            "stock_s": stock_s,
        }


def _logged_at(log: str, word: str) -> float:
    stamp = re.findall(rf"^(\S+ \S+) .*: {word}", log, re.MULTILINE)[-1]
    return datetime.fromisoformat(stamp).timestamp()


def one_event_a_batch(bench: Bench, steps: int) -> Figures:
    """The core on RocksDB, in process, when no two events of a key ever share a batch."""
    settings, keys, rounds = load(recipe="funnel"), 500, 400
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        table = RocksDBStore(Path(folder))
        serving = resolve(settings, read_model(bench.model()), fixed=True, offline=True)
        engine = Engine(serving, Inputs(settings), table)
        spent_s = written = 0.0
        for number in range(rounds + 1):
            events = []
            for key in range(keys if number < rounds else 0):
                user = {"user_id": f"{number // steps}-{key}", "category_id": "c"}
                raw = orjson.dumps({"id": f"{number:016x}", "ts": T0 + number * 20_000} | user)
                events.append(parse("impression", raw, END_OF_TIME))
            started = time.process_time()
            while events or engine.unfinished or (number == rounds and engine.watermark < 0):
                result = Result()
                engine.process(events, NO_WATERMARK if events else END_OF_TIME, result)
                table.write(result.changes)
                written += sum(len(row or b"") for row in result.changes.values())
                events = []
            spent_s += time.process_time() - started
        table.close()
    return {"cpu_us": spent_s / (keys * rounds) * 1e6, "row_bytes": written / (keys * rounds)}
