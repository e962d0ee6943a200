"""`disa models`, against the topic and a real learner."""

import asyncio
import json
import random
from dataclasses import replace

import numpy as np
import pytest

from streams.errors import DisaError
from streams.kafka.control import send_control
from streams.kafka.writer import Writer
from streams.models.files import read_model
from streams.models.live import open_live
from streams.models.publisher import OvertakenError, publish, settle
from tests.streams.rollout.harness import MODEL, Site, disa, validator
from tests.support.paths import FIXTURES

ENOUGH = 300

IMPRESSIONS = FIXTURES / "model-v1-impressions.json"


@pytest.fixture
def site(broker, tmp_path):
    learning = {"learn_every_s": 0.2, "first_fit_trajectories": ENOUGH, "blend": 0.5}
    with Site(broker.address, tmp_path, requests=True, **learning) as site:
        site.run("topics", "--create")
        yield site


def model_file(site, **changes):
    path = site.folder / "outside.json"
    path.write_text(json.dumps(json.loads(MODEL.read_text()) | changes))
    return path


def listed(site):
    return [json.loads(line) for line in site.run("models", "list", "--json").splitlines()]


def shown(site, *version):
    return json.loads(site.run("models", "show", *version, "--json"))


def seal(site, count, click_rate):
    """Commits trajectories at once, so that one round sees them all."""
    rng = random.Random(count)

    def trajectory():
        clicks = [int(rng.random() < click_rate) for _ in range(5)]
        steps = [{"ts": 1000 * n, "scenario": "home", "clicks": c} for n, c in enumerate(clicks)]
        return None, json.dumps({"v": 1, "id": rng.getrandbits(60), "steps": steps}).encode()

    async def write():
        records = [trajectory() for _ in range(count)]
        async with Writer(site.settings) as writer:
            await writer.write([(site.settings.topic("trajectories"), 0, records)])

    asyncio.run(write())


def click_rate(model):
    estimator = model["estimator"]
    no_response = np.array(estimator["emission"]["response"])[..., 0]
    return float(np.mean(1 - no_response @ estimator["initial"]))


def version(site, number):
    return site.wait(lambda: [m for m in site.read("models") if m["version"] == number])[0]


def wait_for_a_skip(site, sample, reason):
    def skipped(status):
        report = status["last_round"] or {}
        return report.get("trajectories") == sample and reason in report["reason"]

    site.wait(lambda: any(map(skipped, site.statuses("learner"))))


def test_the_learner_obeys_rollback_pin_publish_and_refit_across_restarts(site):
    learner = site.start("learner")
    seal(site, ENOUGH, 0.1)
    good = version(site, 1)
    seal(site, 900, 0.95)
    bad = version(site, 2)
    assert click_rate(bad) > click_rate(good) + 0.2

    assert "Model 3 is live: it restores model 1" in site.run("models", "rollback")
    assert version(site, 3)["estimator"] == good["estimator"]
    assert version(site, 3)["lineage"]["offsets"] == bad["lineage"]["offsets"]
    seal(site, 100, 0.1)
    wait_for_a_skip(site, 100, "Since the rollback")
    seal(site, 200, 0.1)
    assert version(site, 4)["info"]["round"]["trajectories"] == 300
    assert click_rate(version(site, 4)) == pytest.approx(click_rate(good), abs=0.05)

    assert "Model 4 is pinned" in site.run("models", "pin")
    with pytest.raises(DisaError, match="unpin"):
        site.run("models", "refit")
    site.stop(learner)
    seal(site, 50, 0.1)
    learner = site.start("learner")
    wait_for_a_skip(site, 350, "pinned")  # the bad 900 stay out after a restart too
    assert [listed(site)[0][name] for name in ("version", "pinned")] == [4, True]

    foreign = {"offsets": {"0": 10**9}, "floor": {"0": 10**9}, "refit": "theirs"}
    site.run("models", "publish", model_file(site, version=1, info=foreign))
    assert version(site, 5)["lineage"]["offsets"] == version(site, 4)["lineage"]["offsets"]
    site.run("models", "unpin")
    resumed = version(site, 6)  # the 50 that came while it was pinned were not lost
    assert resumed["lineage"]["offsets"] == {"0": 1550, "1": 0}
    assert resumed["policy"] == version(site, 5)["policy"]

    site.run("models", "refit")
    assert version(site, 7)["info"]["round"]["outcome"] == "fitted"
    site.stop(learner)
    site.send("models", [read_model(model_file(site, version=20, info={})).dumps()], key=b"20")
    site.start("learner")
    site.wait(lambda: [s for s in site.statuses("learner") if s["sample"] == 350])
    seal(site, 10, 0.1)
    assert version(site, 21)["info"]["round"]["trajectories"] == 360  # nothing was done twice
    sources = ["learner", "learner", "rollback", "learner", "file", "learner", "refit", None]
    assert [model["source"] for model in reversed(listed(site))] == [*sources, "learner"]
    for role, name in [("models", "model"), ("control", "control"), ("status", "status")]:
        for message in site.wait(lambda role=role: site.read(role)):
            validator(name).validate(message)


def test_rolling_back_again_goes_further_back(site):
    for _ in range(3):
        site.run("models", "publish", MODEL)
    site.run("models", "rollback", "--reason", "costs rose")
    disa_without_config = ["models", "rollback", "--broker", site.settings.broker]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISA_TOPIC_PREFIX", site.settings.topic_prefix)
        disa(*disa_without_config)
    with pytest.raises(DisaError, match="no model before 1"):
        site.run("models", "rollback")
    with pytest.raises(DisaError, match="no usable model 99"):
        site.run("models", "rollback", 99, "--pin")
    assert not listed(site)[0]["pinned"]
    site.run("models", "pin", 3)
    rows = [(m["version"], m["restores"], m["pinned"], m["reason"]) for m in listed(site)[:3]]
    assert rows == [(6, 3, True, None), (5, 1, False, None), (4, 2, False, "costs rose")]


def test_publish_refuses_what_workers_would_not_serve(site):
    policy = json.loads(MODEL.read_text())["policy"]
    for changes, cause in [
        ({"v": 99}, "newer"),
        ({"info": {"x": float("nan")}}, "NaN"),
        ({"policy": policy | {"deltas": [0.1, 1, 1000]}}, "deltas"),
    ]:
        with pytest.raises(DisaError, match=cause):
            site.run("models", "publish", model_file(site, **changes), "--pin")
    with pytest.raises(DisaError, match="No such file"):
        site.run("models", "publish", site.folder / "absent.json")
    assert "no model yet" in site.run("models", "list")


def test_list_and_show_give_the_gate_and_keep_text_as_text(site):
    info = {
        "round": {
            "trajectories": 12,
            "log_likelihood": {"new": -1.25},
            "reason": "It is better.\x1b[2J",
        }
    }
    site.run("models", "publish", model_file(site, info=info))
    site.send("models", [b'{"v": 1, "vers'], key=b"2")
    site.send("models", [replace(read_model(IMPRESSIONS), version=7).dumps()], key=b"7")
    _, misfit, cut_off, live = site.run("models", "list").splitlines()
    assert "requests = False" in misfit
    assert "cut off" in cut_off
    assert {"1", "live", "file", "12", "-1.25", "trial"} <= set(live.split())
    copy = site.folder / "copy.json"
    assert r"It is better.\x1b[2J" in site.run("models", "show", "--out", copy)
    assert json.loads(copy.read_text()) == shown(site, 1)
    assert "Model 8 is live" in site.run("models", "publish", copy)


def test_a_pin_and_a_round_in_flight_cannot_miss_each_other(site):
    settings, model = site.settings, read_model(MODEL)

    async def race():
        async with (
            open_live(settings) as learners,
            open_live(settings) as operators,
            Writer(settings, f"{settings.group_id}-learner") as writer,
        ):
            async with writer.transaction():  # the round wrote, and saw no pin
                record = b"1", replace(model, version=1).dumps()
                await writer.write([(settings.topic("models"), 0, [record])])
                await send_control(settings, {"pin": True}, "")
                settling = asyncio.create_task(settle(operators))
                assert not (await asyncio.wait([settling], timeout=0.5))[0]
            await settling
            assert operators.model.version == 1

            with pytest.raises(OvertakenError, match="another model"):
                await publish(writer, learners, model, None)
            with pytest.raises(OvertakenError, match="pinned"):
                await publish(writer, learners, model, learners.model, unless_pinned=True)

    asyncio.run(race())
    assert [model["version"] for model in listed(site)] == [1]
