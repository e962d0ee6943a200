import gzip
import json

import duckdb
import pytest

from streams.logs import LogError, LogFormat

PAPER_HEADER = (
    "user_id;session_id;session_time;pvtimestamp;scenario_id;adgroup_id;price;item_id;"
    "cate_leaf_id;cate_id;shop_id;pctr;cvr;ppc;pv;clk;buycnt\n"
)
PAPER = PAPER_HEADER + (
    "7;20;1533000100;0;1;1;100.0;11;5;9;1;0.01;0.002;40;0;0;0\n"
    "7;10;1533000000;1533000002;2;1;250.0;12;5;9;1;0.02;0.001;30;1;1;2\n"
    "7;20;1533000100;0;1;1;80.0;13;6;9;1;0.03;0.003;20;0;0;0\n"
    "7;20;1533000100;0;1;1;80.0;14;6;9;1;0.03;0.003;20;x;0;0\n"
)


def line(kind, **fields):
    event = {"type": kind, "ts": 1_700_000_000, "user_id": "u", "category_id": "c"}
    return json.dumps(event | fields) + "\n"


def test_events_of_several_files_come_in_the_contracts_order(read):
    first = line("purchase", id="a") + line("click", id=9) + line("click", id=10)
    second = (
        line("click", id=9, cost=1)
        + line("impression", id="z")
        + line("request", id="r", candidates=[{"category_id": "c"}])
        + line("purchase", id="early", ts="2023-11-14T22:13:19Z")
    )
    events = read(first, gzip.compress(second.encode()), requests=True).events
    assert [event["id"] for event in events] == ["early", "r", "z", 10, 9, 9, "a"]
    assert "cost" in events[5]


def test_positional_ids_are_unique_across_files_and_keep_file_order(read):
    table = "type,ts,user_id,category_id\n" + "click,1700000000,u,c\n" * 11
    result = read(table, line("click"))
    assert len({event["id"] for event in result.events}) == 12
    assert result.lines == [*range(2, 13), 1]


def test_long_and_short_events_come_back_whole(read):
    notes = ["é" * 30_000, "ü", "ñ" * 20_000]
    text = "".join(line("click", id=9 - n, note=note) for n, note in enumerate(notes))
    assert [event["note"] for event in read(text).events] == notes[::-1]


def test_json_lines_keep_digits_and_follow_the_options(read):
    text = line(" View", user_id=10**25 + 1, category_id=280567.0, ts="2019-10-01 08:00:00")
    [event] = read(text, kinds="view=impression", timezone="Asia/Shanghai").events
    assert (event["user_id"], event["category_id"]) == (10**25 + 1, "280567")
    assert event["ts"] == 1_569_888_000_000


def test_bad_json_lines_are_refused_one_by_one(read):
    bad = [
        b"[1]",
        b"null",
        b'{"type": "click", "user_id": "\xff"}',
        b'{"type": ["click"]}',
        b'{"a": ' + b"[" * 100_000,
        line("purchase", price="abc").strip().encode(),
        line("click", ts=None).strip().encode(),
        line("click").encode()[:-9],
    ]
    result = read(b"\n".join([*bad, b"", line("click").encode()]))
    assert [(r[0], r[3], r[4]) for r in result.refusals] == [
        ("malformed", number, raw) for number, raw in enumerate(bad, start=1)
    ]
    assert result.lines == [10]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_named_as_such(read, indent):
    with pytest.raises(LogError, match="not JSON Lines"):
        read(json.dumps([json.loads(line("click"))], indent=indent))


def test_parquet_with_typed_columns_and_an_awkward_name(read, tmp_path):
    duckdb.sql(
        """SELECT kind AS "Type", TIMESTAMPTZ '2019-10-01 02:00:00+02' AS ts, 1 AS "it's ""odd",
               280567::DOUBLE AS user_id, category AS category_id, 1.234 AS price,
               [{'category_id': 2053013555631882655, 'bid': 0.5}] AS candidates
           FROM (VALUES ('purchase', 2053013555631882655), ('impression', NULL), ('request', NULL))
               AS rows(kind, category)"""
    ).write_parquet(str(tmp_path / "plain"))
    path = (tmp_path / "plain").rename(tmp_path / "it's [a]*.parquet")
    (tmp_path / "it's a decoy.parquet").write_bytes(path.read_bytes())

    result = read(path, requests=True, timezone="Asia/Shanghai")
    request, purchase = result.events
    assert request["candidates"] == [{"category_id": 2053013555631882655, "bid": 0.5}]
    assert (purchase["user_id"], purchase["category_id"]) == ("280567", "2053013555631882655")
    assert (purchase["ts"], purchase["price"]) == (1_569_888_000_000, 1.234)
    assert [refusal[3] for refusal in result.refusals] == [2]
    assert read(gzip.compress(path.read_bytes()), requests=True).events == result.events


def test_the_papers_rows_become_requests_and_what_followed(read):
    result = read(PAPER, format="disa-paper", requests=True)
    first, impression, click, purchase, again, second = result.events
    assert (first["id"], first["scenario"], impression["request_id"]) == ("10", "2", "10")
    assert (impression["category_id"], impression["bid"], impression["pcvr"]) == ("5", 30, 0.001)
    assert (click["impression_id"], click["cost"]) == (impression["id"], 30)
    assert (purchase["price"], again["price"]) == (250, 250)
    assert purchase["id"] != again["id"]
    assert [(ad["category_id"], ad["bid"]) for ad in second["candidates"]] == [("5", 40), ("6", 20)]
    assert (result.log.rows, result.log.extra_events, result.log.merged_rows) == (4, 4, 1)
    assert [(refusal[1][:3], refusal[3]) for refusal in result.refusals] == [("pv:", 5)]


def test_without_requests_the_papers_lost_candidates_are_skipped(read):
    result = read(PAPER, format="disa-paper")
    assert [event["type"] for event in result.events] == ["impression", "click", *["purchase"] * 2]
    assert result.log.skipped == {"request": 2}


def test_a_request_merged_from_too_many_rows_is_one_refusal(read):
    text = "type,id,ts,user_id,category_id\n" + "request,r,1700000000,u,c\n" * 1001
    assert [(r[0], r[3]) for r in read(text, requests=True).refusals] == [("too_large", 2)]


def test_a_file_given_twice_is_refused(read, tmp_path):
    with pytest.raises(LogError, match="given twice"):
        read(line("click"), tmp_path / "log0")


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("columns", "user=1"),
        ("columns", "ts=0"),
        ("columns", "ts"),
        ("columns", "ts=1,ts=2"),
        ("kinds", "impression=pv"),
        ("timezone", "Mars/Olympus"),
        ("format", "xml"),
        ("decimal", "dot"),
        ("date_format", "dd/mm/yyyy"),
        ("encoding", "hex"),
    ],
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(LogError, match="--" + option.replace("_", "-")):
        LogFormat.from_options(**{option: value})
