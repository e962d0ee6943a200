import base64
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streams import Driver
from streams.messages.inputs import KINDS, Refusal
from streams.serde.events import parse
from tests.support.logs import T0, event, impression

NOW = T0 + 1_000_000
GOOD = impression("i", 0)


def raw(**changes):
    return json.dumps(GOOD | changes).encode()


@pytest.mark.parametrize(
    "ts",
    [T0, T0 // 1000, T0 / 1000, float(T0), "2023-11-14T22:13:20Z", "2023-11-15T06:13:20.000+08:00"],
)
def test_times(ts):
    assert parse("impression", raw(ts=ts), NOW).ts == T0


@pytest.mark.parametrize("number", [2053013555631882655, 2**64 + 1, -7])
def test_an_integer_id_keeps_every_digit(number):
    parsed = parse("impression", raw(category_id=number, user_id=number), NOW)
    assert (parsed.user_id, parsed.category_id) == (str(number), str(number))


def test_null_is_absent_and_unknown_fields_are_ignored():
    parsed = parse("impression", raw(scenario=None, bid=None, extra={"a": [1]}), NOW)
    assert (parsed.scenario, parsed.ads[0].bid) == ("default", None)


@pytest.mark.parametrize(
    ("record", "reason", "cause"),
    [
        (raw(impression_cost="abc"), "malformed", "impression_cost"),
        (raw(impression_cost=-1), "malformed", "impression_cost"),
        (raw(impression_cost=True), "malformed", "impression_cost"),
        (raw(impression_cost=7.5).replace(b"7.5", b"1e999"), "malformed", "impression_cost"),
        (raw(impression_cost=float("nan")), "malformed", "impression_cost"),
        (raw(user_id=None), "malformed", "user_id"),
        (raw(user_id=""), "malformed", "user_id"),
        (raw(id=1.5), "malformed", "id"),
        (raw(ts="2023-11-14 22:13:20"), "malformed", "zone"),
        (raw(ts="yesterday"), "malformed", "ts"),
        (raw(ts=-1), "malformed", "ts"),
        (b'{"id": "i"}', "malformed", "missing"),
        (None, "malformed", "null"),
        (b"", "malformed", "truncated"),
        (raw(user_id="x").replace(b'"x"', b'"\xff"'), "malformed", "UTF-8"),
        (b"[1, 2]", "malformed", "array"),
        (raw()[:-1] + b', "x": ' + b"[" * 100_000, "malformed", "nested"),
        (raw(ts=NOW + 300_001), "future", "ts"),
        (raw(ts=10**30), "future", "ts"),
        (raw(note="x" * 256 * 1024), "too_large", "256 KiB"),
        (raw(scenario="é" * 129), "too_large", "scenario"),
        (raw(action_id="x" * 257), "too_large", "action_id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_stops_nothing(make_driver, record, reason, cause):
    with pytest.raises(Refusal, match=cause) as refusal:
        parse("impression", record, NOW)
    assert refusal.value.reason == reason
    if reason != "future":
        driver = make_driver()
        driver.send("impression", [record, GOOD])
        (letter,) = driver.read("dead-letters")
        assert letter["source"] == {"topic": "ads.impressions", "partition": 0, "offset": 0}
        assert base64.b64decode(letter["bytes"] or "") == (record or b"")[: 256 * 1024]
        assert len(driver.read("actions")) == 1


def test_the_limits_themselves_are_inside():
    request = event("request", "x" * 256, 0, candidates=[{"category_id": 1}] * 1_000)
    assert parse("request", json.dumps(request | {"ts": NOW + 300_000}).encode(), NOW).ads
    request["candidates"].append({"category_id": 1})
    with pytest.raises(Refusal, match="too_large: candidates"):
        parse("request", json.dumps(request).encode(), NOW)


@pytest.mark.parametrize(
    "record",
    [
        b"x" * 50_000_000,
        b'{"a":' * 50_000,
        b'{"candidates":[' + b'{"category_id":1},' * 14_000,
        b'{"id":' + b"9" * 200_000 + b"}",
    ],
    ids=["huge", "deep", "wide", "long number"],
)
def test_hostile_input_is_refused_in_little_memory(record):
    tracemalloc.start()
    try:
        with pytest.raises(Refusal):
            parse("request", record, NOW)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
values = st.recursive(scalars, lambda v: st.lists(v, max_size=2), max_leaves=3) | st.sampled_from(
    ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "\ud800", 1e308, 10**400]
)
FIELDS = [*GOOD, "candidates", "scenario", "delta", "action_id", "impression_id", "cost", "pctr"]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from(FIELDS), values, max_size=2), st.binary(max_size=2), st.data()
)
def test_fuzzed_records_are_counted_and_never_crash(changes, noise, data):
    record = json.dumps(GOOD | {"candidates": [GOOD | changes]} | changes).encode()
    at = data.draw(st.integers(0, len(record)))
    driver = Driver()
    for kind in KINDS[1:]:
        driver.send(kind, [record, record[:at] + noise + record[at + len(noise) :]])
    try:
        assert parse("request", record, NOW).ts >= 0
    except Refusal as refusal:
        assert refusal.detail  # noqa: PT017
    driver.advance(2**62)
    counts = driver.counts
    assert counts["accepted"] + counts["duplicate"] + len(driver.read("dead-letters")) == 8
    assert all(reward["reward"] is not None for reward in driver.read("rewards"))
