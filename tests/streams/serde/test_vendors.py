import json
import re

import pytest

from streams import Driver
from streams.serde.decoder import Decoder
from streams.settings import load
from tests.support.paths import ROOT

PAGE = (ROOT / "docs/vendors.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


def blocks(vendor):
    return re.findall(r"```\w+\n(.*?)```", SECTIONS[vendor], re.DOTALL)


def run(vendor, tmp_path, topic, records, *flat):
    """The rewards of these records under the manual's mapping."""
    mapping = blocks(vendor)[0].replace('files = "events_*"', f'topic = "{topic}"')
    (tmp_path / "disa.toml").write_text(mapping)
    driver = Driver(tmp_path / "disa.toml")
    driver.send("impression", flat)
    for record in records:
        driver.send(topic, [record])
    driver.advance(2**62)
    assert driver.read("dead-letters") == []
    return driver.read("rewards")


WHEN = "2025-10-09T08:53:20.000Z"


@pytest.mark.parametrize(
    ("model", "shown", "clicked", "costs"),
    [
        ("cpm", 5.5, 2.5, [0.0055, 0]),
        ("cpc", 0.4, None, [0.4]),
        ("cpc", None, 0.3, [0.3]),
        ("cpa", 9, 9, [0]),
    ],
)
def test_snowplows_cost_models(tmp_path, model, shown, clicked, costs):
    def record(name, cost):
        ad = {"impressionId": "i", "bannerId": "tent", "costModel": model, "cost": cost}
        common = {
            "event_id": name,
            "event_name": name,
            "derived_tstamp": WHEN,
            "domain_userid": "c",
        }
        return common | {f"unstruct_event_com_snowplowanalytics_snowplow_{name}_1": ad}

    records = [
        record("ad_impression", shown) | {"category_id": "tents"},
        record("ad_click", clicked),
    ]
    assert [r["cost"] for r in run("Snowplow", tmp_path, "snowplow.enriched", records)] == costs


@pytest.mark.parametrize("stated", [{"subtotal": 50}, {"revenue": 50}, {}])
@pytest.mark.parametrize(
    "refund", [{}, {"total": 65}, {"products": [{"product_id": "t", "price": 100}]}]
)
def test_segments_coupon_and_full_refund(tmp_path, stated, refund):
    def track(name, properties):
        common = {"messageId": name, "anonymousId": "cookie", "userId": "ann", "timestamp": WHEN}
        return common | {"event": name, "properties": {"order_id": "o"} | properties}

    order = {"total": 65, "tax": 10, "shipping": 5, "discount": 50} | stated
    order["products"] = [{"product_id": "t", "category": "tents", "price": 100}]
    records = [track("Order Completed", order), track("Order Refunded", refund)]
    rewards = run("Segment", tmp_path, "segment.tracks", records)
    assert [sum(r[name] for r in rewards) for name in ("revenue", "refunded")] == [50, 50]
    assert {reward["user_id"] for reward in rewards} == {"cookie"}


def test_ga4s_order_stays_with_the_cookie_that_saw_the_ad(tmp_path):
    (order, *_), vendor = json.loads(blocks("GA4's export")[1]), "GA4's export"
    again = order | {"items": order["items"][::-1]}
    shown = {"id": "i", "ts": 1760000000000, "user_id": "1234.5678", "category_id": "lamps"}
    rewards = run(vendor, tmp_path, "ga4", [order, again], shown)
    assert sum(reward["revenue"] for reward in rewards) == pytest.approx(
        order["ecommerce"]["purchase_revenue"]
    )
    assert {(r["user_id"], r["category_id"], r["attributed"]) for r in rewards} == {
        ("1234.5678", "lamps", True),
        ("1234.5678", None, False),
    }


@pytest.mark.parametrize("vendor", ["Snowplow", "Segment", "GA4's export", "Debezium"])
def test_the_manuals_mapping_gives_the_manuals_events(vendor, tmp_path):
    mapping, records, events = blocks(vendor)
    (tmp_path / "disa.toml").write_text(mapping)
    settings = load(tmp_path / "disa.toml")
    decoder = Decoder(settings, settings.source)
    raws = [json.dumps(record).encode() for record in json.loads(records)]
    parts = [part for raw in raws for part in decoder.decode(raw, "at", 2**42)]
    assert [part.refusal or json.loads(part.event) for part in parts] == json.loads(events)
