"""Currencies, crowds, accounts and advertisers, through a real broker and Redis."""

import json

import pyarrow.parquet as pq

from disa_client import Client, RedisClient
from disa_client.wall_clock import now_ms
from streams.messages.forgotten import user_hash
from tests.support.deployment import Deployment
from tests.support.logs import T0, event, impression
from tests.support.shop import write_config


def test_partitions_agree_on_the_first_currency_and_finance_gets_its_rewards(broker, tmp_path):
    with Deployment(broker.address, tmp_path, exchange_rates={"SEK": 0.1}) as site:
        worker = site.start()
        site.until(lambda: site.running(worker))

        def order(number, currency):
            sold = {"price": 100, "currency": currency, "advertiser_id": "B", "customer_id": "ann"}
            return event("purchase", "o", 0, f"u{number}", None, **sold)

        site.send(order(0, "EUR"))
        site.read_at_least("rewards", 1)
        worker.kill()
        worker = site.start()
        site.send(*[order(n, "JPY") for n in range(1, 9)], order(9, "SEK"), order(0, "EUR"))
        site.until(lambda: site.totals(worker)["in"] == 11)
        assert {letter["reason"] for letter in site.read_at_least("dead-letters", 8)} == {
            "currency"
        }
        assert "exchange_rates" in site.disa("status", status=1)
        site.disa("acknowledge")
        assert "exchange_rates" not in site.disa("status")

        rows = json.loads(site.disa("lift", "--by", "advertiser", "--json"))["rows"]
        assert sum(row["revenue"] for row in rows if row["advertiser"] == "B") == 110
        site.disa("forget", "ann")
        site.until(
            lambda: f"{user_hash('u0'):016x}" in str([r.key() for r in site.records("erasures")])
        )
        site.disa("export", "--rewards", "--out", tmp_path / "finance")
        table = pq.read_table(tmp_path / "finance").to_pydict()
        assert sorted(table["revenue"]) == [10, 100]
        assert "u0" not in table["user_id"]


def test_both_clients_follow_advertisers_and_leave_a_crowd_alone(broker, redis, tmp_path):
    with Deployment(broker.address, tmp_path, holdout=0, advertiser_strategy="off") as site:
        worker, prefix = site.start(), site.settings.topic_prefix
        site.until(lambda: site.running(worker))
        site.start_sink(redis.url)
        config = write_config(tmp_path / "client.toml", topic_prefix=prefix)
        for name, *choice in (
            ("all", "up-and-down"),
            ("down", "down-only"),
            ("two", "up-and-down", "--max-delta", 2),
        ):
            site.disa("advertisers", "set", name, "--strategy", *choice)
        assert "δ is at most 2" in site.disa("advertisers", "list")
        site.send(*[impression(n, now_ms() - T0, "0", category=n) for n in range(1_500)])
        with Client(config, broker.address) as kafka, RedisClient(redis.url, config) as cached:
            for client in (kafka, cached):

                def deltas(user, advertiser, client=client):
                    ads = [{"category_id": n, "advertiser_id": advertiser} for n in range(2_000)]
                    return {ad["delta"] for ad in client.rank(user, ads, "home", now_ms())}

                site.until(lambda: any(10 in deltas(f"u{n}", "all") for n in range(5)))
                user = next(f"u{n}" for n in range(5) if 10 in deltas(f"u{n}", "all"))
                limits = [max(deltas(user, name)) for name in ("two", "down", "unlisted", None)]
                assert (limits, min(deltas(user, "down")), min(deltas(user, None))) == (
                    [2, 1, 1, 1],
                    0.1,
                    1,
                )
                site.until(lambda client=client: client.arm("0") is None)
                site.until(lambda: deltas("0", "all") == {1})
                assert client.arm(user) == "treatment"
        assert "crowds, with far more traffic than a person has: '0'" in site.disa("status")
