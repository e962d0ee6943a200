"""JSON Schemas of the messages, made from the types that read and write them.

`python -m streams.rollout.schemas docs/schemas` writes them again.
"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from disa.method_table import METHODS, method_of
from disa.model_file import FORMAT, StoredModel
from disa_client.arms import RAMP_BUCKETS
from disa_client.control import FAMILIES, VALUES, Control
from streams.messages import inputs, outputs
from streams.messages.status import Status

Schema = dict[str, Any]

_MESSAGES: dict[str, tuple[Any, str]] = {
    "request": (inputs.RequestMessage, "An auction, won or lost (ads.requests)."),
    "impression": (inputs.ImpressionMessage, "An ad that was shown (ads.impressions)."),
    "click": (inputs.ClickMessage, "A click (ads.clicks)."),
    "purchase": (inputs.PurchaseMessage, "A purchase (ads.purchases)."),
    "refund": (inputs.RefundMessage, "Money that was paid back (ads.refunds)."),
    "action": (outputs.Action, "The delta to apply to a user and category (disa.actions)."),
    "reward": (outputs.Reward, "The money of one event, and its reward (disa.rewards)."),
    "trajectory": (outputs.Trajectory, "A sealed trajectory (disa.trajectories)."),
    "dead-letter": (outputs.DeadLetter, "A refused record, and why (disa.dead-letters)."),
    "model": (StoredModel, "A model, in a file or on the topic (disa.models)."),
    "control": (Control, "An operator's order; the key repeats `setting` (disa.control)."),
    "status": (Status, "A process's report of itself (disa.status)."),
}
_ISO_WITH_ZONE = r"^\d{4}-?\d\d-?\d\d[T ]\d\d[\d:.,]*(Z|[+-]\d\d(:?\d\d)?)$"
_PLAN = dict[str, Annotated[list[Annotated[float, Meta(gt=0)]], Meta(min_length=1)]]


def schemas() -> dict[str, Schema]:
    made = {name: _document(name, *message) for name, message in _MESSAGES.items()}
    for kind in inputs.KINDS:
        _limit_event(made[kind])
    for kind in ("click", "purchase", "refund"):
        fields = made[kind]["properties"]
        fields |= {"item_id": {}} | dict.fromkeys(("user_id", "category_id"), fields["currency"])
    for kind in ("purchase", "refund"):
        _limit_price(made[kind])
    for ad in (made["impression"], made["request"]["$defs"]["AdMessage"]):
        ad["anyOf"] = [_has("category_id"), _has("item_id")]
    plan = msgspec.json.schema(_PLAN) | {"required": ["*"]}
    made["action"]["properties"] |= {
        "plan": plan,
        "shadow_plan": plan,
        "ramp_bucket": {"type": "integer", "minimum": 0, "exclusiveMaximum": RAMP_BUCKETS},
    }
    made["dead-letter"]["properties"]["source"] = {
        "anyOf": [_place(outputs.TopicSource), _place(outputs.FileSource)]
    }
    kinds = dict.fromkeys(method_of(recipe).policy_type.Stored for recipe in METHODS)
    policies, definitions = msgspec.json.schema_components([*kinds, None])
    made["model"]["$defs"] |= definitions
    made["model"]["properties"] |= {
        "v": {"const": FORMAT},
        "recipe": {"enum": list(METHODS)},
        "policy": {"anyOf": list(policies)},
    }
    made["model"]["required"].insert(0, "v")
    names = [*({"const": name} for name in VALUES), *({"pattern": f"^{f}"} for f in FAMILIES)]
    kinds_of_value = [*VALUES.values(), *FAMILIES.values()]
    values, made["control"]["$defs"] = msgspec.json.schema_components(kinds_of_value)
    made["control"]["allOf"] = [
        {
            "if": {"properties": {"setting": setting}},
            "then": {"properties": {"value": value}},
        }
        for setting, value in zip(names, values, strict=True)
    ]
    return made


def _document(name: str, message: Any, description: str) -> Schema:
    schema = msgspec.json.schema(message)
    schema.pop("discriminator", None)  # an OpenAPI word, which strict validators refuse
    definitions = schema.pop("$defs")
    if "$ref" in schema:
        schema = definitions.pop(schema["$ref"].rpartition("/")[2])
    for part in (schema, *definitions.values()):
        part.pop("title", None)
        part.pop("description", None)
    dialect = "https://json-schema.org/draft/2020-12/schema"
    head = {"$schema": dialect, "title": name, "description": description}
    return head | schema | ({"$defs": definitions} if definitions else {})


def _limit_event(schema: Schema) -> None:
    """The parser's own checks, as far as a schema can say them. It counts bytes, not characters."""
    text = {"type": "string", "maxLength": inputs.MAX_TEXT_BYTES}
    ts = [{"type": "number", "minimum": 0}, {"type": "string", "pattern": _ISO_WITH_ZONE}]
    required = [text | {"minLength": 1}, {"type": "integer"}]
    optional = [text, {"type": "integer"}, {"type": "null"}]
    forms = dict.fromkeys(inputs.IDS, required) | dict.fromkeys(inputs.OPTIONAL_IDS, optional)
    forms["category_id"] = [*required, {"type": "null"}]
    limits = {name: {"anyOf": each} for name, each in (forms | {"ts": ts}).items()}
    for fields in (part["properties"] for part in (schema, *schema.get("$defs", {}).values())):
        fields.update({name: limit for name, limit in limits.items() if name in fields})
        if "candidates" in fields:
            fields["candidates"]["maxItems"] = inputs.MAX_CANDIDATES


def _limit_price(schema: Schema) -> None:
    """Its factors are checked only where they are used."""
    amount = msgspec.json.schema(inputs.SignedAmount | None)
    schema["properties"] |= {"unit_price": {}, "quantity": {}}
    schema["if"] = {"not": _has("price")}
    schema["then"] = {
        "properties": {"unit_price": amount},
        "if": _has("unit_price"),
        "then": {"properties": {"quantity": amount}},
    }


def _has(name: str) -> Schema:
    return {"required": [name], "properties": {name: {"not": {"enum": [None, ""]}}}}


def _place(source: type) -> Schema:
    fields = {name: msgspec.json.schema(kind) for name, kind in source.__annotations__.items()}
    return {"type": "object", "properties": fields, "required": list(fields)}


if __name__ == "__main__":
    for message_name, document in schemas().items():
        Path(sys.argv[1], f"{message_name}.json").write_text(json.dumps(document, indent=2) + "\n")
