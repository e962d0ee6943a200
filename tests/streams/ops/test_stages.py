"""Lift across changes of mode and ramp, and how long a test must run."""

import asyncio
import json
import math
from datetime import UTC, datetime

import numpy as np
import pytest

from disa.lift import deviations_at_any_time
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.kafka.control import send_control
from streams.kafka.topics import all_roles, ensure_topics
from streams.ops.monitor.comparison import pooled
from streams.ops.monitor.experiment import Decided, Experiment, Paid
from streams.ops.monitor.lift import lift_lines
from streams.ops.monitor.power import Traffic
from streams.ops.monitor.stages import Orders, Stages
from streams.ops.monitor.state import MonitorState
from streams.settings import Settings
from streams.treatment import Treatment
from tests.streams.ops.records import NOW, control, message
from tests.support.deployment import Deployment
from tests.support.logs import T0, event, impression
from tests.support.paths import FIXTURES

HOUR, DAY = 3_600_000, 86_400_000
SETTINGS = Settings(mode="live", ramp=100, spend_target="none", holdout=0.5, spend_window_s=86_400)


def users(name, count):
    return [f"{name}{number}" for number in range(count)]


def bought(arms, user, revenue, ts):
    fields = {"user_id": user, "arm": arms.of(user), "kind": "purchase", "scenario": None}
    return fields | {"revenue": revenue, "cost": 1, "reward": 5 * revenue - 1, "ts": ts}


def visited(arms, user, ts):
    """An action and a trajectory."""
    named = {"user_id": user, "arm": arms.of(user)}
    return named | {"ts": ts}, named | {"steps": [{"ts": ts}]}


def at_ramp(ramp):
    return Treatment.of(SETTINGS.model_copy(update={"ramp": ramp}), offline=True).arms


def orders_of(*messages, offsets=None):
    orders = Orders(SETTINGS)
    for offset, one in zip(offsets or range(len(messages)), messages, strict=True):
        one.offset = offset
        orders.take(one, NOW)
    return orders


@pytest.mark.parametrize("behind_ms", [0, 30 * DAY])
@pytest.mark.parametrize("order", [("mode", "live"), ("ramp", 50)])
def test_the_dashboard_and_the_command_count_only_those_who_came_since(order, behind_ms):
    set_ms, arms = NOW - 60_000, at_ramp(50 if order[0] == "ramp" else 100)
    event_ms, written = set_ms + 1_000 - behind_ms, set_ms + 1_050
    visits = [visited(arms, user, event_ms - 4 * HOUR) for user in users("old", 300)]
    visits += [visited(arms, user, event_ms) for user in users("new", 300)]
    actions, trajectories = (
        [message(v, written) for v in each] for each in zip(*visits, strict=True)
    )
    actions[:300] = [message(action | {"reissued": True}, written) for action, _ in visits[:300]]
    rewards = [message(bought(arms, user, 80, event_ms), written) for user in users("new", 300)]

    dashboard = MonitorState(SETTINGS, NOW)
    dashboard.take("control", [control(*order, set_ms)], NOW)
    dashboard.take("actions", actions, NOW)  # those of the old users were issued anew
    dashboard.take("rewards", rewards, NOW)
    command = Stages(orders_of(control(*order, set_ms)).last(), NOW - DAY, NOW)
    command.take_rewards(rewards)
    command.take_actions(actions)
    command.take_trajectories(trajectories)  # the old users' were sealed meanwhile
    view, (stage,) = dashboard.view(NOW), command.results()
    assert view.users == 300
    assert view.lift.revenue == stage.comparison.lift().revenue
    assert view.lift.revenue.holdout == pytest.approx(80, rel=0.15)


def test_rewards_that_were_in_hand_as_the_ramp_rose_are_no_mismatch():
    def blind(after_ms):
        state = MonitorState(SETTINGS, NOW)
        state.take("control", [control("ramp", 25, NOW - HOUR)], NOW)
        at_ms, old = NOW - HOUR + after_ms, at_ramp(5)
        state.take(
            "rewards", [message(bought(old, u, 1, at_ms), at_ms) for u in users("u", 99)], NOW
        )
        return state.experiment.blind()

    assert blind(200) is None
    assert "not what the workers used" in blind(600_000)


def test_a_season_that_comes_with_a_larger_ramp_is_not_taken_for_an_effect():
    stages = []
    for ramp, revenue in ((10, 10), (100, 100)):
        arms, experiment = (
            at_ramp(ramp),
            Experiment(
                Treatment.of(SETTINGS.model_copy(update={"ramp": ramp}), offline=True), 0, 1
            ),
        )
        for user in users(f"r{ramp}-", 2_000):
            experiment.add_reward(Paid(**bought(arms, user, revenue, 0)), 0)
        stages.append(experiment.comparison())
    result = pooled(stages).lift().revenue
    assert result.low < 0 < result.high < 0.25 * result.holdout


def test_time_whose_orders_may_have_been_compacted_away_is_left_out():
    messages = control("mode", "live", NOW - 2 * HOUR), control("ramp", 25, NOW - HOUR)
    assert list(orders_of(*messages).changes()) == [0, NOW - HOUR]
    assert list(orders_of(*messages, offsets=[0, 2]).changes()) == [NOW - HOUR]


def test_five_held_out_users_are_too_few():
    settings = Settings(holdout=0.005)
    arms, experiment = (
        Treatment.of(settings, offline=True).arms,
        Experiment(Treatment.of(settings, offline=True), 0, 60_000),
    )
    for user in (user for user in users("u", 1_000)[::5] if arms.of(user) == "treatment"):
        experiment.add_reward(Paid(**bought(arms, user, 50, 0)), 0)
    for user in users("u", 1_000):
        experiment.add_action(Decided(user, arms.of(user)), 0)
    result = experiment.lift()
    assert result.users[1] == 5
    assert math.isnan(result.revenue.low)
    assert all(line.endswith("too few users") for line in list(lift_lines(result, 0))[2:-1])


def test_a_large_holdout_that_spends_nothing_is_not_too_few():
    arms, experiment = (
        Treatment.of(SETTINGS, offline=True).arms,
        Experiment(Treatment.of(SETTINGS, offline=True), 0, 60_000),
    )
    for user in (user for user in users("u", 400) if arms.of(user) == "treatment"):
        experiment.add_reward(Paid(**bought(arms, user, 50, 0)), 0)
    for user in users("u", 1_000):
        experiment.add_action(Decided(user, arms.of(user)), 0)
    assert experiment.lift().cost.low > 0


def test_a_test_that_runs_for_the_days_named_has_the_power_named():
    rng, traffic, buyers_a_day = np.random.default_rng(0), Traffic(), 2_000
    for number, price in enumerate(rng.choice([10.0, 100.0], 2 * buyers_a_day)):
        ts = number * DAY // buyers_a_day
        traffic.add(Paid(f"u{number}", "holdout", "purchase", None, price, 0, 0, ts=ts))
    needed = traffic.days_needed(
        Treatment.of(Settings(holdout=0.2, ramp=50), offline=True), 10, 0.8
    )
    assert needed.days["cost"] is None
    shares = np.array([0.4, 0.2])[:, None, None]  # [arm, run, price]
    counts = rng.poisson(needed.days["revenue"] * buyers_a_day / 2 * shares, (2, 4_000, 2))
    each = np.array([1.1, 1])[:, None, None] * np.array([10, 100]) / shares
    totals, variances = (counts * each).sum(axis=2), (counts * each**2).sum(axis=2)
    error = np.sqrt(variances.sum(axis=0))
    bar = np.vectorize(deviations_at_any_time)((totals[0] / error) ** 2)
    seen = totals[0] - totals[1] > bar * error
    assert seen.mean() == pytest.approx(0.8, abs=0.06)
    with pytest.raises(DisaError, match="too few users"):
        Traffic().days_needed(Treatment.of(SETTINGS, offline=True), 10, 0.8)
    with pytest.raises(DisaError, match="both arms"):
        traffic.days_needed(Treatment.of(Settings(ramp=0), offline=True), 10, 0.8)


def test_the_commands_show_each_stage_their_pooled_effect_and_the_days(broker, tmp_path):
    with Deployment(broker.address, tmp_path, holdout=0.5, partitions=1) as site:
        asyncio.run(ensure_topics(site.settings, all_roles(site.settings)))
        for mode, ramp, gain in (("shadow", 100, 1), ("live", 5, 2), ("live", 25, 2)):
            asyncio.run(send_control(site.settings, {"ramp": ramp, "mode": mode}, ""))
            arms, ts = at_ramp(ramp), now_ms()
            for user in users(f"r{ramp}-", 4_000):
                revenue = 10 * (gain if arms.of(user) == "treatment" else 1)
                site.write("rewards", json.dumps(bought(arms, user, revenue, ts)))
                site.write("trajectories", json.dumps(visited(arms, user, ts)[1]))
            site.send()
        result = json.loads(site.disa("lift", "--by-stage", "--json"))
        stages = [(s["mode"], s["ramp"], s["users"]) for s in result["stages"]]
        assert stages == [
            ("shadow", 100, [2_000, 2_000]),
            ("live", 5, [100, 2_000]),
            ("live", 25, [500, 2_000]),
        ]
        widths = [each["revenue"]["high"] - each["revenue"]["low"] for each in result["stages"]]
        low, high = (result["pooled"]["revenue"][bound] for bound in ("low", "high"))
        assert 0 < low < 10 < high < low + min(widths[1:])
        assert "at a ramp of 25% and a holdout of 50%" in site.disa("power", "--lift", 10)


def test_users_are_counted_truly_whatever_is_issued_anew(broker, tmp_path):
    with Deployment(broker.address, tmp_path, holdout=0.5, partitions=1) as site:
        worker, now = site.start(), now_ms() - T0
        site.until(lambda: site.running(worker))
        site.send(*[impression("i", now - 2 * HOUR, user) for user in users("earlier", 600)])
        site.read_at_least("actions", 600)
        since = datetime.now(UTC).isoformat()
        site.send(event("purchase", "late", now - 5 * DAY, "late", price=5, impression_id="x"))
        site.send(*[impression("i", now, user) for user in users("now", 400)])
        site.read_at_least("actions", 1_000)
        site.disa("models", "publish", FIXTURES / "model-v3.json")
        site.read_at_least("actions", 2_000)
        site.read_at_least("rewards", 1)
        assert sum(json.loads(site.disa("lift", "--since", since, "--json"))["users"]) in (400, 401)
        site.disa("mode", "shadow")
        site.read_at_least("actions", 3_000)
        assert "no user was seen" in site.disa("lift", status=1)
