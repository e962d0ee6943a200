import json

import pytest

from streams import Driver
from streams.fields import DISPENSABLE
from streams.messages.inputs import Refusal
from streams.messages.outputs import file_dead_letter
from streams.models.files import read_model
from streams.rollout.schemas import schemas
from streams.serde.events import parse
from tests.streams.rollout.harness import MODEL, validator
from tests.support.paths import ROOT

NOW_MS = 1_800_000_000_000
EVENT = {"id": "e", "ts": 1_700_000_000_000, "user_id": 7, "category_id": "c"}
ODD_VALUES = [
    None,
    "",
    "x",
    "x" * 257,
    -1,
    3,
    2.5,
    10**19,
    True,
    [],
    {},
    [{}],
    [{"category_id": 1}],
]
ODD_VALUES += ["2023-11-14T22:13:20Z", "2023-11-14 22:13:20.5+01:00", "2023-11-14T22:13:20"]


def test_the_published_schemas_are_those_of_the_code():
    files = {p.stem: json.loads(p.read_text()) for p in (ROOT / "docs/schemas").glob("*.json")}
    made = json.loads(json.dumps(schemas()))
    assert files == made, "run: python -m streams.rollout.schemas docs/schemas"
    for name, schema in files.items():
        validator(name).check_schema(schema)


def is_well_formed(kind, event):
    try:
        parse(kind, json.dumps(event).encode(), NOW_MS)
    except Refusal as refusal:
        return refusal.reason == "future"  # no schema knows the time
    return True


@pytest.mark.parametrize("kind", ["request", "impression", "click", "purchase", "refund"])
def test_a_schema_and_the_parser_agree_on_every_field(kind):
    good = EVENT | {"candidates": [{"category_id": "c"}], "unknown": 1, "unit_price": 0.1}
    events = [good, good | {"candidates": good["candidates"] * 1_001}]
    for field in validator(kind).schema["properties"]:
        events += [good | {field: value} for value in ODD_VALUES]
        events.append({name: value for name, value in good.items() if name != field})
    verdicts = [is_well_formed(kind, event) for event in events]
    assert set(verdicts) == {True, False}
    for event, verdict in zip(events, verdicts, strict=True):
        optional = {name: event[name] for name in DISPENSABLE[kind] & event.keys()}
        if optional.items() <= good.items() or not verdict:
            assert validator(kind).is_valid(event) == verdict, event  # else it is taken as absent


def test_only_the_parser_tells_an_integer_id_from_a_whole_float():
    assert validator("click").is_valid(EVENT | {"id": 7.0})
    assert not is_well_formed("click", EVENT | {"id": 7.0})


def test_messages_from_before_any_model_and_from_files_fit_too():
    driver = Driver()
    driver.send("impression", [EVENT, None])
    driver.send("purchase", [EVENT | {"user_id": "nobody"}])
    driver.advance(NOW_MS)
    outputs = {"actions": "action", "rewards": "reward", "trajectories": "trajectory"}
    for output, name in (outputs | {"dead-letters": "dead-letter"}).items():
        (message,) = driver.read(output)
        validator(name).validate(message)
        assert not validator(name).is_valid(message | {"v": 2})
    _, letter = file_dead_letter("malformed", "no ts", "log.csv", 3, b"\xff")
    validator("dead-letter").validate(json.loads(letter))
    validator("model").validate(json.loads(read_model(MODEL).dumps()))


@pytest.mark.parametrize(
    ("setting", "good", "bad"), [("mode", "off", "on"), ("ramp", 12.5, 101), ("pin", True, 3)]
)
def test_a_control_value_depends_on_its_setting(setting, good, bad):
    assert validator("control").is_valid({"v": 1, "setting": setting, "value": good})
    assert not validator("control").is_valid({"v": 1, "setting": setting, "value": bad})
