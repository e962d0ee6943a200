"""One pass over the records, in bounded memory."""

import io

import pytest

from disa.report import ReportError, examine, reading
from disa.report.reading import read_log

GOOD = {"id": "t", "steps": [{"ts": 0}]}


def test_the_sample_is_bounded_and_the_totals_and_buyers_are_whole(lab):
    log = lab.fitted("stateless", 1500, recipe="funnel")
    forward, backward = (
        read_log(iter(records), io.BytesIO(), sample_steps=3000)
        for records in (log.records, log.records[::-1])
    )
    assert 3000 <= len(forward.sample.data.ts_ms) < 3500
    assert forward.sample.keys.tolist() == backward.sample.keys.tolist()
    assert forward.totals.steps == len(log.data.ts_ms)
    bought = sum(block.data.purchases.sum() for block in forward.buyers())
    assert bought == forward.totals.purchases == log.data.purchases.sum()
    lengths = {record["user_id"]: len(record["steps"]) for record in log.records}
    assert [lengths[user] for user in forward.sample.keys[:, 0]] == list(
        forward.sample.data.lengths
    )


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"id": "t", "steps": [{"ts": 0, "revenue": "abc"}]}, "revenue"),
        ({"id": "t", "steps": [{"ts": 0, "revenue": 1e308}]}, "money"),
        ({"id": "t", "type": "click"}, "steps"),
        ([1], "object"),
    ],
)
def test_a_bad_record_is_named_by_its_number_and_cause(bad, cause, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_STEPS", 4)
    with pytest.raises(ReportError, match=f"^trajectory 10: .*{cause}"):
        read_log([*[GOOD] * 9, bad, GOOD], io.BytesIO())


def test_chosen_users_replace_the_examples_and_none_crowds_out_another(lab):
    records = [GOOD | {"id": n, "user_id": "busy"} for n in range(50)] + [GOOD | {"user_id": 7}]
    paths = examine(lab.true_model(), records, ["busy", "7"]).paths
    assert [path.user for path in paths] == ["busy"] * 20 + ["7"]
    with pytest.raises(ReportError, match="no trajectory of the user 'nobody'"):
        examine(lab.true_model(), records, ["nobody"])
