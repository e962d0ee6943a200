"""The defaults are safe, and writing one out changes nothing."""

import json
import random
import re
import time

import pytest

from streams import Driver
from streams.client import ActionCache, Client
from streams.core.checkpoint import fixed_settings
from streams.kafka.topics import all_roles
from streams.models.files import read_model
from streams.serving import learn_config, resolve
from streams.settings import Settings, load
from streams.spend.guard import limits
from tests.support.deployment import FORKED, LIVE_FOR_ALL, Deployment
from tests.support.logs import T0, impression, tangled_log
from tests.support.paths import FIXTURES, ROOT
from tests.support.plans import MODEL
from tests.support.shop import write_config

AUTOMATIC = re.findall(
    r"(?m)^\| `(\w+)` †? ?\| `\"auto\"`", (ROOT / "docs/settings.md").read_text()
)
WRITTEN = Settings().model_dump(mode="json", exclude_none=True) | dict.fromkeys(AUTOMATIC, "auto")
del WRITTEN["source"]
NO_SETTINGS = dict.fromkeys(LIVE_FOR_ALL)


def behaviour(config):
    settings, driver = load(config), Driver(config)
    for event in tangled_log(random.Random(0), 9, requests=False, window_ms=20_000, grace_ms=2_000):
        driver.send(event["type"], [event])
    driver.advance(2 * T0)
    return (
        [driver.read(output) for output in ("actions", "rewards", "trajectories")],
        (resolve(settings), learn_config(settings), limits(settings), settings.stall_hold_ms),
        (fixed_settings(settings), list(map(settings.topic, all_roles(settings)))),
    )


@pytest.mark.parametrize("names", [*([name] for name in WRITTEN), list(WRITTEN)], ids=" ".join)
def test_writing_a_setting_out_at_its_default_changes_nothing(tmp_path, names):
    config = write_config(tmp_path / "disa.toml", **{name: WRITTEN[name] for name in names})
    assert load(config).model_dump() == load().model_dump()
    assert behaviour(config) == behaviour(None)


def test_the_manual_says_which_settings_are_automatic():
    assert {"mode", "ramp", "exploration", "recipe", "states", "topic_refunds"} < set(AUTOMATIC)


def test_a_deployment_is_in_shadow_and_what_spends_no_money_is_live():
    def state(settings, **how):
        treatment = resolve(settings, **how).treatment
        return treatment.mode, treatment.ramp

    assert state(load()) == ("shadow", 100)
    assert state(load(mode="live")) == ("live", 5)
    assert state(load(), offline=True) == ("live", 100)
    assert (load().target, limits(load())) == (1, (1.25, 1.5))


@pytest.mark.parametrize("name", ["model-v1", "model-v1-impressions"])
def test_a_model_that_cannot_hold_the_target_is_served_only_where_no_money_is_spent(name):
    model = read_model(FIXTURES / f"{name}.json")
    live = {"mode": "live", "requests": model.requests}
    held = resolve(load(**live), model)
    assert (held.treatment.mode, held.model) == ("shadow", model)
    assert 'spend_target = "none"' in held.obstacle
    assert resolve(load(**live, spend_target="none"), model).treatment.mode == "live"
    assert resolve(load(**live), model, offline=True).treatment.mode == "live"


def test_a_client_that_knows_no_settings_applies_no_default_plan_in_shadow(tmp_path):
    cache = ActionCache()
    config = write_config(tmp_path / "disa.toml", default_plan=True, mode="shadow", holdout=0)
    cache.put_control(*Driver(config, MODEL).default_plan)
    assert {cache.lookup(n, "c", "home", T0) for n in range(100)} == {(1, None)}


def visits(site, name):
    now_ms = int(time.time() * 1000)
    events = [impression(name, now_ms - T0, user=f"u{n}") for n in range(3_000)]
    site.send(*events)
    return events


def test_workers_alone_stop_a_loss_and_every_client_gets_delta_1(broker, tmp_path):
    with Deployment(broker.address, tmp_path, FORKED, **NO_SETTINGS) as site:
        workers = [site.start("worker", name) for name in "ab"]
        site.until(lambda: site.running(*workers))
        assert {site.status(worker)["mode"] for worker in workers} == {"shadow"}
        assert "5% of users are treated" in site.disa("mode", "live")
        shown = visits(site, "i")
        config = write_config(tmp_path / "disa.toml", topic_prefix=site.settings.topic_prefix)

        with Client(config, broker.address) as client:

            def deltas():
                now_ms = int(time.time() * 1000)
                return {client.lookup(e["user_id"], "c", "home", now_ms).delta for e in shown}

            site.until(lambda: deltas() != {1}, "for a boost")
            arms = resolve(load(mode="live")).treatment.arms
            costs = [10 if arms.of(event["user_id"]) == "treatment" else 1 for event in shown]
            site.send(
                *[e | {"type": "click", "cost": c} for e, c in zip(shown, costs, strict=True)]
            )
            site.until(lambda: deltas() == {1}, "for the guard")
            assert client.connected
        mode = [r for r in site.records("control") if r.key() == b"mode"][-1]
        assert json.loads(mode.value())["value"] == "shadow"
        assert "dropped to shadow by the spend guard" in site.disa("status", status=1)


def test_status_names_the_setting_that_a_live_model_lacks(broker, tmp_path):
    with Deployment(broker.address, tmp_path, FORKED, spend_target=None) as site:
        worker = site.start("worker", None, "--model", FIXTURES / "model-v1-impressions.json")
        site.until(lambda: site.running(worker))
        visits(site, "i")
        actions = site.read_at_least("actions", 3_000)
        assert {d for action in actions for row in action["plan"].values() for d in row} == {1}
        assert all(action["belief"] for action in actions)
        assert 'set spend_target = "none"' in site.disa("status", status=1)
