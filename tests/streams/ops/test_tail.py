import json

import pytest

from streams import Driver
from streams.errors import DisaError
from streams.messages.outputs import OUTPUTS
from streams.ops.records.entries import Filter, TailEntry, TailTotals, line
from streams.ops.records.since import since_ms
from tests.streams.ops.records import HOSTILE, NOW
from tests.support.logs import T0, event, impression

BIG = 1234567890123456789


def entry(role, fields):
    return TailEntry(role, NOW, json.dumps(fields).encode(), fields)


def outputs(*events):
    driver = Driver()
    for each in events:
        driver.send(*((each["type"], [each]) if isinstance(each, dict) else ("click", [each])))
    driver.advance(T0 + 86_400_000)
    return [entry(role, fields) for role in OUTPUTS for fields in driver.read(role)]


@pytest.fixture(scope="module")
def entries():
    return outputs(
        impression("i1", 0, "ann", BIG, scenario="home", delta=10),
        event("click", "c1", 1, "ann", BIG, impression_id="i1"),
        event("purchase", "p1", 2, "bob", "hats", price=9),
        event("click", "c2", 3, "bob", BIG, cost="abc"),
        b'{"user_id": "ann", "category_id": "ha',
    )


def test_lines_and_totals_say_what_happened(entries):
    text, totals = "\n".join(map(line, entries)), TailTotals(list(OUTPUTS))
    assert f"ann / {BIG}  click in home at δ=10  cost 2.00  reward -2.40" in text
    assert "bob / hats  purchase unattributed  revenue 9.00  reward +0.00" in text
    assert "steps 1  shown 1  clicks 1  purchases 0  cost 2.00" in text
    assert f"action      ann / {BIG}  δ=0.1" in text
    assert "dead letter malformed: " in text
    for each in entries:
        totals.add(each)
    assert "dead-letters 2, cost 2.00, revenue 9.00, reward -2.40, malformed ×2" in str(totals)


@pytest.mark.parametrize(
    ("wanted", "roles"),
    [
        (Filter(user="ann"), set(OUTPUTS)),
        (Filter(user="bob"), {"rewards", "dead-letters"}),
        (Filter(user="bob", category=str(BIG)), {"dead-letters"}),
        (Filter(scenario="home"), {"actions", "rewards", "trajectories"}),
        (Filter(scenario="feed"), {"actions"}),
        (Filter(user="an"), set()),
    ],
)
def test_filters(entries, wanted, roles):
    assert {each.role for each in entries if wanted.passes(each)} == roles


def test_a_request_is_found_by_any_candidate_and_its_default_scenario():
    request = entry("requests", {"user_id": 7, "candidates": [{"category_id": c} for c in "ab"]})
    assert Filter("7", "b", "default").passes(request)
    assert not Filter("7", "c").passes(request)
    assert "7 / a,b" in line(request)


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text(text):
    shown = impression("i", 0, text, text, scenario=text)
    found = outputs(shown, event("click", "c", 1, text, text), text.encode())
    for each in [*found, entry("impressions", shown)]:
        assert line(each, text).isprintable()
        assert text.encode("unicode_escape").decode() in line(each, text)


@pytest.mark.parametrize("role", [*OUTPUTS, "requests"])
def test_a_foreign_record_is_shown_as_it_is(role):
    foreign = entry(role, {"steps": 3, "delta": "x", "candidates": [1], "bytes": 5})
    TailTotals([role]).add(foreign)
    assert not Filter(user="u").passes(foreign)
    assert line(foreign).endswith(foreign.value.decode())


def test_since():
    assert since_ms("1.5h", NOW) == NOW - 5_400_000
    assert since_ms("all", NOW) == since_ms("99999d", NOW) == 0
    assert since_ms("2023-11-14T23:13:20+01:00", NOW) == T0
    for bad in ("10", "-5m", "yesterday", "2023-11-14T22:13:20"):
        with pytest.raises(DisaError, match="cannot read --since"):
            since_ms(bad, NOW)
