"""Sources' files through `replay` and `sources check`, run in this process."""

import json
import random
from base64 import b64encode

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from streams.cli.main import app
from streams.errors import DisaError
from streams.ops.health.cluster import Cluster
from streams.ops.health.mode import Rollout
from streams.ops.health.report import make_report
from streams.ops.records.resend import check_letters
from streams.settings import load
from tests.support import oracle, shop
from tests.support.commands import outputs, read_lines, write_lines
from tests.support.logs import T0

ORDERS = {
    "files": "orders*",
    "kind": "purchase",
    "where": "event == 'paid'",
    "explode": "lines",
    "fields": {"user_id": "who", "unit_price": "item.price", "quantity": "item.count"},
}
ORDER = {"event": "paid", "id": "o", "ts": T0, "who": "ann"}
LINES = [{"price": 80}, {"price": "$5", "cents": 500}, {"price": 25, "count": 2}]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def replay(file, *options):
    return run("replay", file, "--out=out", "--no-learn", "--config=disa.toml", *options)


@pytest.mark.parametrize("container", ["flat", "json", "parquet", "container", "avro", "protobuf"])
def test_a_replay_gives_what_the_flat_log_gives(container, registry, tmp_path):
    events = shop.shop_log(random.Random(1), 100)
    records, path = shop.nested(events), tmp_path / f"{container}.log"
    form = container if container in shop.FORMATS else "json"
    if container == "flat":
        write_lines(path, events)
    elif container == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif container == "container":
        with path.open("wb") as file:
            fastavro.writer(file, shop.avro_schema(), map(shop.as_avro, records), "deflate")
    else:
        raws = shop.serialised(form, registry, records)
        path.write_bytes(b"\n".join(raws if form == "json" else map(b64encode, raws)))
    settings = {"catalog": shop.write_catalog(tmp_path), "schema_registry_url": registry.url}
    sources = shop.sources(files="[!f]*.log", format=form)
    shop.write_config(tmp_path / "disa.toml", sources, **settings, **shop.TIMES)
    printed = replay(path).stdout
    assert oracle.comparable(*outputs(tmp_path / "out")) == shop.wanted(events)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["events"] == len(events) == summary["accepted"] + summary["dead_letters"]
    taken = summary["money"]["price_from_impression"]
    assert f"\nwarning: {taken} purchase(s) stated no price" in printed


@pytest.mark.parametrize(
    ("text", "names", "options"),
    [
        ("Sales\nwho;when;unit price\n42.0;2023-11-14 22:13:20;19,99\n", None, ["--decimal=comma"]),
        ("42\t2023-11-14 22:13:20\t19.99\n", ['"1"', '"2"', '"3"'], []),
    ],
)
def test_a_tables_row_is_an_object_of_its_cells(text, names, options, tmp_path):
    names = names or ["who", "when", '"unit price"']
    fields = dict(zip(("user_id", "ts", "price"), names, strict=True)) | {"category_id": "'all'"}
    source = {"files": "*.csv", "kind": "purchase", "fields": fields}
    shop.write_config(tmp_path / "disa.toml", [source])
    (tmp_path / "sales.csv").write_text(text)
    replay("sales.csv", *options)
    (reward,), _ = outputs(tmp_path / "out")
    assert [reward[n] for n in ("user_id", "ts", "category_id", "revenue")] == [
        "42",
        T0,
        "all",
        19.99,
    ]
    with pytest.raises(DisaError, match="--kinds applies only"):
        replay("sales.csv", "--kinds=buy=purchase")


@pytest.fixture
def orders(tmp_path):
    shop.write_config(tmp_path / "disa.toml", [ORDERS])
    records = [ORDER | {"lines": LINES}, ORDER | {"id": "p", "lines": LINES[:1]}]
    return write_lines(tmp_path / "orders.jsonl", [*records, {"event": "seen"}, {"event": "seen"}])


def test_check_shows_records_events_shares_and_cures_and_writes_nothing(orders, tmp_path):
    before = set(tmp_path.iterdir())
    result = run("sources", "check", "--config=disa.toml")
    title, shares, record, event, refusal, *_ = result.stdout.splitlines()
    assert title == "source 1 (purchase from orders.jsonl)"
    assert "4 records: 1 taken (25.0%), 2 skipped (50.0%), 1 refused (25.0%); 3 events" in shares
    assert ('"who": "ann"' in record, '"user_id":"ann"' in event) == (True, True)
    assert "unit_price: '$5' is not a number; write it as 1234.5" in refusal
    assert (result.exit_code, set(tmp_path.iterdir())) == (1, before)
    write_lines(orders, [ORDER | {"lines": LINES[:1]}])
    assert run("sources", "check", orders, "--config=disa.toml").exit_code == 0


def test_resend_takes_only_the_refused_line_through_the_mended_mapping(orders, tmp_path):
    replay(orders)
    (letter,) = read_lines(tmp_path / "out/dead-letters.jsonl")
    assert (letter["source"]["part"], letter["kind"]) == ("purchase[1]", "purchase")

    def resent(source):
        settings = load(source=[source])
        report = make_report(Cluster(), Rollout(settings), T0)
        return check_letters([json.dumps(letter).encode()], settings, report)

    assert "unit_price: '$5'" in resent(ORDERS)[1][0]
    fields = ORDERS["fields"] | {"unit_price": {"from": "item.cents", "scale": 0.01}}
    (mended,), faults = resent(ORDERS | {"fields": fields})
    line = {"id": "o", "line_id": 1, "ts": T0, "user_id": "ann", "unit_price": 5}
    assert (json.loads(mended.value), faults) == (line, [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("item_id,category_id\n1,a\n1,b\n", "line 3: item '1' is in 'a' too"),
        ("item_id,category_id\n1,\n", "line 2: category_id is missing"),
        ("sku,dept\n1,a\n", "any of the columns category_id, item_id"),
    ],
)
def test_a_bad_catalogue_is_an_error_that_names_its_line(text, words, orders, tmp_path):
    (tmp_path / "items.csv").write_text(text)
    shop.write_config(tmp_path / "disa.toml", [ORDERS], catalog="items.csv")
    with pytest.raises(DisaError, match=words):
        replay(orders)
