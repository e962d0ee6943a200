"""Exports in the real d3rlpy and Minari."""

from dataclasses import replace

import numpy as np
import orjson
import pytest

from disa.transitions import UNKNOWN_ACTION, build_transitions
from streams.errors import DisaError
from streams.models.files import read_model
from streams.settings import Settings
from streams.trajectories.manifest import read_manifest
from streams.trajectories.sources import read_trajectories
from tests.support.paths import FIXTURES

DELTAS = (0.1, 1.0, 10.0)
FIXTURE = FIXTURES / "export-v1"


def from_d3rlpy(folder):
    """Each transition as (observation, action, reward, next observation, terminal)."""
    d3rlpy = pytest.importorskip("d3rlpy")
    with (folder / "dataset.h5").open("rb") as file:
        buffer = d3rlpy.dataset.ReplayBuffer.load(file, d3rlpy.dataset.InfiniteBuffer())
    assert buffer.dataset_info.action_space == d3rlpy.ActionSpace.DISCRETE
    picked = [buffer.transition_picker(*buffer.buffer[at]) for at in range(buffer.transition_count)]
    return [
        (t.observation, t.action[0], t.reward[0], t.next_observation, t.terminal) for t in picked
    ]


def from_minari(folder):
    dataset = pytest.importorskip("minari").MinariDataset(folder / "data")
    assert dataset.action_space.n == len(DELTAS)
    found = []
    for episode in dataset.iterate_episodes():
        seen, ends = episode.observations, episode.terminations.astype(int) + episode.truncations
        assert ends.tolist() == [0] * (len(episode) - 1) + [1]
        assert all(map(dataset.observation_space.contains, seen))
        columns = seen[:-1], episode.actions, episode.rewards, seen[1:], episode.terminations
        found += zip(*columns, strict=True)
    assert dataset.total_steps == len(found)
    return found


LOADERS = {"d3rlpy": from_d3rlpy, "minari": from_minari}


def observed(belief, context):
    return np.hstack([belief, np.log1p(context[:, :1]), context[:, 1:]])


def assert_learners_transitions(folder, format, model, data):
    wanted = build_transitions(model, data, DELTAS)
    wanted = wanted.take(wanted.action != UNKNOWN_ACTION)
    columns = map(np.array, zip(*LOADERS[format](folder), strict=True))
    seen, action, reward, following, terminal = columns
    np.testing.assert_array_equal(action, wanted.action)
    np.testing.assert_array_equal(terminal, wanted.terminal)
    np.testing.assert_allclose(reward, wanted.reward, rtol=1e-6)
    np.testing.assert_allclose(seen, observed(wanted.belief, wanted.context), atol=1e-6)
    kept = ~wanted.terminal if format == "d3rlpy" else slice(None)  # it has zeros after the end
    after = observed(wanted.next_belief, wanted.next_context)
    np.testing.assert_allclose(following[kept], after[kept], atol=1e-6)
    assert len(read_manifest(folder).observation) == seen.shape[1]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("format", LOADERS)
def test_the_library_sees_the_learners_transitions(format, run, disa, out):
    disa("export", run.path, "--out", out, "--format", format)
    assert_learners_transitions(out, format, run.model, run.data)


@pytest.mark.parametrize("format", LOADERS)
def test_version_1_still_opens(format):
    data = read_trajectories(str(FIXTURE / "trajectories.jsonl"), Settings())
    model = read_model(FIXTURE / format / "_model.json")
    assert_learners_transitions(FIXTURE / format, format, model, data)
    with pytest.raises(DisaError, match="keeps no raw facts"):
        read_trajectories(str(FIXTURE / format), Settings())


def test_minari_finds_an_export_by_its_name(make_run, disa, tmp_path, monkeypatch):
    run = make_run(episodes=40)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    disa("export", run.path, "--out", tmp_path / "disa/june-v0", "--format", "minari")
    dataset = pytest.importorskip("minari").load_dataset("disa/june-v0")
    assert len(dataset) == read_manifest(tmp_path / "disa/june-v0").counts.episodes >= 40


def test_a_log_with_no_transition_is_refused(make_run, write_log, disa, out):
    source = write_log([{"id": 1, "steps": [{"ts": 0, "delta": 3}]}], make_run().model, "odd")
    with pytest.raises(DisaError, match="no transition with a δ among"):
        disa("export", source, "--out", out, "--format", "d3rlpy")
    assert not out.exists()


@pytest.mark.parametrize("requests", [True, False])
def test_a_purchase_on_the_last_step_reaches_every_trainer(
    requests, make_run, disa, tmp_path, read_rows
):
    """From events, through a replay: one key's trajectory ends by the window, one by the cap."""
    events = []
    for user, count, buys_at in (("window", 3, 2), ("cap", 501, 499)):
        for at in range(count):
            key = {"id": f"{user}{at}", "user_id": user, "category_id": "c", "price": 20}
            events.append(key | {"type": "impression", "ts": 1_700_000_000 + at})
            if at == buys_at:
                events.append(events[-1] | {"type": "purchase", "impression_id": key["id"]})
    (tmp_path / "log.jsonl").write_bytes(b"\n".join(map(orjson.dumps, events)))
    disa("replay", tmp_path / "log.jsonl", "--out", tmp_path / "replayed", "--no-learn")
    model = replace(make_run().model, requests=requests)
    (tmp_path / "replayed/model.json").write_bytes(model.dumps())
    for format in ("parquet", *LOADERS):
        disa("export", tmp_path / "replayed", "--out", tmp_path / format, "--format", format)
    rows = read_rows(tmp_path / "parquet").to_pylist()
    names = ("user_id", "reward", "action_revenue", "terminal", "truncated")
    assert {tuple(row[name] for name in names) for row in rows if row["reward"]} == {
        ("window", 5, 20, True, False),
        ("cap", 5, 20, False, True),
    }
    for format, load in LOADERS.items():
        paid = [(reward, end) for _, _, reward, _, end in load(tmp_path / format) if reward]
        assert sorted(paid) == [(5, False), (5, True)]
