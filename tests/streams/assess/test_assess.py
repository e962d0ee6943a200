import re

import pytest

from benchmarks.caused.waiting import assessed_days, days_until_served, ordinary_log
from disa.study.marketplace import MARKETPLACE
from streams.assess.assessment import assess
from streams.assess.page import render
from streams.logs import LogFormat, SortedLog
from streams.settings import Settings
from streams.terminal import progress_bars
from tests.support.commands import TAOBAO, TAOBAO_OPTIONS, disa, needs_taobao, write_lines

DAY_MS, START_MS = 86_400_000, 1_700_006_400_000


def shop(shoppers=400, days=4, ad=(), click=(), order=()):
    """Every second shopper clicks. Every fourth buys after a click, and as many after a view."""
    for number in range(shoppers):
        event = {"id": number, "ts": START_MS + number * days * DAY_MS // shoppers}
        event |= {"user_id": f"u{number}", "category_id": "c"}
        yield event | {"type": "impression"} | dict(ad)
        if number % 2:
            yield event | {"type": "click", "cost": 1} | dict(click)
        if number % 4 < 2:
            price = 30 if number % 2 else 10
            yield event | {"type": "purchase", "ts": event["ts"] + 1, "price": price} | dict(order)


def assessed(tmp_path, events):
    path = write_lines(tmp_path / "log.jsonl", events)
    with SortedLog([path], LogFormat(), False, 2 * START_MS) as log:
        return assess(log, Settings(), {}, progress_bars())


def test_what_it_read_and_how_long_a_test_takes(tmp_path):
    stray = {"type": "impression", "id": 0, "ts": 10**12, "user_id": "u0", "category_id": "c"}
    found = assessed(tmp_path, [*shop(), stray, {"type": "click"}, {"type": "page_view"}])
    totals = {name: (total, int(a_day)) for name, total, a_day in found.read[1]}
    assert totals["Shoppers"] == ("400", pytest.approx(100, abs=2))
    assert totals["Purchases"] == ("200", pytest.approx(50, abs=1))
    assert "1 refused as malformed, 1 of the kind 'page_view'" in found.about_the_log[1]
    assert found.about_the_ads[0].startswith("25% of the revenue that is credited to ads had no")
    assert (found.gaps, found.verdict[:12]) == ([], "Worth trying")
    small, _, whole = found.outlooks
    assert small.until_served == pytest.approx(20 * whole.until_served)
    assert whole.until_shown[2] > whole.until_shown[5] > whole.until_shown[10]
    assert len(list(found.lines())) <= 30


@pytest.mark.parametrize(
    ("flaw", "cure"),
    [
        ({"click": {"cost": None}}, "200 clicks have no cost. Give each its cost"),
        ({"click": {"cost": 0}}, "200 clicks have no cost"),
        ({"order": {"price": None}}, "200 purchases have no price"),
        ({"order": {"category_id": None}}, "200 purchases have no category"),
        ({"ad": {"category_id": None, "item_id": "i"}}, "400 ads have no category"),
        ({"days": 0}, "The log is too short"),
        ({"shoppers": 20}, "The log is too short"),
        ({"order": {"type": "order"}}, "There are no purchases"),
    ],
)
def test_what_is_missing_is_named_with_its_cure(tmp_path, flaw, cure):
    found = assessed(tmp_path, shop(**flaw))
    assert any(gap.blocks and gap.text.startswith(cure) for gap in found.gaps), found.gaps
    assert "mend what is marked" in found.verdict


def test_ids_that_do_not_join_and_crowds(tmp_path):
    events = [
        e | {"user_id": f"account{e['id']}"} if e["type"] == "purchase" else e for e in shop(2_000)
    ]
    crawler = {"type": "impression", "user_id": "<b>bot", "category_id": "c"}
    found = assessed(
        tmp_path, events + [crawler | {"id": n, "ts": START_MS + n} for n in range(1_600)]
    )
    assert "ids hardly overlap" in found.gaps[0].text
    assert "'<b>bot'" in found.gaps[-1].text
    page = render(found, "<i>log")
    assert (page.count("<img"), "<b>bot" in page, "<i>log" in page) == (2, False, False)


def test_a_small_shop_is_told_so(tmp_path):
    assert assessed(tmp_path, shop(days=90)).verdict.startswith("This shop is too small")


@pytest.mark.parametrize("events", [[], [{"type": "click"}], list(shop(1))])
def test_a_log_with_next_to_nothing_still_gets_a_verdict(tmp_path, events):
    found = assessed(tmp_path, events)
    assert "assess again" in " ".join(found.lines())
    assert "nan" not in re.sub(r'src="[^"]*"', "", render(found, "log"))


@pytest.mark.slow
def test_its_days_are_those_after_which_the_marketplaces_gate_opens(tmp_path):
    foretold = assessed_days(ordinary_log(MARKETPLACE, 0, tmp_path, days=10))
    truth = sorted(days_until_served(MARKETPLACE, seed) for seed in range(5))[2]
    assert 1 / 1.5 < foretold / truth < 1.5


@pytest.mark.slow
@needs_taobao
def test_the_taobao_log(tmp_path):
    printed = disa("assess", TAOBAO, *TAOBAO_OPTIONS, "--out", tmp_path / "page.html").stdout
    assert re.search(r"Purchases +1,750", printed)
    assert "1,750 purchases have no price" in printed
    assert "Beliefs predict purchases" in printed
    assert "How long it takes" in (tmp_path / "page.html").read_text()
