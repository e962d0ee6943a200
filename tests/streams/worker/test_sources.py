"""A shop's own topics, a catalogue topic and erasure, on a real broker with a real worker."""

import json
import random
import shutil
import time

import pytest
from confluent_kafka.admin import NewTopic
from typer.testing import CliRunner

from streams.cli.main import app
from streams.errors import DisaError
from streams.trajectories.sources import trajectory_records
from tests.support import oracle, shop
from tests.support.commands import outputs, read_lines, write_lines
from tests.support.deployment import Deployment
from tests.support.logs import T0, event, impression


def disa(site, *arguments, **more):
    given = site.settings.model_dump(mode="json", exclude_unset=True, exclude_none=True) | more
    config = shop.write_config(site.folder / "disa.toml", **given)
    words = [*map(str, arguments), f"--config={config}"]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def create(site, *names):
    topics = [NewTopic(site.settings.topic_prefix + name, 2, 1) for name in names]
    for made in site.admin.create_topics(topics).values():
        made.result()


def produce(site, name, values, **options):
    for value in values:
        site.producer.produce(site.settings.topic_prefix + name, value, **options)
    site.send()


def test_three_formats_through_an_absent_registry_and_a_crash(broker, registry, tmp_path):
    events = shop.shop_log(random.Random(3), 200)
    records = sorted(shop.nested(events), key=lambda record: record["head"]["at_us"])
    sources = [s for form in shop.FORMATS for s in shop.sources(topic=form, format=form)]
    settings = {"source": sources, "schema_registry_url": registry.url, "catalog": "items"}
    with Deployment(broker.address, tmp_path, **settings, **shop.TIMES) as site:
        with pytest.raises(DisaError, match=r"has no topic \S*items"):
            disa(site, "sources", "check")
        create(site, "items", *shop.FORMATS)
        for item, category in [("unlisted", "a"), *shop.CATALOG.items()]:
            entry = json.dumps({"item_id": item, "category_id": category})
            produce(site, "items", [entry], key=item)
        produce(site, "items", [None], key="unlisted")
        for place, form in enumerate(shop.FORMATS):
            raws = shop.serialised(form, registry, records[place::3])
            produce(site, form, raws[::2], partition=0)
            produce(site, form, raws[1::2], partition=1)
        checked = disa(site, "sources", "check", "--show=1")
        assert checked.count("\n    event  {") >= 12
        assert site.settings.topic("rewards") not in site.admin.list_topics().topics

        registry.away = True
        worker = site.start("worker", None, "--bounded")
        site.until(lambda: any(i["fault"] for i in site.status(worker).get("inputs", [])))
        assert "is held, and nothing is lost: cannot get schema" in disa(site, "status")
        assert site.read("trajectories") == []
        worker.kill()
        worker = site.start("worker", None, "--bounded")
        site.until(lambda: any(i["fault"] for i in site.status(worker).get("inputs", [])))
        registry.away = False
        site.until(lambda: sum(p["drained"] for p in site.status(worker)["partitions"]) == 2)

        rewards, trajectories = shop.wanted(events)
        found = site.read_at_least("rewards", len(rewards))
        sealed = site.read_at_least("trajectories", len(trajectories))
        assert oracle.comparable(found, sealed) == (rewards, trajectories)
        assert all("'unlisted'" in letter["detail"] for letter in site.read("dead-letters"))
        assert "stated no price, and took the impression's" in disa(site, "status")


def test_send_and_resend_and_forget(broker, tmp_path):
    sales = {"files": "sales*", "kind": "refund", "fields": {"user_id": "who", "price": "sum"}}
    timing = {"window_s": 600, "grace_s": 0, "learn_every_s": 0.2}
    with Deployment(broker.address, tmp_path, source=[sales], **timing) as site:
        worker = site.start()
        site.until(lambda: site.running(worker))
        now = round(time.time() * 1000) - T0
        log = [impression("old", now - 10**6, user=user) for user in ("ann", "bob")]
        log += [impression("new", now, user=user) for user in ("ann", "bob")]
        refunds = [{"ts": T0 + now, "who": "bob", "sum": s, "net": 3} for s in (2, "€3")]
        files = [tmp_path / "log.jsonl", tmp_path / "sales.jsonl"]
        disa(site, "send", *map(write_lines, files, [log, refunds]))
        assert site.read_at_least("rewards", 1)[0]["refunded"] == 2
        site.until(lambda: site.totals(worker)["in"] == 5)
        status = json.loads(disa(site, "status", "--json"))
        assert (status["totals"]["in"], status["dead_letters"]) == (6, {"malformed": 1})

        letters = write_lines(tmp_path / "letters", site.read_at_least("dead-letters", 1))
        mended = sales | {"fields": sales["fields"] | {"price": "net"}}
        disa(site, "resend", letters, source=[mended])
        assert site.read_at_least("rewards", 2)[1]["refunded"] == 3

        site.read_at_least("trajectories", 2)
        (tmp_path / "ids").write_bytes(b"\xef\xbb\xbfann\r\n\r\n")
        said = disa(site, "forget", "--file", tmp_path / "ids")
        assert "Asked to forget 1 user(s)" in said
        assert said.count(" UTC") == 5
        assert "max.compaction.lag.ms" in said

        def newest(role):
            return {record.key(): record.value() for record in site.records(role)}

        def naming(role, user):
            return [key for key, value in newest(role).items() if value and user in key + value]

        site.until(lambda: not naming("actions", b'"ann"') and not naming("changelog", b'"ann"'))
        assert naming("actions", b'"bob"')
        assert not naming("control", b"ann")

        worker.stop()
        shutil.rmtree(tmp_path / "worker")
        worker, learner = site.start(), site.start("learner")
        site.send(*(event("click", "c", now, user=u, impression_id="new") for u in ("ann", "bob")))
        site.until(lambda: site.totals(worker)["skipped:forgotten"] == 1)
        assert [reward["user_id"] for reward in site.read_at_least("rewards", 3)] == ["bob"] * 3
        assert not naming("changelog", b'"ann"')
        assert site.until(lambda: site.status(learner).get("sample")) == 1
        assert [record["user_id"] for record in trajectory_records("kafka", site.settings)] == [
            "bob"
        ]
        disa(site, "export", "kafka", "--format=jsonl", "--out", tmp_path / "export")
        rows = [row for part in (tmp_path / "export").rglob("part*") for row in read_lines(part)]
        assert [row["user_id"] for row in rows] == ["bob"]


def test_a_replay_through_kafka_has_the_catalogue_and_the_refunds(broker, tmp_path):
    events = shop.shop_log(random.Random(4), 80)
    log = write_lines(tmp_path / "shop.jsonl", shop.nested(events))
    settings = {"source": shop.sources(files="shop*"), "catalog": shop.write_catalog(tmp_path)}
    with Deployment(broker.address, tmp_path, **settings, **shop.TIMES) as site:
        disa(site, "replay", log, "--no-learn", "--out", tmp_path, "--broker", broker.address)
    assert oracle.comparable(*outputs(tmp_path)) == shop.wanted(events)
