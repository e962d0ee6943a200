"""The published cases, against each look-up that we ship or show."""

import json
import os
import re
import shutil
import subprocess

import pytest

from disa_client.control import control_record
from streams.client import ActionCache, RedisClient, click_prices
from tests.support.paths import ROOT

CASES_FILE = ROOT / "docs/schemas/lookup-cases.jsonl"
CASES = [json.loads(line) for line in CASES_FILE.read_bytes().splitlines()]
WANTED = {case["name"]: (case["delta"], case["action_id"]) for case in CASES}
ARMS = {case["name"]: case["arm"] for case in CASES if "arm" in case}
PRICES = {case["name"]: case["click_prices"] for case in CASES if "auction" in case}

GO_RUNNER = """package main

import ("encoding/json"; "os")

func main() {
	for in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); in.More(); {
		var c struct {
			Name, User_id, Category_id, Scenario, Advertiser_id string
			Serving, Action *json.RawMessage
			Deal *Deal
			Now_ms int64
			Auction string
			Reserve float64
			Ranked []Ad
		}
		if err := in.Decode(&c); err != nil { panic(err) }
		raw := func(value *json.RawMessage) []byte { if value == nil { return nil }; return *value }
		delta, id := Lookup(raw(c.Serving), raw(c.Action), c.Scenario, c.Now_ms)
		if id == "" {
			delta, id = Default(raw(c.Serving), c.Deal, c.User_id, c.Category_id, c.Scenario)
		}
		arm := ""
		if c.Deal != nil { arm = Arm(raw(c.Serving), c.Deal, c.User_id) }
		delta = Limit(raw(c.Serving), c.Deal, c.Advertiser_id, delta)
		prices := ClickPrices(c.Ranked, c.Auction == "second-price", c.Reserve)
		out.Encode([]any{c.Name, Key(c.User_id, c.Category_id), arm, prices, delta, id})
	}
}
"""


def asked(case):
    return (
        case["user_id"],
        case["category_id"],
        case["scenario"],
        case["now_ms"],
        case.get("advertiser_id"),
    )


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_cache():
    found = {}
    for case in CASES:
        serving = case["serving"] if case["serving"] and case["serving"]["v"] == 1 else {}
        if serving.get("deal") and not case.get("deal"):  # which only Redis can come to
            serving = {}
        cache = ActionCache(serving.get("mode", "off"), serving.get("ramp", 100))
        cache.put_control(*control_record("deal", case.get("deal"), 0, ""))
        value = case["action"] and json.dumps(case["action"]).encode()
        cache.put_action(case["key"].removeprefix("disa:action:").encode(), value)
        found[case["name"]] = cache.lookup(*asked(case))
        assert "arm" not in case or cache.arm(case["user_id"]) == case["arm"]
    assert found == WANTED
    assert len(WANTED) == len(CASES)


def test_the_prices():
    auctions = [case for case in CASES if "auction" in case]
    assert auctions
    assert {
        c["name"]: click_prices(c["ranked"], c["auction"], c["reserve"]) for c in auctions
    } == PRICES


@pytest.mark.slow
def test_the_redis_client(redis):
    found = {}
    for case in CASES:
        redis.client.flushall()
        values = {"disa:serving": case["serving"], "disa:deal": case.get("deal")}
        for key, value in (values | {case["key"]: case["action"]}).items():
            if value is not None:
                redis.client.set("shop." + key, json.dumps(value))
        with RedisClient(redis.url, topic_prefix="shop.", timeout_s=60) as client:
            found[case["name"]] = client.lookup(*asked(case))
            assert "arm" not in case or client.arm(case["user_id"]) == case["arm"]
    assert found == WANTED


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
def test_the_example_in_go(tmp_path):
    code = (ROOT / "examples/lookup.go").read_text()
    (tmp_path / "lookup.go").write_text(code.replace("\npackage lookup", "\npackage main"))
    (tmp_path / "main.go").write_text(GO_RUNNER)
    (tmp_path / "go.mod").write_text("module cases\ngo 1.21\nrequire golang.org/x/crypto v0.31.0\n")
    run = subprocess.run(
        ["go", "run", "-mod=mod", "-gcflags=all=-N -l", "."],  # unoptimised compiles sooner
        cwd=tmp_path,
        env=os.environ | {"CGO_ENABLED": "0"},
        input=CASES_FILE.read_bytes(),
        capture_output=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr.decode()
    answers = [json.loads(line) for line in run.stdout.splitlines()]
    assert {name: (delta, action_id or None) for name, *_, delta, action_id in answers} == WANTED
    assert {name: arm or None for name, _, arm, *_ in answers if name in ARMS} == ARMS
    priced = {name: prices for name, _, _, prices, *_ in answers if prices}
    assert {name: [None if p < 0 else p for p in each] for name, each in priced.items()} == PRICES
    assert [key for _, key, *_ in answers] == [case["key"] for case in CASES]
