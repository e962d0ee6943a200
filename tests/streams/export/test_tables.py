import shutil
from dataclasses import replace
from datetime import UTC, datetime

import duckdb
import numpy as np
import orjson
import pytest

from disa.steps import Trajectories
from disa.transitions import UNKNOWN_ACTION, build_transitions
from streams.settings import Settings
from streams.trajectories.manifest import read_manifest
from streams.trajectories.sources import trajectory_records
from tests.support.paths import FIXTURES

DELTAS = (0.1, 1.0, 10.0)
FIXTURE = FIXTURES / "export-v1"
OUTCOMES = ["action", "action_delta", "reward", "terminal", "truncated"]


def records_in(folder):
    return list(trajectory_records(str(folder), Settings()))


def assert_learners_rows(table, model, data):
    wanted = build_transitions(model, data, DELTAS)
    wanted = wanted.take(wanted.action != UNKNOWN_ACTION)
    rows = table.filter(table["action"].is_valid())
    assert len(rows) == len(wanted) > 0
    for name in ("action", "reward", "terminal", "truncated", "context", "next_context"):
        np.testing.assert_array_equal(rows[name].to_pylist(), getattr(wanted, name), name)
    for name in ("belief", "next_belief"):
        np.testing.assert_allclose(rows[name].to_pylist(), getattr(wanted, name), atol=1e-12)
    np.testing.assert_array_equal(rows["action_delta"], np.take(DELTAS, wanted.action))
    for name in ("cost", "revenue"):
        paid = np.append(getattr(data, name), 0)[wanted.paid_step]
        np.testing.assert_array_equal(rows[f"action_{name}"], paid)


@pytest.mark.usefixtures("small_batches")
def test_rows_with_an_action_are_the_learners_transitions(run, disa, out, read_rows):
    disa("export", run.path, "--out", out)
    table = read_rows(out)
    assert_learners_rows(table, run.model, run.data)
    assert len(table) == len(run.data.ts_ms)
    assert table["belief"].null_count == 0
    owner = table["trajectory"].to_numpy()
    for flag, wanted in (("terminal", ~run.data.capped), ("truncated", run.data.capped)):
        np.testing.assert_array_equal(np.bincount(owner, table[flag].to_numpy()), wanted)


@pytest.mark.usefixtures("small_batches")
def test_closing_rows_depend_on_the_whole_source(make_run, write_log, disa, out, read_rows):
    run = make_run("unreported")
    last = run.records[-1]
    records = [*run.records[:-1], last | {"steps": [last["steps"][0] | {"action_id": "a"}]}]
    disa("export", write_log(records, run.model, "late"), "--out", out)
    assert_learners_rows(read_rows(out), run.model, Trajectories.from_records(records))
    assert read_rows(out)["action"][int(run.data.lengths[:2].sum()) - 1].is_valid


def test_an_actions_propensity_is_that_of_its_own_delta(write_log, disa, out, read_rows):
    steps = [
        {"ts": 0, "propensity": 1, "next_delta": 10, "next_propensity": 0.5},
        {"ts": 1, "delta": 10, "action_id": "a", "propensity": 0.4}
        | {"next_delta": 0.1, "next_propensity": 0.3},
    ]
    disa("export", write_log([{"id": "t", "steps": steps}]), "--out", out)
    assert read_rows(out).select(["action_delta", "action_propensity"]).to_pydict() == {
        "action_delta": [10, 0.1],
        "action_propensity": [0.4, 0.3],
    }


def test_model_recomputes_every_belief(make_run, disa, out, read_rows, tmp_path):
    run = make_run()
    estimator = replace(run.model.estimator, initial=np.full(3, 1 / 3))
    other = replace(run.model, version=7, estimator=estimator)
    (tmp_path / "other.json").write_bytes(other.dumps())
    disa("export", run.path, "--out", out, "--model", tmp_path / "other.json")
    table = read_rows(out)
    assert_learners_rows(table, other, run.data)
    assert not np.allclose(table["belief"].to_pylist(), table["logged_belief"].to_pylist())
    assert set(table["belief_model"].to_pylist()) == {7}
    models = read_manifest(out).models
    assert (models.beliefs, models.logged) == (7, (1, 1))


@pytest.mark.parametrize("kind", ["requests", "impressions"])
def test_without_a_model_only_beliefs_differ(kind, make_run, disa, out, read_rows, tmp_path):
    run = make_run(kind)
    disa("export", run.path, "--out", tmp_path / "with")
    said = disa("export", run.path / "trajectories.jsonl", "--out", out)
    table, full = read_rows(out), read_rows(tmp_path / "with")
    assert "--model" in said
    assert table.select(OUTCOMES).equals(full.select(OUTCOMES))
    if kind == "impressions":
        assert table["belief"].null_count == len(table)
        return
    assert table["next_belief"].null_count == len(run.data)
    for name in ("belief", "next_belief"):
        known = table[name].is_valid()
        np.testing.assert_allclose(*(t[name].filter(known).to_pylist() for t in (table, full)))


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_an_export_reads_back_as_the_records_it_was_made_from(format, run, disa, out):
    disa("export", run.path, "--out", out, "--format", format)
    assert records_in(out) == run.records


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_train_makes_the_same_model_from_an_export(format, make_run, disa, out, tmp_path):
    run = make_run("unreported")
    disa("export", run.path, "--out", out, "--format", format)
    disa("train", run.path, "--out", tmp_path / "a.json")
    disa("train", out, "--out", tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


def test_jsonl_holds_the_same_rows_as_parquet(make_run, disa, out, read_rows, tmp_path):
    disa("export", make_run("impressions").path, "--out", out)
    disa("export", out, "--out", tmp_path / "lines", "--format", "jsonl")
    files = (tmp_path / "lines").glob("*/*.jsonl")
    rows = [orjson.loads(line) for file in files for line in file.read_bytes().splitlines()]
    rows.sort(key=lambda row: (row["trajectory"], row["step"]))
    assert rows == read_rows(out).drop_columns("date").to_pylist()


@pytest.mark.usefixtures("small_batches")
def test_the_manifest_and_the_dates_agree_with_the_files(make_run, disa, out):
    run = make_run()
    disa("export", run.path, "--out", out)
    steps = duckdb.read_parquet(f"{out}/*/*.parquet", hive_partitioning=True)
    (found,) = steps.aggregate(
        "count(distinct trajectory_id), count(*), count(action), count(*) - count(action), "
        "sum(terminal::int), sum(truncated::int), histogram(action)"
    ).fetchall()
    counts = orjson.loads((out / "_manifest.json").read_bytes())["counts"]
    names = ("trajectories", "steps", "transitions", "other_deltas", "terminal", "truncated")
    assert found == (*(counts[name] for name in names), dict(enumerate(counts["actions"])))
    assert set(steps.select("trajectory_id, date").fetchall()) == {
        (each["id"], datetime.fromtimestamp(each["steps"][0]["ts"] / 1000, UTC).date())
        for each in run.records
    }


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        (["--since", "2023-11-15"], "bcd"),
        (["--until", "2023-11-15"], "a"),
        (["--since", "20231115", "--until", "2023-11-16T01:00+01:00"], "bc"),
        (["--since", "1700006400001"], "cd"),
        (["--until", "1700006401"], "abc"),
        (["--arm", "holdout"], "b"),
        (["--arm", "waiting", "--arm", "treatment", "--since", "2023-11-15"], "cd"),
    ],
)
def test_filters_choose_whole_trajectories(options, wanted, write_log, disa, out):
    starts = {"a": -1, "b": 0, "c": 1, "d": 86_400_000}
    arms = {"b": "holdout", "c": "waiting"}
    records = [
        {"id": name, "arm": arms.get(name), "steps": [{"ts": ts}, {"ts": ts + 5}]}
        for name, ts in ((name, 1_700_006_400_000 + at) for name, at in starts.items())
    ]
    disa("export", write_log(records), "--out", out, *options)
    assert [(r["id"], len(r["steps"])) for r in records_in(out)] == [(n, 2) for n in wanted]
    assert read_manifest(out).counts.filtered_out == 4 - len(wanted)


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_users_text_stays_text(format, write_log, disa, tmp_path):
    texts = ["<script>", "=1+1", 'a"b\n', "../../x", "\u2028é\x00", "", "007"]
    records = [
        {"id": text, "user_id": text, "category_id": 2**63 + 1}
        | {"steps": [{"id": text, "ts": 0, "scenario": text}]}
        for text in texts
    ]
    out = tmp_path / "it's [a] *.out"
    disa("export", write_log(records), "--out", out, "--format", format)
    assert [
        (r["id"], r["user_id"], r["category_id"], r["steps"][0]["scenario"])
        for r in records_in(out)
    ] == [(text, text, "9223372036854775809", text) for text in texts]
    assert sorted(each.name for each in out.iterdir()) == ["_manifest.json", "date=1970-01-01"]


def test_a_removed_date_is_reported(make_run, disa, out, caplog):
    run = make_run()
    disa("export", run.path, "--out", out)
    shutil.rmtree(min(out.glob("date=*")))
    assert 0 < len(records_in(out)) < len(run.records)
    assert f"manifest counts {len(run.records)}" in caplog.text


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_version_1_still_opens(format, disa, out, read_rows):
    wanted = records_in(FIXTURE / "trajectories.jsonl")
    assert len(wanted) == 3
    assert records_in(FIXTURE / format) == wanted
    disa("export", FIXTURE / format, "--out", out)
    then = read_rows(FIXTURE / "parquet")
    now = read_rows(out).select(then.column_names)
    assert now.schema.equals(then.schema)
    assert now.select(OUTCOMES).equals(then.select(OUTCOMES))
