"""Large files are read, or refused, in little memory."""

import gzip
import json
import resource
import subprocess
import sys

import cramjam
import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streams import Driver
from streams.logs import LogFormat
from streams.logs.mapped import open_mapped
from streams.settings import load
from tests.support.logs import T0, impression
from tests.support.shop import write_config

_MEASURED = """import resource, subprocess, sys
run = subprocess.run(sys.argv[1:], check=False)
print(run.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"""


def disa(*arguments):
    """Its status, its peak memory in MiB, and what it said. It gets a minute of CPU."""
    command = [
        sys.executable,
        "-c",
        _MEASURED,
        sys.executable,
        "-m",
        "streams",
        *map(str, arguments),
    ]
    run = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (60, 60)),
    )
    return *map(int, run.stdout.splitlines()[-1].split()), run.stdout + run.stderr


def mapped(path, **fields):
    settings = load(source=[{"files": "*", "kind": "purchase", "fields": fields}])
    with open_mapped(settings, str(path), LogFormat(), T0) as file:
        return [p.refusal or json.loads(p.event) for record in file.records for p in record.parts]


@pytest.mark.slow
def test_a_gzipped_line_of_gigabytes_is_refused(tmp_path):
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(b"x" * 16_000_000) * 100)
    status, peak, said = disa("export", tmp_path / "t.jsonl.gz", "--out", tmp_path / "out")
    assert (status, "line 1 is over 32 MiB" in said, "Traceback" in said) == (1, True, False)
    assert peak < 500


@pytest.mark.slow
@pytest.mark.parametrize("has_mapping", [False, True])
def test_an_unused_column_of_a_megabyte_a_row_is_not_read(tmp_path, has_mapping):
    rows = pa.Table.from_pylist([impression(n, n, f"u{n}") for n in range(1_500)])
    blob = pa.DictionaryArray.from_arrays(np.zeros(1_500, np.int32), ["x" * 1_000_000])
    pq.write_table(rows.append_column("page", blob), tmp_path / "log.parquet", store_schema=False)
    config = write_config(tmp_path / "c.toml", [{"files": "*", "kind": "impression"}] * has_mapping)
    options = "--out", tmp_path / "out", "--no-learn", "--config", config
    status, peak, said = disa("replay", tmp_path / "log.parquet", *options)
    assert status == 0, said
    assert json.loads((tmp_path / "out/summary.json").read_text())["accepted"] == 1_500
    assert peak < 500


def test_an_unread_part_of_a_struct_spoils_no_row(tmp_path):
    never = pa.array([2**31 - 1], pa.int32()).cast(pa.date32())
    line = pa.StructArray.from_arrays([pa.array([5.0]), never], ["paid", "expires"])
    lines = pa.ListArray.from_arrays([0, 1], line)
    pq.write_table(
        pa.table({"id": ["o"], "ts": [T0], "lines": lines, "until": never}), tmp_path / "log"
    )
    assert mapped(tmp_path / "log", price="lines[0].paid") == [{"id": "o", "ts": T0, "price": 5}]


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "snappy", "zstandard"])
def test_an_avro_file_in_every_codec(tmp_path, codec, monkeypatch):
    def zstandard(encoder, block, _level):
        encoder.write_bytes(bytes(cramjam.zstd.compress(block)))

    from fastavro import _write_py as writing

    monkeypatch.setitem(writing.BLOCK_WRITERS, "zstandard", zstandard)
    fields = [{"name": "id", "type": "string"}, {"name": "ts", "type": "long"}]
    records = [{"id": str(n), "ts": T0} for n in range(3)]
    with (tmp_path / "log").open("wb") as file:
        schema = fastavro.parse_schema({"type": "record", "name": "O", "fields": fields})
        writing.writer(file, schema, records, codec, sync_interval=10)
    assert mapped(tmp_path / "log") == records


def test_framed_json_on_a_flat_topic():
    driver = Driver()
    driver.send("impression", [b"\0\0\0\0\7" + json.dumps(impression("i", 0)).encode()])
    assert driver.counts["accepted"] == 1
