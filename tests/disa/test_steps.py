"""Reading trajectory records into columns."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from disa.steps import Trajectories, summarise_ads

STEP = {
    "id": "s1", "ts": 5, "scenario": "feed", "shown": False, "clicks": 2, "purchases": 1,
    "bid": 0.5, "price": 9, "delta": 10, "cost": 1, "revenue": 9, "reward": 43.8,
    "belief": None, "model": None, "propensity": 0.25, "next_delta": 0.1,
    "next_propensity": None, "action_id": "a1",
}  # fmt: skip


def test_fields_and_their_defaults():
    record = {"v": 1, "id": "t", "arm": "holdout", "end": "cap", "steps": [STEP, {"ts": 6}]}
    data = Trajectories.from_records([record])
    wanted = {
        "lengths": [2], "capped": [True], "arm": ["holdout"], "ts_ms": [5, 6],
        "shown": [False, True], "clicks": [2, 0], "purchases": [1, 0], "bid": [0.5, 0],
        "price": [9, 0], "delta": [10, 1], "cost": [1, 0], "revenue": [9, 0],
        "reward": [43.8, 0], "propensity": [0.25, np.nan], "next_delta": [0.1, np.nan],
        "next_propensity": [np.nan, np.nan], "reported": [True, False],
    }  # fmt: skip
    for name, values in wanted.items():
        assert_array_equal(getattr(data, name), values, name)
    assert [data.scenario_names[code] for code in data.scenario] == ["feed", "default"]
    assert data.ads is None


def test_the_hash_of_an_id_never_changes():
    data = Trajectories.from_records([{"id": "t1", "steps": [STEP]}])
    assert data.id_hash.tolist() == [14693311283092508457]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ([], "object"),
        ({"steps": [STEP]}, "id"),
        ({"id": "t", "steps": []}, "steps"),
        ({"id": "t", "steps": [{}]}, "ts"),
        ({"id": "t", "steps": [STEP], "end": "bored"}, "end"),
        ({"id": "t", "steps": [STEP], "v": 2}, r"\.v"),
        ({"id": "t", "steps": [STEP | {"price": "abc"}]}, "price"),
        ({"id": "t", "steps": [STEP | {"bid": -1}]}, "bid"),
        ({"id": "t", "steps": [STEP | {"reward": float("nan")}]}, "reward"),
        ({"id": "t", "steps": [STEP | {"cost": float("inf")}]}, "cost"),
        ({"id": "t", "steps": [STEP | {"ts": 10**30}]}, "ts"),
        ({"id": "t", "steps": [STEP | {"ads": [1.0]}]}, "ads"),
    ],
)
def test_a_bad_record_is_named_with_its_cause(record, cause):
    with pytest.raises(ValueError, match=f"trajectory 2: .*{cause}"):
        Trajectories.from_records([{"id": "good", "steps": [STEP]}, record])


def test_a_long_stream_keeps_its_order_and_late_ads():
    records = [{"id": n, "steps": [{"ts": n}] * 100} for n in range(450)]
    records.append({"id": "last", "steps": [{"ts": 450, "ads": [1.0] * 15 + [None]}]})
    data = Trajectories.from_records(iter(records))
    assert_array_equal(data.ts_ms, np.repeat(np.arange(451), data.lengths))
    assert np.isnan(data.ads[:-1]).all()
    assert_array_equal(data.ads[-1], [1.0] * 15 + [np.nan])


def test_concat_and_take_keep_each_steps_scenario(from_steps):
    first = from_steps([{"scenario": "a"}, {"scenario": "b"}], [{"scenario": "c"}])
    second = from_steps([{"scenario": "c", "ads": [2.0] * 16}, {"scenario": "a"}])
    data = Trajectories.concat([first, Trajectories.concat([]), second]).take([2, 0])
    assert len(data) == 2
    assert [data.scenario_names[code] for code in data.scenario] == ["c", "a", "a", "b"]
    assert_array_equal(data.ads[:, 0], [2, np.nan, np.nan, np.nan])
    assert Trajectories.concat([first.take([False, True])]).scenario_names == ("c",)
    assert len(first.take([])) == 0


def test_ads_are_summarised_over_the_values_present():
    summary = summarise_ads([(10, 1, 0.5, None), (30, 1, None, None)])
    assert summary == pytest.approx([20, 10, 30, 10, 1, 1, 1, 0, 0.5, 0.5, 0.5, 0, *[None] * 4])
    assert np.isfinite(summarise_ads([(1.7e308, 0, 0, 0), (1e308, 1e308, 1, 1)])).all()
