"""Each target damages one stored or sent thing, and uses it as the product would.

It may be refused, or stop a worker with a `DisaError` where the target says so. Any other
exception is a failure.
"""

import json
import random
import tempfile
from collections import deque
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from msgspec import msgpack

from disa_client.advertisers import Limit
from disa_client.control import Evidence, Period, SpendControl, Stage, control_record
from streams import Driver
from streams.client import ActionCache
from streams.core.state.store import MemoryStore
from streams.errors import DisaError
from streams.messages.forgotten import forget_record, user_hash
from streams.messages.outputs import encode
from streams.messages.refused_rows import refused_rows_record
from streams.models.files import read_model, read_published, settings_of_log
from streams.models.live import LiveState
from streams.ops.monitor.state import MonitorState
from streams.ops.monitor.view import monitor_samples
from streams.ops.telemetry.metrics import exposition
from streams.serde.decoder import Decoder
from streams.serde.events import parse_screened
from streams.serving import resolve
from streams.settings import load
from tests.fuzz.mutations import damage_bytes, damage_json, damage_msgpack
from tests.support import shop
from tests.support.logs import T0, event, impression, tangled_log
from tests.support.paths import FIXTURES
from tests.support.pipeline import open_partition
from tests.support.registry import Registry

TABLES = ["state-v1.msgpack", "sources-v2.msgpack", "state-v3.msgpack", "state-v3-flat.msgpack"]
MODELS = [FIXTURES / "model-v1.json", FIXTURES / "model-v2.json"]


@cache
def _stored(name):
    stored = msgpack.decode((FIXTURES / name).read_bytes())
    return stored, load(**stored["settings"])


@cache
def _served(path):
    model = read_model(path)
    return model, settings_of_log(model, load(holdout=0))


def _driver(model, requests):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "disa.toml").write_text(f"holdout = 0\nrequests = {json.dumps(requests)}")
        Path(folder, "model.json").write_bytes(model)
        return Driver(Path(folder, "disa.toml"), Path(folder, "model.json"))


def _finish(settings, rows, bundles):
    store = MemoryStore()
    store.write(rows)
    partition, inbox = (
        open_partition(settings, store, catalog=shop.CATALOG),
        deque(enumerate(bundles)),
    )
    while inbox or partition.unfinished:
        store.write(partition.process(inbox).changes)


def events(rng):
    path = rng.choice(MODELS)
    requests = _served(path)[1].requests
    driver = _driver(path.read_bytes(), requests)
    log = tangled_log(rng, 12, requests=requests, window_ms=20_000, grace_ms=2_000)
    log += [event("purchase", "o", 5, "u0", line_id=1, unit_price=2.5, quantity=3, item_id="x")]
    log += [impression("m", 6, "u0", impression_cost=0.1, pctr=0.1, action_id="a")]
    for one in log:
        driver.send(one["type"], [damage_json(rng, json.dumps(one).encode()), one])
    driver.advance(T0 + 10**9)
    counts = driver.counts
    refused = sum(count for name, count in counts.items() if name.startswith("refused:"))
    assert counts["in"] == counts["accepted"] + counts["duplicate"] + refused == 2 * len(log)
    for reward in driver.read("rewards"):
        assert None not in (reward["cost"], reward["revenue"], reward["reward"]), reward
    for output in ("actions", "trajectories", "dead-letters"):
        driver.read(output)


def bundles(rng):
    stored, settings = _stored(rng.choice(TABLES))
    values = stored["bundles"][: rng.randrange(len(stored["bundles"])) + 1]
    with suppress(DisaError):
        _finish(settings, stored["rows"], [*values[:-1], damage_msgpack(rng, values[-1])])


def rows(rng):
    stored, settings = _stored(rng.choice(TABLES))
    key = rng.choice(sorted(stored["rows"]))
    damaged = stored["rows"] | {key: damage_msgpack(rng, stored["rows"][key])}
    with suppress(DisaError):
        _finish(settings, damaged, stored["bundles"])


def models(rng):
    path = rng.choice(MODELS)
    serve(damage_json(rng, path.read_bytes()), _served(path)[1])


def serve(raw, settings):
    _monitor(settings, "models", SimpleNamespace(key=b"1", value=raw, timestamp=T0))
    if read_published(raw, settings)[1] is not None:
        return
    try:
        driver = _driver(raw, settings.requests)
    except DisaError:  # a file is refused for deltas that the settings lack, and a message is not
        return
    for step in range(3):
        driver.send("impression", [impression(f"i{step}", 1_000 * step, scenario="home")])
        driver.send("click", [event("click", f"c{step}", 1_000 * step + 1)])
    deltas = set(driver._settings.deltas)
    for action in driver.read("actions"):
        assert {d for row in action["plan"].values() for d in row} <= deltas, action
        assert action["belief"] is None or abs(sum(action["belief"]) - 1) < 0.01, action


@cache
def _control_records():
    evidence = Evidence(1.5, (Period(1, 2, 0.1, 0.1),))
    deal = resolve(load(mode="live"), read_model(FIXTURES / "model-v3.json")).published_deal()
    values = {"mode": "live", "ramp": 50, "pin": True, "refit": "r", "deal": deal}
    values |= {"advertiser:a": Limit("up-and-down", 2), "stages": (Stage(T0, deal.experiment),)}
    values |= {"acknowledged": {"t[0]": 5}, "acknowledged_topics": {"events": -5}}
    values |= {"spend_control": SpendControl(T0, evidence, evidence)}
    records = [control_record(name, value, T0, "why") for name, value in values.items()]
    return [
        *records,
        forget_record(user_hash("u"), T0),
        refused_rows_record("run", {"late": 2}, T0),
    ]


def control(rng):
    key, value = rng.choice(_control_records())
    obey(key, damage_json(rng, value))


def obey(key, value):
    model, settings = _served(MODELS[1])
    settings = settings.model_copy(update={"spend_target": 1.0})
    topic = settings.topic("control")
    message = SimpleNamespace(topic=topic, key=key, value=value, offset=0, timestamp=T0)
    live = LiveState(settings, None, model)
    live._take([message])
    assert live.serving.published_deal()
    assert live.order
    live.forgotten.covers("u", T0)
    client = ActionCache()
    client.put_control(key, value)
    assert 0 < client.lookup("u", "c", "home", T0).delta < float("inf")
    _monitor(settings, "control", message)


def _monitor(settings, role, message):
    state = MonitorState(settings, T0)
    state.take(role, [message], T0)
    view = state.view(T0)
    encode(view)
    exposition("monitor", monitor_samples(view))


@cache
def _framed(form):
    """A decoder that has fetched the schema, and records of it."""
    with Registry() as registry:
        records = shop.nested(shop.shop_log(random.Random(0), 10))
        raws = list(map(shop.serialiser(form, registry), records))
        settings = load(
            source=shop.sources(topic="shop", format=form), schema_registry_url=registry.url
        )
        decoder = Decoder.of_topic(settings, "shop")
        decoder.decode_blocking(raws[0], "at", T0)
    return decoder, raws


def _decode(rng, form):
    decoder, raws = _framed(form)
    raw = rng.choice(raws)
    for part in decoder.decode(raw[:5] + damage_bytes(rng, raw[5:]), "at", 2 * T0):
        assert (
            part.refusal.detail.encode(errors="replace")
            if part.refusal
            else parse_screened(part.kind, part.event)
        )


def avro(rng):
    _decode(rng, "avro")


def protobuf(rng):
    _decode(rng, "protobuf")


TARGETS = {t.__name__: t for t in (events, avro, protobuf, bundles, rows, models, control)}
