import tracemalloc

import numpy as np
import pytest

from streams.messages.status import ArmSums, Sum
from streams.ops.monitor.audience import KEPT_USERS, Audience
from streams.ops.monitor.state import MonitorState
from streams.settings import Settings
from streams.spend.guard import judge
from streams.treatment import Treatment
from tests.streams.ops.records import NOW, action, control, message, reward

SETTINGS = Settings(
    mode="live",
    ramp=100,
    spend_target="none",
    holdout=0.2,
    spend_ceiling_ratio=2,
    spend_window_s=600,
)
COSTS = {
    "equal": lambda rng, n: np.ones(n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "whales": lambda rng, n: rng.pareto(1.1, n),
}


def growing_window(rng, costs, holdout, factor):
    """The judgements as spenders arrive: the guard looks again and again."""
    held = rng.random(len(costs)) < holdout
    arms = [(1 - holdout, factor * costs * ~held), (holdout, costs * held)]
    sums = [(share, paid.cumsum(), (paid**2).cumsum()) for share, paid in arms]
    for last in np.unique(np.geomspace(1, len(costs), 40).astype(int)) - 1:
        both = [
            ArmSums(cost=Sum(paid[last], paid[last], squares[last])) for _, paid, squares in sums
        ]
        yield judge(both, Treatment("live", 100, holdout, ""), SETTINGS)


@pytest.mark.parametrize("holdout", [0.01, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("spread", COSTS)
def test_noise_sets_off_nothing(spread, holdout):
    rng, fooled = np.random.default_rng(0), 0
    for _ in range(200):
        looks = list(growing_window(rng, COSTS[spread](rng, 3_000), holdout, factor=1))
        assert not any(spend.alert for spend in looks)
        fooled += any((spend.ratio or 0) > 2 for spend in looks)
    assert fooled >= 5, "the bare ratio should have been fooled, or this is no test"


@pytest.mark.parametrize(("factor", "least", "most"), [(1.5, 0, 1), (1.75, 95, 100)])
def test_the_alert_tells_the_limit_from_three_quarters_more(factor, least, most):
    rng = np.random.default_rng(1)
    runs = [list(growing_window(rng, rng.exponential(1, 40_000), 0.1, factor)) for _ in range(100)]
    alerts = sum(any(spend.alert for spend in looks) for looks in runs)
    assert least <= alerts <= most
    assert not any(spend.over_ceiling for looks in runs for spend in looks)


def spending(factor, settings=SETTINGS, users=3_000, ts=NOW):
    arms, names = (
        Treatment.of(settings, offline=True).arms,
        [f"u{number}" for number in range(users)],
    )
    cost = {"treatment": factor, "holdout": 1.0, "waiting": 1.0}
    return [reward(settings, user, cost[arms.of(user)], ts=ts) for user in names]


def seen(*batches, settings=SETTINGS, at=NOW):
    observer = MonitorState(settings, NOW)
    for role, messages in batches:
        observer.take(role, messages, NOW)
    return observer.view(at)


def test_overspend_raises_the_alert_and_passes_the_ceiling():
    view = seen(("rewards", spending(4.0)))
    assert view.spend.ratio == pytest.approx(4, rel=0.1)
    assert 2 < view.spend.low < view.spend.ratio
    assert view.spend.over_ceiling
    assert "Spend alert" in view.findings[0].text


def test_with_no_ceiling_there_is_only_the_alert():
    spend = seen(
        ("rewards", spending(4.0)), settings=Settings(holdout=0.2, spend_ceiling_ratio="none")
    ).spend
    assert (spend.alert, spend.over_ceiling) == (True, False)


def test_one_user_who_clicks_without_end_is_one_user():
    bot = next(
        user
        for user in "abcdef"
        if Treatment.of(SETTINGS, offline=True).arms.of(user) == "treatment"
    )
    spend = seen(("rewards", spending(1.0) + [reward(SETTINGS, bot, 5.0)] * 5_000)).spend
    assert spend.ratio > 10
    assert not spend.alert


def test_spend_on_users_whom_only_a_boost_reaches_is_not_hidden():
    arms = Treatment.of(SETTINGS, offline=True).arms
    reached = [f"u{n}" for n in range(6_000) if n % 4 == 0 or arms.of(f"u{n}") == "treatment"]
    spend = seen(("rewards", [reward(SETTINGS, user, 1.0) for user in reached])).spend
    assert spend.ratio == pytest.approx(4, rel=0.15)


def test_a_ramp_shrinks_the_treatment_arm():
    ramped = SETTINGS.model_copy(update={"ramp": 25})
    view = seen(("control", [control("ramp", 25, NOW - 1)]), ("rewards", spending(3.0, ramped)))
    assert view.spend.ratio == pytest.approx(3, rel=0.15)
    assert view.lift.users == (600, 600)


def test_the_window_slides_by_record_time():
    rewards = ("rewards", spending(4.0, ts=NOW - 590_000))
    assert seen(rewards).spend.alert
    later = seen(rewards, at=NOW + 30_000)
    assert (later.spend.alert, later.users) == (False, 0)


def test_setting_the_mode_starts_the_window_again_after_a_restart_too():
    rewards, order = ("rewards", spending(4.0, ts=NOW - 9)), ("control", [control("mode", "live")])
    assert not seen(rewards, order).spend.alert
    assert not seen(order, rewards).spend.alert
    assert seen(rewards, ("control", [control("pin", True)])).spend.alert


@pytest.mark.parametrize("wrong", [{"holdout": 0.6}, {"salt": "other"}, {"ramp": 20}])
def test_settings_unlike_the_workers_blind_the_guard_and_never_trip_it(wrong):
    view = seen(("rewards", spending(1.0)), settings=SETTINGS.model_copy(update=wrong))
    assert (view.spend.alert, view.lift) == (False, None)
    assert any("not what the workers used" in finding.text for finding in view.findings)


def test_without_a_holdout_it_says_so():
    settings = Settings(holdout=0)
    view = seen(("rewards", spending(4.0, settings)), settings=settings)
    assert view.spend.blind == "there is no holdout"


def test_users_with_no_reward_count_as_zeros_and_bad_records_are_skipped():
    actions = [action(SETTINGS, f"u{number}") for number in range(6_000)]
    bad = [message(b"\xff"), message(b'{"cost": 1e999}'), message(b"[]")]
    view = seen(("actions", actions), ("rewards", bad + spending(1.0)))
    assert (view.users, view.unreadable) == (6_000, 3)
    assert view.lift.cost.treatment == pytest.approx(0.5, rel=0.05)


def test_a_million_users_fit_in_a_few_megabytes():
    users = np.random.default_rng(2).integers(0, 2**63, 1_000_000).tolist()
    audience = Audience()
    tracemalloc.start()
    for user in users:
        audience.see(user, "holdout", 1, 0, 1.0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 300 * KEPT_USERS
    assert audience.census().users == pytest.approx(1_000_000, rel=0.03)
