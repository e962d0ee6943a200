"""Bad input gets an error that names the cause, and nothing is lost."""

import gzip
import os
import sys
from pathlib import Path

import pytest

from streams.errors import DisaError
from streams.settings import Settings
from streams.trajectories.folder import Folder, claim
from streams.trajectories.sources import read_trajectories, trajectory_records

GOOD = {"id": "t", "steps": [{"ts": 0}, {"ts": 1}]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["notes.txt", "_manifest.json", "date=2023-11-14/a.parquet"])
def test_a_folder_of_someone_elses_is_left_alone(name, write_log, disa, out):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text('{"mine": true}')
    with pytest.raises(DisaError, match=r"holds other files|manifest of an export"):
        disa("export", write_log([GOOD]), "--out", out)
    assert contents(out) == {out / name: b'{"mine": true}'}


def test_an_export_is_never_replaced(write_log, disa, out):
    source = write_log([GOOD])
    disa("export", source, "--out", out)
    before = contents(out)
    for again in (source, out):
        with pytest.raises(DisaError, match="already holds an export"):
            disa("export", again, "--out", out)
    assert contents(out) == before


def test_one_writer_at_a_time(write_log, disa, out):
    with claim(out), pytest.raises(DisaError, match="another export is writing"):
        disa("export", write_log([GOOD]), "--out", out)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([1], "line 201 is not a JSON object"),
        ({"id": "x", "steps": []}, r"record 201 .*\$\.steps"),
        ({"id": "x", "steps": [{"ts": "noon"}]}, r"record 201 .*\.ts"),
        ({"id": "x", "steps": [{"ts": 1, "belief": "high"}]}, r"record 201 .*\.belief"),
        ({"id": "x", "user_id": [], "steps": [{"ts": 1}]}, r"record 201 .*\.user_id"),
        (GOOD | {"v": 2}, r"record 201 .*\$\.v"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_left(bad, cause, write_log, disa, out):
    with pytest.raises(DisaError, match=cause):
        disa("export", write_log([*[GOOD] * 200, bad, GOOD]), "--out", out, "--since", "0")
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--since", "yesterday"], "--since 'yesterday' is not a time"),
        (["--since", "2024-01-01", "--until", "2023-01-01"], "must be before"),
        (["--arm", "holdout"], r"no trajectories that pass the filters \(1 do not\)"),
        (["--follow"], "give kafka as the source"),
        (["--follow", "--format", "minari"], "parquet or jsonl"),
        (["--follow", "--every", "nan"], "--every"),
        (["--every", "5"], "goes with --follow"),
        (["--format", "d3rlpy"], "give --model"),
        (["--model", "nowhere.json"], "cannot use the model"),
    ],
)
def test_bad_options(options, cause, write_log, disa, out):
    with pytest.raises(DisaError, match=cause):
        disa("export", write_log([GOOD]), "--out", out, *options)
    assert not out.exists()


def test_bad_sources(disa, out, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "one.parquet").touch()
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"\n" * 99)[:-9])
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {
        "missing": "no such file",
        "empty": "no trajectories at all",
        "one.parquet": "the folder of its export",
        "cut.gz": "cannot read",
        "pipe": "pipe or device",
    }.items():
        with pytest.raises(DisaError, match=cause):
            disa("export", tmp_path / name, "--out", out)
    assert not out.exists()


def test_gzip_with_a_byte_order_mark_and_blank_lines(tmp_path):
    text = b'\xef\xbb\xbf{"id": 1, "steps": [{"ts": 5}]}\r\n\r\n'
    (tmp_path / "log.gz").write_bytes(gzip.compress(text))
    assert read_trajectories(str(tmp_path / "log.gz"), Settings()).ts_ms.tolist() == [5]


@pytest.mark.parametrize(("format", "module"), [("d3rlpy", "h5py"), ("minari", "minari")])
def test_a_missing_extra_is_named(format, module, make_run, disa, out, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DisaError, match=rf"pip install '\.\[{format}\]'"):
        disa("export", make_run().path, "--out", out, "--format", format)


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_a_damaged_or_newer_export_is_refused(format, write_log, disa, out):
    disa("export", write_log([GOOD]), "--out", out, "--format", format)
    (part,) = out.glob("*/part-*")
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(DisaError, match=f"{part.name} is damaged"):
        read_trajectories(str(out), Settings())
    (out / "_manifest.json").write_text('{"v": 9}')
    with pytest.raises(DisaError, match="v=9, newer"):
        read_trajectories(str(out), Settings())


class Crash(BaseException):
    pass


@pytest.mark.parametrize("renames", range(5))
def test_a_crash_at_any_rename_leaves_all_or_nothing(renames, make_run, disa, out, monkeypatch):
    """The renames are the manifest's, the model's, and one for each of three dates."""
    run, allowed, replace = make_run(), iter(range(renames)), Path.replace

    def replace_or_die(path, target):
        if next(allowed, None) is None:
            patch.setattr(Folder, "settle", lambda _: None)  # the dead do not tidy up
            raise Crash
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_die)
        with pytest.raises(Crash):
            disa("export", run.path, "--out", out)
    if renames == 0:
        assert not list(out.rglob("*.parquet"))
        disa("export", run.path, "--out", out)
    assert list(trajectory_records(str(out), Settings())) == run.records
    with claim(out):
        assert len(list(out.glob("date=*/*.parquet"))) == 3
    assert sorted(path.name for path in out.glob("_*")) == ["_manifest.json", "_model.json"]
