"""Whatever a registry answers, good records are read or wait, and bad ones are dead letters."""

import io
import json
import uuid
from decimal import Decimal
from types import SimpleNamespace

import fastavro
import httpx
import pytest

from streams.serde.decoder import Decoder
from streams.serde.framing import RegistryUnavailable, framed_value
from streams.serde.registry import PAUSES_S
from streams.settings import load
from tests.support import shop
from tests.support.apicurio import apicurio
from tests.support.logs import T0

GOOD = {"id": "o", "ts": T0, "user_id": "u"}
NOT_FOUND = 404, {"error_code": 40403}
PROTO = """syntax = "proto2"; package shop;
import "google/protobuf/timestamp.proto";
message Order { optional string id = 1; optional int64 ts = 2; optional string user_id = 3;
  optional google.protobuf.Timestamp sent = 4; extensions 10 to 20; }
extend Order { optional string item_id = 10; }"""
PROTO_ORDER = b"\0\x0a\x01o\x10\x80\xd0\x95\xff\xbc\x31\x1a\x01u\x52\x03peg"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr("streams.serde.registry.PAUSES_S", (0.001,) * len(PAUSES_S))


def order(name="Order", **types):
    fields = {"id": "string", "ts": "long", "user_id": "string"} | types
    listed = [{"name": n} | (t if "default" in t else {"type": t}) for n, t in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def avro(schema, value):
    fastavro.schemaless_writer(file := io.BytesIO(), schema, value)
    return file.getvalue()


def reader(url, format="avro"):
    source = {"topic": "shop", "kind": "purchase", "format": format}
    decoder = Decoder.of_topic(load(source=[source], schema_registry_url=url), "shop")

    def read(raw):
        (part,) = decoder.decode_blocking(raw, "at", T0)
        return part.refusal.detail if part.refusal else json.loads(part.event)

    return read


def test_a_union_of_references(registry):
    names = ("shop.View", "shop.Order")
    for name in names:
        registry.add(order(name), name)
    frame = registry.add(
        list(names), references=[{"name": n, "subject": n, "version": 1} for n in names]
    )
    assert reader(registry.url)(frame + b"\2" + avro(order(), GOOD)) == GOOD


def test_an_id_that_no_schema_can_have_is_not_asked_for(registry):
    registry.answer = lambda *_: (404, "Not Found")
    assert "no schema can have" in reader(registry.url)(b"\0\x80\0\0\1abc")


def test_the_subject_chooses_among_contexts_and_bytes_left_over_are_an_error(registry):
    ours, others = order(note="int", price="int"), order(price="int")
    frame, raw = registry.add(others), avro(ours, GOOD | {"note": 4, "price": 80})
    assert "left over" in reader(registry.url)(frame + raw)
    asked = {"subject": ["shop-value"]}
    registry.answer = lambda _, query: query == asked and (200, {"schema": json.dumps(ours)})
    assert reader(registry.url)(frame + raw)["price"] == 80


def test_a_topic_need_not_go_by_its_own_subject(registry):
    frame = registry.add(order())
    registry.answer = lambda _, query: "subject" in query and NOT_FOUND
    assert reader(registry.url)(frame + avro(order(), GOOD)) == GOOD


def test_the_id_in_a_header(registry):
    guid = uuid.uuid4()
    known = ["schemas", "guids", str(guid)]
    registry.answer = lambda parts, _: parts == known and (200, {"schema": json.dumps(order())})
    headers = [("__value_schema_id", b"\1" + guid.bytes)]
    message = SimpleNamespace(value=avro(order(), GOOD), headers=headers)
    assert reader(registry.url)(framed_value(message)) == GOOD


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((403, {"error_code": 403, "message": "Forbidden"}), "403 Forbidden"),
        ((404, "no such page"), "404"),
        ((200, {"schema": 7}), "Expected `str`"),
        ((200, []), "Expected `object`"),
        ((200, {"schema": "{"}), "Expecting"),
    ],
)
def test_an_answer_that_is_not_understood_holds_the_record(registry, answer, cause):
    registry.answer = lambda *_: answer
    with pytest.raises(RegistryUnavailable, match=cause):
        reader(registry.url)(b"\0\0\0\0\1abc")


def test_a_replica_that_lags_is_asked_again(registry):
    frame, answers = registry.add(order()), [NOT_FOUND] * 3
    registry.answer = lambda *_: answers and answers.pop()
    assert reader(registry.url)(frame + avro(order(), GOOD)) == GOOD


@pytest.mark.parametrize("format", ["avro", "json"])
@pytest.mark.parametrize(("field", "refused"), [("user_id", True), ("email", False)])
def test_an_encrypted_field_is_refused_by_name_if_it_is_read(registry, format, field, refused):
    rules = {"domainRules": [{"name": "pii", "type": "ENCRYPT", "tags": ["PII"]}]}
    schema, record = order(email="string"), GOOD | {"email": "x"}
    if format == "avro":
        next(each for each in schema["fields"] if each["name"] == field)["confluent:tags"] = ["PII"]
        raw = registry.add(schema, ruleSet=rules) + avro(schema, record)
    else:
        tags = {"tags": {f"$.{field}": ["PII"]}}
        raw = (
            registry.add({}, schemaType="JSON", ruleSet=rules, metadata=tags)
            + json.dumps(record).encode()
        )
    found = reader(registry.url, format)(raw)
    assert "'pii', which encrypts user_id" in found if refused else found == GOOD


def test_what_registries_accept_and_fastavro_does_not(registry):
    odd = order(
        scenario={"type": "string", "default": None},
        item_id={"type": "enum", "name": "E", "symbols": ["a", "Größe"]},
    )
    raw = avro(order(scenario="string", item_id="int"), GOOD | {"scenario": "", "item_id": 1})
    assert reader(registry.url)(registry.add(odd) + raw)["item_id"] == "Größe"


def test_debeziums_decimal_and_a_uuid_in_sixteen_bytes(registry):
    parts = [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]
    decimal = {"type": "record", "name": "io.debezium.data.VariableScaleDecimal", "fields": parts}
    plain, user = {"type": "fixed", "name": "Id", "size": 16}, uuid.uuid4()
    record = GOOD | {"user_id": user.bytes, "price": {"scale": 2, "value": (1999).to_bytes(2)}}
    frame = registry.add(order(price=decimal, user_id=plain | {"logicalType": "uuid"}))
    found = reader(registry.url)(frame + avro(order(price=decimal, user_id=plain), record))
    assert (found["price"], found["user_id"]) == (19.99, str(user))
    as_json = json.dumps(GOOD | {"price": {"scale": 2, "value": "B88="}}).encode()
    assert reader(registry.url, "json")(as_json)["price"] == float(Decimal("19.99"))


def test_proto_text_with_an_extension(registry):
    raw = registry.add(PROTO, schemaType="PROTOBUF") + PROTO_ORDER
    assert reader(registry.url, "protobuf")(raw) == GOOD | {"item_id": "peg"}


@pytest.mark.parametrize(
    ("kind", "payload", "cause"),
    [
        (["null", "Order"], (b"\2" + avro(order(), GOOD)) * 100_000, "nested over 200"),
        ({"type": "array", "items": "null"}, b"\xfe" + b"\xff" * 7 + b"\1\0", "500,000 values"),
        ("bytes", b"\x80\x80\x80\x08" + bytes(2**23), "over 4 MiB"),
    ],
    ids=["deep", "wide", "long"],
)
def test_avro_past_a_limit_in_a_field_that_nobody_reads(registry, kind, payload, cause):
    read, frame = reader(registry.url), registry.add(order(unread=kind))
    assert cause in read(frame + avro(order(), GOOD) + payload)
    assert read(frame + avro(order(), GOOD) + b"\0") == GOOD


@pytest.mark.parametrize(
    ("unread", "cause"),
    [("[" * 201 + "]" * 201, "nested over 200"), ("[" + "[]," * 300_000 + "0]", "500,000 values")],
    ids=["deep", "wide"],
)
def test_json_past_a_limit(unread, cause):
    read, start = reader(None, "json"), json.dumps(GOOD)[:-1]
    assert cause in read(f'{start}, "unread": {unread}}}'.encode())
    assert read(f'{start}, "unread": "{unread}"}}'.encode()) == GOOD


def test_protobuf_past_a_limit(registry):
    schema = 'syntax = "proto3"; message M { repeated M more = 1; }'
    read, frame = reader(registry.url, "protobuf"), registry.add(schema, schemaType="PROTOBUF")
    assert "500,000 values" in read(frame + b"\0" + b"\x0a\0" * 600_000)


@pytest.mark.slow
def test_against_a_real_registry(tmp_path):
    with apicurio(tmp_path) as url:
        record = shop.nested([GOOD | {"type": "purchase", "price": 80}])[0]
        settings = load(
            source=shop.sources(topic="shop.avro", format="avro"), schema_registry_url=url
        )
        raw = shop.serialiser("avro", SimpleNamespace(url=url))(record)
        (part,) = Decoder.of_topic(settings, "shop.avro").decode_blocking(raw, "at", T0)
        assert json.loads(part.event) == GOOD | {"price": 80}
        text = {"schemaType": "PROTOBUF", "schema": PROTO}
        number = httpx.post(f"{url}/subjects/shop-value/versions", json=text, timeout=60).json()[
            "id"
        ]
        read = reader(url, "protobuf")
        assert read(b"\0" + number.to_bytes(4) + PROTO_ORDER) == GOOD | {"item_id": "peg"}
        assert "not in the registry" in read(b"\0\0\0\1\0" + PROTO_ORDER)
