import json
import random
import re
from base64 import b64encode
from types import SimpleNamespace

import jmespath
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from hypothesis import given, settings
from hypothesis import strategies as st

from streams import Driver
from streams.errors import DisaError
from streams.logs import LogFormat
from streams.logs.mapped import open_mapped
from streams.process.children import environment
from streams.serde.decoder import Decoder
from streams.serde.expressions import compile_expression
from streams.serde.framing import RegistryUnavailable
from streams.serde.protobuf import ProtobufReader
from streams.settings import load
from tests.support import oracle, shop
from tests.support.logs import T0
from tests.support.paths import ROOT

GOOD = {"id": "e", "ts": T0, "user_id": "u"}


def decoded(record, envelope=None, kind="click", **source):
    loaded = load(source=[{"topic": "t", "kind": kind, **source}], requests=True)
    raw = record if isinstance(record, bytes) else json.dumps(record).encode()
    parts = Decoder.of_topic(loaded, "t").decode(raw, "at", T0 + 10**9, envelope)
    return [part.refusal.detail if part.refusal else json.loads(part.event) for part in parts]


def shop_driver(folder, registry, form):
    config = shop.write_config(
        folder / "disa.toml",
        shop.sources(topic="shop", format=form),
        schema_registry_url=registry.url,
        catalog=shop.write_catalog(folder),
        **shop.TIMES,
    )
    return Driver(config)


@pytest.mark.parametrize("form", shop.FORMATS)
def test_each_format_in_any_order_gives_what_the_flat_log_gives(form, registry, tmp_path):
    rng = random.Random(form)
    events = shop.shop_log(rng, 150)
    raws = shop.serialised(form, registry, shop.nested(events))
    raws += rng.sample(raws, 30)
    rng.shuffle(raws)
    driver = shop_driver(tmp_path, registry, form)
    for start in range(0, len(raws), 7):
        driver.send("shop", raws[start : start + 7])
    driver.advance(2**62)
    found = oracle.comparable(driver.read("rewards"), driver.read("trajectories"))
    assert found == shop.wanted(events)


@pytest.mark.parametrize("form", ["avro", "protobuf"])
def test_only_the_registrys_own_word_makes_a_dead_letter(form, registry, tmp_path, monkeypatch):
    monkeypatch.setattr("streams.serde.registry.PAUSES_S", (0.01,))
    monkeypatch.setenv("DISA_SCHEMA_REGISTRY_USERNAME", "me")
    monkeypatch.setenv("DISA_SCHEMA_REGISTRY_PASSWORD", "pw")
    (record,) = shop.nested([GOOD | {"type": "click", "category_id": "c"}])
    raw = shop.serialiser(form, registry, grown=True)(record)
    driver, registry.away = shop_driver(tmp_path, registry, form), True
    with pytest.raises(RegistryUnavailable, match="cannot get schema 1"):
        driver.send("shop", [raw])
    registry.away = False
    flawed = raw.replace(b"new", b"\xffew")
    driver.send("shop", [flawed, raw[:4] + b"\x63" + raw[5:], raw[:-9], b"plain", None])
    details = [letter["detail"] for letter in driver.read("dead-letters")]
    for detail, words in zip(
        details, ["99 is not in the", f"not {form}", "schema's id"], strict=True
    ):
        assert words in detail
    assert (driver.counts["accepted"], driver.counts["skipped:tombstone"]) == (1, 1)
    assert registry.credentials[-1] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            {"fields": {"ts": "a.["}},
            r"source 1 \(click from t\): fields.ts: 'a.\[' is not JMESPath",
        ),
        ({"where": "lenght(a)"}, r"where: .*did you mean length"),
        ({"fields": {"userid": "a"}}, "did you mean user_id"),
        ({"fields": {"cost": {"from": "a", "unit": "s"}}}, "fields.cost: unit applies only"),
        ({"fields": {"ts": {"from": "a", "timezone": "Mars"}}}, "fields.ts.timezone"),
        ({"kind": "view"}, "kind: 'view'"),
        ({"topic": None}, "give topic, files or both"),
        ({"format": "avro"}, "schema_registry_url"),
    ],
)
def test_a_bad_source_fails_at_start_up(source, words):
    with pytest.raises(DisaError, match=words):
        Decoder.of_topic(load(source=[{"topic": "t", "kind": "click"} | source]), "t")


def test_the_manuals_first_source_reaches_a_child_process(tmp_path, monkeypatch):
    mapping = re.search(r"```toml\n(.*?)```", (ROOT / "docs/sources.md").read_text(), re.DOTALL)[1]
    (tmp_path / "disa.toml").write_text(mapping)
    loaded = load(tmp_path / "disa.toml")
    for name, value in environment(loaded).items():
        monkeypatch.setenv(name, value)
    assert load().source == loaded.source != ()


@pytest.mark.parametrize(
    ("value", "rule"),
    [
        (T0 // 1000, {}),
        (str(T0 * 10**6), {"unit": "ns"}),
        ("2023-11-15 06:13:20", {"timezone": "Asia/Shanghai"}),
        ("14/11/2023 22:13:20", {"format": "%d/%m/%Y %H:%M:%S"}),
        (20231114221320000, {"format": "%Y%m%d%H%M%S%f"}),
    ],
)
def test_times(value, rule):
    assert decoded(GOOD | {"at": value}, fields={"ts": {"from": "at", **rule}})[0]["ts"] == T0


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ts": T0 * 1000}, 'ts: 1700000000000000 is too large for milliseconds; set unit = "us"'),
        ({"ts": 20130606000104008}, 'set format = "%Y%m%d%H%M%S%f"'),
        ({"ts": "2023-11-14 22:13:20"}, "set timezone"),
        ({"ts": None}, "ts is missing; say where it is with fields.ts"),
        ({"user_id": ["a"]}, "user_id: is a list"),
        ({"user_id": "\ud83d"}, "user_id: '\\ud83d' is not valid UTF-8"),
        ({"cost": "$3"}, "cost: '$3' is not a number"),
        ({"cost": -1}, "cost: -1 is not from 0"),
    ],
)
def test_a_refusal_names_the_field_and_the_cure(changes, words):
    (detail,) = decoded(GOOD | changes)
    assert words in detail


@pytest.mark.parametrize("note", [rb'"\ud83d"', b'"\xff"', b"NaN", b"1e999", b'"a\tb"'])
def test_a_field_that_is_ignored_spoils_nothing(note):
    raw = json.dumps(GOOD).encode()[:-1] + b', "note": %b}' % note
    assert decoded(raw) == decoded(b"\0\0\0\0\7" + raw) == [GOOD]
    driver = Driver()
    driver.send("click", [raw])
    assert driver.counts["accepted"] == 1


def test_one_bad_line_spoils_no_other_and_the_orders_total_is_no_lines_price():
    record = GOOD | {"price": 190, "lines": [{"cents": 1999}, {"cents": "x"}, {"cents": "500"}]}
    fields = {"unit_price": {"from": "item.cents", "scale": 0.01}}
    first, last, bad = decoded(record, kind="purchase", explode="lines", fields=fields)
    assert first == GOOD | {"line_id": 0, "unit_price": 19.99}
    assert last == GOOD | {"line_id": 2, "unit_price": 5}
    assert bad.startswith("unit_price: 'x'")


def test_the_records_own_parts_and_an_id_from_its_position():
    envelope = SimpleNamespace(key=b"ann", timestamp=T0, headers=[("dept", b"tents")])
    fields = {
        "user_id": "_kafka.key",
        "ts": "_kafka.timestamp",
        "category_id": "_kafka.headers.dept",
    }
    event = {"id": f"at-{T0}", "ts": T0, "user_id": "ann", "category_id": "tents"}
    assert decoded({}, envelope, fields=fields) == [event]


def test_a_requests_candidates():
    fields = {"candidates": "ads[].{category_id: dept, bid: cpc}"}
    (event,) = decoded(GOOD | {"ads": [{"dept": 7, "cpc": "0.5"}]}, kind="request", fields=fields)
    assert event["candidates"] == [{"category_id": 7, "bid": 0.5}]


@pytest.mark.parametrize("source", [{"explode": "ads"}, {"fields": {"candidates": "ads"}}])
def test_candidates_are_mapped_and_scaled_like_an_impression(source):
    fields = {"category_id": "item.dept", "bid": {"from": "item.micros", "scale": 1e-6}}
    source = source | {"fields": source.get("fields", {}) | fields}
    (event,) = decoded(GOOD | {"ads": [{"dept": 7, "micros": 500_000}]}, kind="request", **source)
    assert event["candidates"] == [{"category_id": 7, "bid": 0.5}]


@pytest.mark.parametrize("first", ["undefined", "NULL", "(not set)", None])
@pytest.mark.parametrize("expression", ["a || b", "not_null(a, b)"])
def test_a_placeholder_goes_on_to_the_next_id(first, expression):
    (event,) = decoded(GOOD | {"a": first, "b": "cookie"}, fields={"user_id": expression})
    assert event["user_id"] == "cookie"


@pytest.mark.parametrize(
    ("order", "prices"),
    [
        ({"lines": [{"p": 60}, {"p": 40}], "total": 50}, [30, 20]),
        ({"lines": [{}, {}], "total": 50}, [25, 25]),
        ({"lines": [], "total": 50}, [50]),
        ({"lines": '[{"p": 60}, {"p": -15}]', "total": 90}, [120, -30]),
    ],
)
def test_lines_add_up_to_the_orders_total(order, prices):
    source = {"explode": "lines", "fields": {"unit_price": "item.p", "order_total": "total"}}
    assert [line["price"] for line in decoded(GOOD | order, kind="purchase", **source)] == prices


def test_an_order_with_no_lines_and_no_total_is_a_dead_letter():
    (detail,) = decoded(GOOD | {"lines": []}, kind="purchase", explode="lines")
    assert "no order_total" in detail


def test_json_in_a_tables_cell_is_read(tmp_path):
    cell = json.dumps({"data": [{"sku": "a", "p": 5}, {"sku": "a", "p": 7}]}).replace('"', '""')
    (tmp_path / "o.csv").write_text(f'id,ts,user_id,contexts\n[1],{T0},u,"{cell}"\n')
    source = {"files": "*.csv", "kind": "purchase", "explode": "contexts.data"}
    loaded = load(source=[source | {"fields": {"item_id": "item.sku", "price": "item.p"}}])
    with open_mapped(loaded, str(tmp_path / "o.csv"), LogFormat(), T0) as file:
        lines = [json.loads(part.event) for record in file.records for part in record.parts]
    assert [(e["id"], e["occurrence"], e["price"]) for e in lines] == [("[1]", 1, 5), ("[1]", 2, 7)]


def test_a_proto3_zero_is_absent():
    file = FileDescriptorProto(name="c.proto", syntax="proto3")
    fields = file.message_type.add(name="Click").field
    for number, (name, kind) in enumerate([("cost", 1), ("test", 8)], 1):  # a double and a bool
        fields.add(name=name, number=number, type=kind, label=1)
    assert ProtobufReader(b64encode(file.SerializeToString()).decode(), {})(b"\0") == {
        "test": False
    }


keys = st.sampled_from("ab")
values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 0.0, "", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=5,
)
EXPRESSIONS = [
    "a.b",
    "a[0].b",
    "a[-1]",
    "a || b",
    "a && b",
    "!a",
    "a == 'x'",
    "a.b != 'x'",
    "a | b",
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(keys, values))
def test_compiled_expressions_agree_with_the_library(record):
    for expression in EXPRESSIONS:
        found = compile_expression(expression)(record)
        assert repr(found) == repr(jmespath.search(expression, record)), expression
