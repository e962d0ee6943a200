import gzip
from pathlib import Path

import pytest

from streams.logs import LogError
from tests.support.paths import SHARED_DATA

TAOBAO = SHARED_DATA / "taobao-user-behavior.csv"
HEADER = "type,user_id,category_id,price,ts\n"
ROWS = (
    "purchase,007,2053013555631882655,12.5,1700000020\n"
    "impression,007,2053013555631882655,1299.99,1700000000\n"
    "click,280567,c,,1700000010\n"
)
CLEAN = HEADER + ROWS
POSITIONS = "type=1,user_id=2,category_id=3,price=4,ts=5"


def quote_all(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "quoted": quote_all,
    "quoted, trailing spaces": lambda text: quote_all(text).replace("\n", "  \n"),
    "upper case": lambda text: text.upper().replace(",C,", ",c,"),
    "spaces": lambda text: text.replace(",", " , ").replace("_", " "),
    "title": lambda text: "Ad log, November\nExported,2023-11-30\n\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,\n  \n"),
    "trailing separators": lambda text: text.replace("0\n", "0,\n"),
    "float ids": lambda text: text.replace("280567", "280567.0"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "thousands": lambda text: text.replace("1299.99", '"1,299.99"'),
    "milliseconds": lambda text: text.replace("0\n", "0000\n"),
    "no final newline": str.rstrip,
    "gzip": lambda text: gzip.compress(text.encode()),
}


def test_a_table_with_the_contracts_names_needs_no_options(read):
    result = read(CLEAN)
    assert result.lines == [3, 4, 2]
    assert result.events[0] == {
        "type": "impression",
        "id": "row-0000000002-1700000000000",
        "ts": 1_700_000_000_000,
        "user_id": "007",
        "category_id": "2053013555631882655",
        "price": 1299.99,
    }


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize(
    ("text", "columns"), [(CLEAN, None), (CLEAN, POSITIONS), (ROWS, POSITIONS)]
)
def test_each_way_of_saving_gives_the_clean_files_events(read, way, text, columns):
    result = read(SAVED_AS[way](text), columns=columns)
    assert result.events == read(CLEAN).events
    assert result.log.rows == 3


def test_bad_rows_are_refused_with_their_line_and_bytes(read):
    result = read(
        b"A title\n\ntype,user_id,category_id,scenario,ts\n"
        b'impression,u,c,"two\nlines",1700000000\n'
        b'impression,"u,c,home,1700000001\n'
        b"impression,u,c,home,1700000002\n"
        b"impression,\xff,c,home,1700000003\r\n"
        b"impression,u,c,home,1700000004,more\n"
        b"impression,,c,home,1700000005\n"
        b"impression,u,c,home,1900000000\n"
        b"impression,u,c," + b"x" * 600_000 + b",1700000006\n"
        b'impression,"u",c,home,1700000007\n'
        b"impression,u,c,home,17000"
    )
    assert result.lines == [4, 7, 13]
    assert result.events[0]["scenario"] == "two\nlines"
    assert [(line, reason) for reason, _, _, line, _ in result.refusals] == [
        *((line, "malformed") for line in (6, 8, 9, 10)),
        (11, "future"),
        (12, "too_large"),
        (14, "malformed"),
    ]
    assert result.refusals[1][4] == b"impression,\xff,c,home,1700000003"
    assert "user_id" in result.refusals[3][1]
    assert "cut off" in result.refusals[6][1]


@pytest.mark.parametrize("first", ["1,2", "1,2,pv,never", "1,2,other,never"])
def test_a_bad_first_row_is_not_taken_for_a_header(read, first):
    text = f"{first}\n1,2,pv,1700000000\n1,2,pv,1700000001\n"
    result = read(text, columns="user_id=1,category_id=2,type=3,ts=4", kinds="pv=impression")
    assert (result.log.rows, result.lines) == (3, [2, 3])


def test_an_unquoted_decimal_comma_does_not_shift_cells(read):
    header = "type,user_id,category_id,ts,price,item_id\n"
    result = read(header + "purchase,u,c,1700000000,12,\n" * 2 + "purchase,u,c,1700000000,12,5,\n")
    assert [refusal[3] for refusal in result.refusals] == [4]


def test_other_kinds_are_skipped_and_counted(read):
    rows = "".join(f"{kind},u,c,,1700000000\n" for kind in ("PV", "fav", "Fav", "request", "click"))
    result = read(HEADER + rows, kinds="pv=impression,click=-")
    assert result.log.skipped == {"fav": 2, "request": 1, "click": 1}


def test_joined_files_repeat_their_header_harmlessly(read):
    result = read(CLEAN + "\ufeff" + CLEAN)
    assert (result.log.rows, len(result.events)) == (6, 6)


def test_another_encoding_is_an_option(read):
    with pytest.raises(LogError, match="--encoding utf-16"):
        read(CLEAN.encode("utf-16"))
    assert read(CLEAN.encode("utf-16"), encoding="utf-16").events == read(CLEAN).events


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (ROWS, None, "no column for type, ts, user_id, category_id.*--columns"),
        (CLEAN, "ts=when", r"no column for ts \('when'\).*'price', 'ts'"),
        (ROWS, POSITIONS + ",bid=9", r"bid \(9\). It has 5 columns"),
        (CLEAN.replace("price", "ts"), None, "columns 4 and 5 are both named 'ts'"),
        (gzip.compress(CLEAN.encode())[:-12], None, "gzip data is cut off"),
        (b"PK\x03\x04...", None, "Excel workbook"),
        (b"PAR1 and no more", None, "cannot be read as Parquet"),
        (Path("no such.csv"), None, "no such.csv: No such file"),
    ],
)
def test_a_problem_of_the_whole_file_names_its_cause(read, content, columns, message):
    with pytest.raises(LogError, match=message):
        read(content, columns=columns)


@pytest.mark.parametrize("content", ["", "\n\n", HEADER])
def test_a_file_without_rows_has_no_events(read, content):
    assert read(content).log.rows == 0


@pytest.mark.skipif(not TAOBAO.exists(), reason="the Taobao log is not here")
def test_the_taobao_log(read):
    result = read(
        TAOBAO,
        columns="user_id=1,item_id=2,category_id=3,type=4,ts=5",
        kinds="pv=impression,cart=click,fav=click,buy=purchase",
    )
    assert len(result.events) == 84_475
    assert result.times == sorted(result.times)
    assert [(refusal[0], refusal[3]) for refusal in result.refusals] == [("malformed", 84_476)]
