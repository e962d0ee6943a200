"""What reaches the ledger, and with what weight."""

import json

import numpy as np
import orjson
import pytest
from msgspec import structs

from disa.causal.ledger import PURCHASES, REVENUE
from disa.strategies import BOOST, NEUTRAL, RESTRAIN, dealt_shares
from disa_client.advertisers import Limit
from disa_client.control import Stage
from disa_client.deal import Deal, Experiment, Strategy, idle_deal
from streams.learner.bookkeeper import Bookkeeper
from streams.stages import WASHOUT_MS, Stages, extended

DEALT = dealt_shares(plans=False, policy=False)
HOUR = 3_600_000
USERS = [f"u{number}" for number in range(12_000)]


def experiment(**changes):
    design = {"ramp": 100, "share": 1, "control": 0.2, "restrained": 0.5, "dealt": DEALT}
    return Experiment("disa", 0, **design | changes)


def purchase(user, ts, **changes):
    fields = {"kind": "purchase", "ts": ts, "user_id": user, "category_id": "c", "cost": 0}
    return orjson.dumps(fields | {"attributed": False, "revenue": 1} | changes)


def revenue(books):
    books.settle()
    return sum(p.totals[..., REVENUE].sum(axis=(0, 1)) for p in books.ledger.periods())


@pytest.mark.parametrize(
    "change", [{"ramp": 0}, {"ramp": 30}, {"share": 0.3}, {"restrained": 0.2}, {"restrained": 0.7}]
)
def test_a_change_of_mode_ramp_or_shares_does_not_bias_it(change):
    """A boost doubles a purchase, in the stage that it was served in. All are read afterwards."""
    history = [Stage(0, experiment()), Stage(HOUR, experiment(**change))]
    books, stages, due = Bookkeeper(), Stages(history), 0
    for stage, ts in [(history[0], 0), (history[1], HOUR), (history[1], 2 * HOUR + WASHOUT_MS)]:
        deal = Deal((Strategy("any"),) * len(DEALT), now := stage.experiment)
        treated = {user for user in USERS if now.arms.of(user) == "treatment"}
        boosted = {user for user in treated if deal.place(user, "c") == (BOOST, True)}
        books.take_rewards([purchase(u, ts, revenue=1 + (u in boosted)) for u in USERS], stages)
        due += len(USERS) * now.share * now.ramp / 100
    assert revenue(books)[[NEUTRAL, RESTRAIN, BOOST]] / due == pytest.approx([1, 1, 2], rel=0.06)


def test_a_key_that_has_just_changed_its_strategy_is_left_out():
    stages = Stages([Stage(0, experiment()), Stage(HOUR, experiment(restrained=0.2))])
    soon, later = ([stages.dealt(u, "c", ts) for u in USERS] for ts in (HOUR, HOUR + WASHOUT_MS))
    assert soon.count(None) / len(USERS) == pytest.approx(0.8 * 0.3, abs=0.015)
    assert None not in later


def test_a_purchase_that_names_its_ad_waits_for_those_that_name_none():
    books, stages = Bookkeeper(), Stages([Stage(0, experiment())])
    books.take_rewards([purchase("a", 5, attributed=True), b"not a reward", None], stages)
    books.settle()
    assert books.ledger.counted == 0
    books.take_rewards([purchase("b", 5), purchase("c", 5, category_id=None)], stages)
    books.settle()
    assert (books.ledger.counted, books.ledger.uncategorised) == (2, 1)


def test_one_huge_purchase_or_refund_decides_nothing_and_one_with_no_price_is_a_usual_one():
    books, stages = Bookkeeper(), Stages([Stage(0, experiment(control=1))])
    books.take_rewards([purchase(user, 0, revenue=10) for user in USERS], stages)
    before = revenue(books)[NEUTRAL]
    steps = [{"revenue": 0}, {"revenue": 1e12}, {"kind": "refund", "refunded": 1e12}]
    for change, worth in zip(steps, (10, 310, 10), strict=True):
        books.take_rewards([purchase("x", 1, **change)], stages)
        assert revenue(books)[NEUTRAL] - before == pytest.approx(worth, abs=2)
    assert np.sum(books.ledger.periods()[0].totals[..., PURCHASES]) == len(USERS) + 2


def test_the_history_keeps_only_stages_whose_rewards_may_still_be_read():
    stages = ()
    for day in range(40):
        stages = extended(stages, experiment(ramp=day), day * 24 * HOUR, 7 * 24 * HOUR)
    assert [stage.experiment.ramp for stage in stages] == list(range(29, 40))
    assert extended(stages, stages[-1].experiment, 40 * 24 * HOUR, 10**12) == stages


@pytest.mark.parametrize(("advertiser", "outdated"), [("small", False), ("large", True)])
def test_evidence_is_outdated_when_much_of_the_spend_gets_other_limits(advertiser, outdated):
    books, deal = Bookkeeper(), idle_deal("disa", 0.1, "up-and-down")
    books.follow_limits(deal)
    click = {"kind": "click", "ts": 0, "user_id": "u", "category_id": "c", "attributed": True}
    spent = [
        click | {"revenue": 0, "cost": c, "advertiser_id": a}
        for a, c in (("small", 1), ("large", 99))
    ]
    books.take_rewards([json.dumps(each).encode() for each in spent], Stages(()))
    books.follow_limits(structs.replace(deal, advertisers={advertiser: Limit("off")}))
    assert books.ledger.outdated == outdated
