import pytest

from streams.logs import LogError

MIDNIGHT_MS = 1_569_888_000_000  # 2019-10-01 00:00 UTC


def table(field, *cells):
    defaults = {"type": "impression", "user_id": "u", "category_id": "c", "ts": "1700000000"}
    rows = [";".join((defaults | {field: cell}).values()) for cell in cells]
    return "\n".join([";".join(defaults | {field: ""}), *rows, ""])


@pytest.mark.parametrize("cell", ["0012", "9223372036854775809", "123e4567", "10.0.0.100", "1.5"])
def test_ids_stay_as_written(read, cell):
    assert read(table("user_id", cell)).events[0]["user_id"] == cell


@pytest.mark.parametrize("digits", ["280567", "2053013555631882655"])
def test_a_whole_id_loses_its_decimal_mark(read, digits):
    events = read(table("user_id", f"{digits}.0", f"{digits},00")).events
    assert [event["user_id"] for event in events] == [digits, digits]


@pytest.mark.parametrize(
    "cell",
    [
        "1.23457E+18",
        "1,23457E+18",
        "1e+18",
        "2053013555631882752.0",
        "2053013555631882800.0",
        "280,567",
        "#REF!",
        "NULL",
    ],
)
def test_damaged_ids_are_refused(read, cell):
    [(reason, detail, *_)] = read(table("user_id", cell)).refusals
    assert reason == "malformed"
    assert "user_id" in detail


@pytest.mark.parametrize(
    ("cells", "options", "prices"),
    [
        (["1.234", "0.5"], {}, [1.234, 0.5]),
        (["1.234", "0,5", "1.234,5", "1 234,5"], {}, [1234, 0.5, 1234.5, 1234.5]),
        (["1,234"], {"decimal": "comma"}, [1.234]),
        (["1,234", "1e-3"], {"decimal": "point"}, [1234, 0.001]),
        (["0.5", "1.5", "2,5", "abc", "NaN", "1e999", "-1", "$3", "1_0"], {}, [0.5, 1.5]),
    ],
)
def test_numbers_follow_the_files_decimal_mark(read, cells, options, prices):
    assert [
        e["impression_cost"] for e in read(table("impression_cost", *cells), **options).events
    ] == prices


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("1569888000.0", {}),
        ("1569888000000", {}),
        ("1.569.888.000", {}),
        ("2019-10-01 00:00:00 UTC", {"timezone": "Asia/Shanghai"}),
        ("2019-10-01T05:30:00+05:30", {}),
        ("2019-10-01 02:00:00.000 +0200", {}),
        ("2019-10-01", {}),
        ("2019/10/1 8:00", {"timezone": "Asia/Shanghai"}),
        ("01.10.2019 00:00:00", {}),
        ("1 Oct 2019 00:00", {}),
        ("October 1, 2019 12:00 AM", {}),
        ("9/30/2019 8:00:00 PM", {"timezone": "America/New_York"}),
        ("01/10/2019 00:00", {"date_format": "day-first"}),
        ("20191001000000", {"date_format": "%Y%m%d%H%M%S"}),
        ("43739.25", {"date_format": "spreadsheet", "timezone": "Asia/Dhaka"}),
    ],
)
def test_times(read, cell, options):
    assert read(table("ts", cell), **options).times == [MIDNIGHT_MS]


def test_an_early_time_is_not_scaled_twice(read):
    assert read(table("ts", "0", "1.5", "1970-01-01 00:01:00")).times == [0, 1500, 60_000]


@pytest.mark.parametrize(
    "cell",
    ["1.56989E+09", "2019-10-27 02:30", "2019-10-01 00:00 CST", "2019-13-01", "01/02/2019", "-5"],
)
def test_doubtful_times_are_refused(read, cell):
    result = read(table("ts", "1569888000", cell), timezone="Europe/Berlin")
    assert [(detail[:3], line) for _, detail, _, line, _ in result.refusals] == [("ts:", 3)]


@pytest.mark.parametrize(
    ("field", "cell", "fix"),
    [
        ("price", "1,234", "line 2.*--decimal"),
        ("price", "1.234", "line 2.*--decimal"),
        ("ts", "01/02/2019 10:00", "--date-format day-first"),
        ("ts", "43739.25", "--date-format spreadsheet"),
        ("ts", "20191001", "--date-format %Y%m%d or"),
    ],
)
def test_an_ambiguous_file_stops_with_the_fix(read, field, cell, fix):
    with pytest.raises(LogError, match=f"log0: .*{fix}"):
        read(table(field, cell))
