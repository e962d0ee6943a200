"""Files that were once misread in silence, or refused for no reason."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streams.logs import LogError

EVENT = {"type": "impression", "ts": 1_700_000_000, "user_id": "müller", "category_id": "c"}


def parquet(path, rows, binary):
    def stored(value):
        if isinstance(value, list):
            return [{name: stored(each) for name, each in ad.items()} for ad in value]
        return value.encode() if binary and isinstance(value, str) else value

    columns = {name: [stored(row[name]) for row in rows] for name in rows[0]}
    pq.write_table(pa.table(columns), path, store_schema=False)
    return path


def test_parquets_plain_binary_is_text(read, tmp_path):
    row = EVENT | {"scenario": "首页", "candidates": [{"category_id": "帐篷"}]}
    rows = [row, row | {"type": "request"}]
    plain = read(parquet(tmp_path / "plain", rows, binary=True), requests=True).events
    assert plain == read(parquet(tmp_path / "text", rows, binary=False), requests=True).events
    assert (plain[1]["user_id"], plain[1]["scenario"]) == ("müller", "首页")
    assert plain[0]["candidates"] == [{"category_id": "帐篷"}]


@pytest.mark.parametrize("annotated", [True, False])
def test_broken_text_in_parquet_spoils_only_a_row_that_uses_it(read, tmp_path, annotated):
    def column(*cells):
        return pa.array(cells).view(pa.string() if annotated else pa.binary())

    columns = {name: [value] * 2 for name, value in EVENT.items()}
    columns |= {"note": column(b"\xff", b""), "user_id": column(b"ann", b"m\xfcller")}
    pq.write_table(pa.table(columns), tmp_path / "log")
    result = read(tmp_path / "log")
    assert [event["user_id"] for event in result.events] == ["ann"]
    assert [(refusal[3], "UTF-8" in refusal[1]) for refusal in result.refusals] == [(2, True)]


@pytest.mark.parametrize("flaw", [rb'"\ud83d"', b'"\xff"', b"NaN"])
def test_a_flaw_matters_only_in_a_field_that_is_used(read, flaw):
    start = json.dumps(EVENT).encode()[:-1]
    result = read(b'%b, "note": %b}\n%b, "currency": %b}\n' % (start, flaw, start, flaw))
    assert result.lines == [1]
    assert "currency" in result.refusals[0][1]
    assert read(b"type,ts,user_id,category_id,note\nclick,1700000000,u,c,%b\n" % flaw).lines == [2]


@pytest.mark.parametrize(("option", "value"), [("columns", "user_id=uid"), ("decimal", "comma")])
def test_an_option_that_no_file_can_use_is_refused_by_name(read, option, value):
    lines, table = json.dumps(EVENT), "type,ts,uid,user_id,category_id\nclick,1700000000,u,u,c\n"
    with pytest.raises(LogError, match=f"--{option} applies only"):
        read(lines, **{option: value})
    assert len(read(table, lines, **{option: value}).events) == 2


@pytest.mark.parametrize(
    ("written", "ts_ms"),
    [
        ("20130606", 1_370_476_800_000),
        ("201306060001", 1_370_476_860_000),
        ("20130606000104", 1_370_476_864_000),
        ("20130606000104008", 1_370_476_864_008),
        ("20130606000104.008", 1_370_476_864_008),
        ("20130606000104008000999", 1_370_476_864_008),
    ],
)
def test_the_hint_for_a_compact_date_works_when_pasted(read, written, ts_ms):
    table = f"type,ts,user_id,category_id\nclick,{written},u,c\n"
    with pytest.raises(LogError) as error:
        read(table)
    pattern = re.search(r"--date-format (%\S+)", str(error.value))[1]
    assert read(table, date_format=pattern).times == [ts_ms]
    for ts in (written, f'"{written}"'):
        line = f'{{"type": "click", "id": 1, "user_id": "u", "ts": {ts}}}'
        assert read(line, date_format=pattern).times == [ts_ms]
        if len(written) >= 14 and "." not in ts:
            assert read(line).refusals[0][1].endswith(pattern)
