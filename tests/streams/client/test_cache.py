import json
import subprocess
import sys

import pytest

from streams.client import ActionCache, Choice

T = 1_700_000_000_000
ACTION = {
    "v": 1,
    "id": "a1",
    "ts": T,
    "expires_at": T + 10_800_000,
    "gap_edges_ms": [60_000, 900_000],
    "plan": {"home": [10.0, 2.0, 1.0], "*": [0.1, 0.5, 3.0]},
    "ramp_bucket": 4_000,
}


def put(cache, category="7", **changes):
    cache.put_action(json.dumps(["u", category]).encode(), json.dumps(ACTION | changes).encode())


def control(cache, setting, value):
    message = {"v": 1, "setting": setting, "value": value}
    cache.put_control(setting.encode(), json.dumps(message).encode())


@pytest.fixture
def cache():
    cache = ActionCache()
    put(cache)
    return cache


@pytest.mark.parametrize(
    ("scenario", "gap_ms", "delta"),
    [
        ("home", -5, 10),
        ("home", 59_999, 10),
        ("home", 60_000, 2),
        ("home", 900_000, 1),
        ("feed", 0, 0.1),
        ("feed", 10_800_000, 3),
    ],
)
def test_the_cell_is_chosen_by_scenario_and_gap(cache, scenario, gap_ms, delta):
    assert cache.lookup("u", 7, scenario, T + gap_ms) == Choice(delta, "a1")


def test_missing_or_expired_is_one(cache):
    assert cache.lookup("u", "8", "home", T) == (1, None)
    assert cache.lookup("u", "7", "home", T + 10_800_001) == (1, None)


@pytest.mark.parametrize(
    "changes",
    [
        {"v": 2},
        {"plan": {"*": [10.0]}},
        {"plan": {"*": [-1, 1, 1]}},
        {"plan": {"*": [float("nan"), 1, 1]}},
        {"plan": None},
        {"gap_edges_ms": [900_000, 60_000]},
        {"expires_at": "never"},
        {"ramp_bucket": -1},
    ],
)
def test_an_invalid_action_ends_the_older_one(cache, changes):
    put(cache, **changes)
    assert cache.lookup("u", "7", "home", T) == (1, None)
    assert cache.invalid == 1


def test_bytes_that_are_no_action_are_counted(cache):
    for key, value in [(None, b"{}"), (b"\xff", b"x"), (b'["a","b"]', b"[" * 100_000)]:
        cache.put_action(key, value)
    assert (cache.invalid, len(cache)) == (3, 1)


def test_mode_and_ramp_act_on_cached_actions(cache):
    served = []
    for change in [("mode", "shadow"), ("mode", "live"), ("ramp", 40), ("ramp", 40.01)]:
        control(cache, *change)
        served.append(cache.lookup("u", "7", "home", T).delta)
    assert served == [1, 10, 1, 10]
    control(cache, "mode", "off")
    control(cache, "mode", "nonsense")
    assert cache.lookup("u", "7", "home", T).delta == 1


def test_the_configured_mode_holds_until_an_order_comes():
    cache = ActionCache(mode="shadow")
    put(cache)
    assert cache.lookup("u", "7", "home", T).delta == 1
    control(cache, "mode", "live")
    assert cache.lookup("u", "7", "home", T).delta == 10


def test_expired_entries_are_freed(cache):
    put(cache, "8", expires_at=T + 5)
    put(cache, "7", expires_at=T + 50)
    cache.expire(T + 6)
    assert len(cache) == 1
    assert cache.lookup("u", "7", "home", T).action_id == "a1"


def test_expiry_frees_nearly_all_of_a_large_cache_and_no_live_key():
    cache = ActionCache()
    for number in range(6_000):
        put(cache, str(number), id=f"é{number}", expires_at=T + number)
    for now in range(0, 4_000, 50):
        cache.expire(T + now)
        assert 6_000 - now <= len(cache) <= (6_000 - now) * 1.1
    assert all(cache.lookup("u", n, "home", T + n) == (10, f"é{n}") for n in range(3_950, 6_000))


def test_ids_that_run_together_are_different_keys(cache):
    put(cache, "77", id="a2")
    assert cache.lookup("u7", "7", "home", T) == (1, None)
    assert cache.lookup("u", "77", "home", T) == (10, "a2")


def test_rank_orders_by_score_and_fills_in_the_report(cache):
    candidates = [
        {"category_id": "8", "item_id": "x", "bid": 5, "pctr": 0.1},
        {"category_id": 7, "item_id": "y", "bid": 1, "pctr": 0.1},
    ]
    ranked = cache.rank("u", candidates, "home", T)
    assert [(ad["item_id"], ad["delta"], ad["action_id"]) for ad in ranked] == [
        ("y", 10, "a1"),
        ("x", 1, None),
    ]
    assert "delta" not in candidates[0]


def test_it_imports_neither_faust_nor_torch():
    code = "import sys, streams.client; print({'faust', 'torch', 'numpy'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "set()"
