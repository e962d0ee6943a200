import json
from types import SimpleNamespace

import pytest
from msgspec import Raw

from streams.client import ActionCache
from streams.messages.outputs import Action, encode
from streams.sink.rows import rows_of
from tests.streams.client.test_redis_client import STORED, T

KEY = b'["u1","c7"]'
PLAN = b'{"home":[10.0,2.0,0.5],"*":[0.1,4.0,3.0]}'


def action(**changes):
    """As a worker writes it."""
    fields = {"id": "9f3c1a7e52d0b644", "user_id": "u1", "category_id": "c7", "ts": T}
    fields |= {"expires_at": T + 10_800_000, "delta": 10.0, "gap_edges_ms": (60_000, 900_000)}
    fields |= {"plan": Raw(PLAN), "belief": [0.5, 0.5], "arm": "treatment", "ramp_bucket": 2_500}
    return encode(Action(**{"v": 1, "model": 3} | fields | changes))


def row(value, key=KEY):
    rows, invalid = rows_of([SimpleNamespace(key=key, value=value)])
    return b"".join(rows).split(b"\n")[:-1], invalid


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (KEY, action()),
        (KEY, action(shadow_delta=1.0, shadow_plan=Raw(b'{"*":[1,1,1]}'))),
        (KEY, action(user_id="another")),
        (b'[ "\\u00751",\n"c7"]', action()),
        (KEY, json.dumps(json.loads(action()), indent=1).encode()),
        (KEY, action().replace(b',"plan"', b',"new":1,"plan"')),
    ],
)
def test_any_spelling_of_an_action_gives_the_value_of_version_1(key, value):
    assert row(value, key) == ([KEY, b"%d" % (T + 10_800_000), STORED[1]["value"].encode()], 0)


def test_names_that_look_like_fields_stay_text():
    name = '\n,"gap_edges_ms":[],"belief":'
    plan = {name: [2, 2, 2], "belief": [3, 3, 3], "*": [1, 1, 1]}
    key = encode([name, "c7"])
    (written_key, _, value), invalid = row(action(user_id=name, plan=Raw(encode(plan))), key)
    assert (written_key, invalid) == (key, 0)
    assert (json.loads(value)["user_id"], json.loads(value)["plan"]) == (name, plan)


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b"\xff",
        b"[" * 100_000,
        action()[:-1],
        action(v=2),
        action(ts=-1),
        action(ramp_bucket=-1),
        action(gap_edges_ms=(2, 1)),
        action(plan=Raw(b'{"*":[1]}')),
        action(plan=Raw(b'{"*":[0,1,1]}')),
        action()[:-1] + b',"plan":null}',
    ],
    ids=lambda value: str(len(value)),
)
def test_what_the_cache_refuses_deletes_the_key(value):
    cache = ActionCache()
    cache.put_action(KEY, value)
    assert (row(value), cache.invalid) == (([KEY, b"0", b""], 1), 1)


def test_tombstones_bad_keys_and_extreme_expiries():
    assert row(None) == ([KEY, b"0", b""], 0)
    assert row(action(), None) == row(action(), b"u1") == ([], 1)
    assert [row(action(expires_at=at))[0][1] for at in (0, 2**63)] == [b"1", b"%d" % (2**48 - 1)]
