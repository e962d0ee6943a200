"""A shop's log: order lines, refunds, paid impressions and missing categories, flat and nested."""

import json
from decimal import Decimal
from itertools import groupby

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

from tests.support import oracle
from tests.support.logs import tangled_log

WINDOW, GRACE = 20_000, 2_000
TIMES = {"window_s": WINDOW / 1000, "grace_s": GRACE / 1000}
CATALOG = {"item-a": "a", "item-b": "b"}
FORMATS = ("json", "avro", "protobuf")


def shop_log(rng, visits, *, requests=False):
    def by_item(ad):
        if rng.random() < 0.3:
            category = ad.pop("category_id")
            ad["item_id"] = "unlisted" if rng.random() < 0.05 else f"item-{category}"

    def vague(feedback):
        if rng.random() < 0.6:
            del feedback["category_id"]
            feedback |= rng.choice([{}, {"item_id": rng.choice([*CATALOG, "unlisted"])}])
        return feedback

    events = []
    for event in tangled_log(rng, visits, requests=requests, window_ms=WINDOW, grace_ms=GRACE):
        if event["type"] == "purchase" and rng.random() < 0.5:
            event.pop("price", None)
            for line in range(rng.randint(1, 3)):
                money = {"unit_price": rng.choice([19.99, 0.1]), "quantity": rng.randint(1, 3)}
                events.append(vague(event | money | {"line_id": line}))
            if rng.random() < 0.5:
                back = {"type": "refund", "ts": event["ts"] + 5 * WINDOW, "price": 19.99}
                events.append({name: event[name] for name in ("id", "user_id")} | back)
            continue
        if event["type"] in ("click", "purchase"):
            vague(event)
        elif event["type"] == "request":
            list(map(by_item, event["candidates"]))
        else:
            by_item(event)
            event.update(rng.choice([{}, {}, {"impression_cost": 0.01}, {"impression_cost": 0}]))
        events.append(event)
    return events


def wanted(events, requests=False):
    return oracle.expected(events, WINDOW, GRACE, requests, catalog=CATALOG)


def write_catalog(folder):
    path = folder / "catalog.csv"
    path.write_text("item_id,category_id\n" + "".join(f"{i},{c}\n" for i, c in CATALOG.items()))
    return str(path)


def nested(events):
    """One record for each event, but one for all the lines of an order."""
    records = []
    for _, group in groupby(events, key=lambda e: (e["type"], e["id"])):
        lines = list(group)
        first = lines[0]
        record = {
            "what": first["type"].upper(),
            "head": {"ref": first["id"], "who": first["user_id"], "at_us": first["ts"] * 1000},
            "slot": first.get("scenario"),
            "seen": first.get("impression_id"),
            "lines": list(map(_line, lines)),
        }
        records.append(record)
    return records


def _line(event):
    def micros(name):
        return None if name not in event else round(event[name] * 10**6)

    return {
        "no": event.get("line_id"),
        "sku": event.get("item_id"),
        "dept": event.get("category_id"),
        "count": event.get("quantity"),
        "factor": event.get("delta"),
        "each": None if "unit_price" not in event else str(event["unit_price"]),
        **{name: micros(name) for name in ("bid", "price", "cost", "impression_cost")},
    }


def sources(**where):
    """`where` has their topic, files and format."""

    def source(kind, ad, money, **fields):
        common = {
            "id": "head.ref",
            "ts": {"from": "head.at_us", "unit": "us"},
            "user_id": "head.who",
            "item_id": f"{ad}.sku",
            "category_id": f"{ad}.dept",
        }
        fields |= {name: {"from": f"{ad}.{name}", "scale": 1e-6} for name in money}
        return where | {
            "kind": kind,
            "where": f"what == '{kind.upper()}'",
            "fields": common | fields,
        }

    ad, money = "lines[0]", ("bid", "price", "impression_cost")
    whole = source("purchase", ad, ["price"], impression_id="seen")
    lines = source(
        "purchase", "item", [], impression_id="seen", unit_price="item.each", quantity="item.count"
    )
    return [
        source("impression", ad, money, scenario="slot", delta=f"{ad}.factor"),
        source("click", ad, ["cost"], impression_id="seen"),
        whole | {"where": "what == 'PURCHASE' && lines[0].no == null"},
        lines | {"where": "what == 'PURCHASE' && item.no != null", "explode": "lines"},
        source("refund", ad, ["price"]),
    ]


def write_config(path, source=(), **settings):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{k} = {toml(v)}" for k, v in value.items()) + "}"
        return json.dumps(value)

    text = "".join(f"{name} = {toml(value)}\n" for name, value in settings.items())
    for table in source:
        text += "[[source]]\n" + "".join(f"{k} = {toml(v)}\n" for k, v in table.items())
    path.write_text(text)
    return path


_LINE = {"no": "long", "sku": "string", "dept": "string", "count": "long", "factor": "double"}
_LINE |= dict.fromkeys(("bid", "price", "cost", "impression_cost"), "long")
_HEAD = {"ref": "string", "who": "string", "at_us": "long"}


def avro_schema(grown=False):
    """The grown one has another field, ahead of all the others."""

    def record(name, fields):
        listed = [{"name": n, "type": ["null", t], "default": None} for n, t in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    each = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    lines = {"type": "array", "items": record("Line", _LINE | {"each": each})}
    top = {"what": "string", "head": record("Head", _HEAD), "slot": "string", "seen": "string"}
    return record("Tracked", ({"note": "string"} if grown else {}) | top | {"lines": lines})


def as_avro(record):
    lines = [line | {"each": line["each"] and Decimal(line["each"])} for line in record["lines"]]
    return record | {"lines": lines}


def protobuf_class(grown=False):
    """Its head has a `Timestamp` besides, from a file that serialisers do not register."""
    kinds = descriptor_pb2.FieldDescriptorProto
    plain = {"string": kinds.TYPE_STRING, "long": kinds.TYPE_INT64, "double": kinds.TYPE_DOUBLE}
    file = descriptor_pb2.FileDescriptorProto(name="shop.proto", package="shop")
    file.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    top = {"what": "string", "head": ".shop.Head", "slot": "string", "seen": "string"}
    messages = {
        "Head": _HEAD | {"sent": ".google.protobuf.Timestamp"},
        "Line": _LINE | {"each": "string"},
        "Tracked": top | {"lines": ".shop.Line"} | ({"note": "string"} if grown else {}),
    }
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            typed = {"type": plain[kind]} if kind in plain else {"type_name": kind}
            label = kinds.LABEL_REPEATED if field == "lines" else kinds.LABEL_OPTIONAL
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Tracked"))


def serialiser(form, registry, grown=False):
    """A function from a nested record to its bytes, through confluent-kafka's own serialisers."""
    extra = {"note": "new"} if grown else {}
    if form == "json":
        return lambda record: json.dumps(record | extra).encode()
    client = SchemaRegistryClient({"url": registry.url})
    context = SerializationContext(f"shop.{form}", MessageField.VALUE)
    if form == "avro":
        avro = AvroSerializer(client, json.dumps(avro_schema(grown)))
        return lambda record: avro(as_avro(record) | extra, context)
    message = protobuf_class(grown)
    protobuf = ProtobufSerializer(message, client)
    return lambda record: protobuf(message(**record | extra), context)


def serialised(form, registry, records):
    """The schema gains a field half way."""
    old, new, half = serialiser(form, registry), serialiser(form, registry, True), len(records) // 2
    return [*map(old, records[:half]), *map(new, records[half:])]
