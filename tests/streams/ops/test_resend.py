import json

import pytest

from streams.messages.outputs import TopicSource, dead_letter, encode
from streams.ops.health.cluster import Cluster
from streams.ops.health.mode import Rollout
from streams.ops.health.report import make_report
from streams.ops.records.resend import check_letters
from streams.settings import Settings
from tests.streams.ops.records import NOW, worker

GOOD = {"id": "c", "ts": NOW, "user_id": 12345678901234567890, "category_id": "x", "cost": 2}


def letter(original, **changes):
    raw = original if isinstance(original, bytes) else json.dumps(original).encode()
    _, value = dead_letter("malformed", "", "click", TopicSource("ads.clicks", 0, 0), raw)
    return json.dumps(json.loads(value) | changes).encode()


def checked(*lines):
    cluster = Cluster()
    cluster.take(encode(worker()))
    return check_letters(lines, Settings(), make_report(cluster, Rollout(Settings()), NOW))


@pytest.mark.parametrize(
    "line",
    [
        letter(b"\xff", event=GOOD),
        letter(b"x" * 300_000, event=GOOD),
        letter(GOOD | {"cost": "abc"}).replace(rb"\"abc\"", b"2"),
        letter(GOOD, event=None),
        letter(GOOD | {"padding": "é" * 2_000}),
        letter(GOOD | {"type": "click"}, kind=None),
    ],
    ids=["event", "cut off", "text", "as it was", "longer than its text", "from a file"],
)
def test_ways_to_mend(line):
    (mended,), faults = checked(b"\n", line)
    assert (mended.kind, faults) == ("click", [])
    assert json.loads(mended.value).items() >= GOOD.items()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (letter(GOOD | {"cost": "abc"}), "$.cost"),
        (letter(GOOD | {"ts": NOW + 86_400_000}), "future"),
        (letter(GOOD | {"ts": NOW - 31 * 86_400_000}), "late"),
        (letter(b"x" * 300_000), "cut off"),
        (letter(GOOD, kind=None), "set `kind`"),
        (letter(GOOD, bytes="?"), "not a dead letter"),
        (json.dumps(GOOD).encode(), "not a dead letter"),
        (b"\xff", "not a dead letter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_mended_is_named_by_line_and_cause(line, words):
    mended, (fault,) = checked(letter(GOOD), line)
    assert len(mended) == 1
    assert fault.startswith("line 2: ")
    assert words in fault
