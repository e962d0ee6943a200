"""What the censored recipe makes of a log before it fits."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.gains.traffic import coming_back, still_open
from disa.methods.planning.episodes import GONE, SEALED, build_episodes, by_key
from disa.plans import Layout, Plan, deck
from disa.steps import Trajectories
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE
from disa.training.heldout import split
from disa.training.vocabulary import choose_features
from tests.support.plans import CONFIG, explored

HOUR = 3_600_000
LAYOUT = {"scenarios": [], "gap_edges_ms": [60_000], "deltas": [0.1, 1, 10]}


def episodes_of(log):
    return build_episodes(choose_features(None, log, CONFIG), log)


def record(user, *hours, plan="20", **step):
    steps = [{"ts": int(at * HOUR), "next_plan": plan, **step} for at in hours]
    return {"id": f"{user}{hours}", "user_id": user, "plan_layout": LAYOUT, "steps": steps}


def test_a_return_is_joined_only_if_it_is_soon_and_could_not_have_been_missed():
    keys = {
        "soon": [(0,), (5,)],
        "days": [(0,), (72,)],
        "unwatched": [(90,), (95,)],
        "end": [(99,)],
    }
    records = [record(user, *hours) for user, visits in keys.items() for hours in visits]
    episodes = episodes_of(Trajectories.from_records(records))
    found = sorted(zip(episodes.lengths.tolist(), episodes.ending.tolist(), strict=True))
    assert found == [(1, SEALED), (1, SEALED), (1, GONE), (1, GONE), (2, GONE)]


def test_users_who_come_back_days_later_start_anew_and_stay_on_one_side_of_the_split():
    log = explored(3_000)
    again = coming_back(log)
    assert len(episodes_of(again)) == pytest.approx(len(episodes_of(log)), rel=0.03)
    training, held_out = split(by_key(again))
    assert len(held_out)
    assert not set(training.keys) & set(held_out.keys)


def test_weights_make_up_for_the_trajectories_that_are_still_open():
    log = explored(20_000)
    log = log.take(np.unique(log.keys, return_index=True)[1])
    hours = log.ts_ms[log.lengths.cumsum() - 1] - log.ts_ms[log.lengths.cumsum() - log.lengths]
    log = log.take(hours < 2 * HOUR)
    episodes = episodes_of(still_open(log, hours=3))
    assert episodes.lengths.mean() < 0.93 * log.lengths.mean()
    weighed = np.average(episodes.lengths, weights=episodes.weight)
    assert weighed == pytest.approx(log.lengths.mean(), rel=0.025)


def test_plans_count_only_if_the_impressions_show_them_applied():
    log = explored(1_000)
    assert episodes_of(log).followed
    assert episodes_of(
        play_plans(REFERENCE, None, 1_000, 0, exploration=1, applied=0.3).log
    ).followed
    own_deltas = np.random.default_rng(0).permutation(log.delta)
    for delta in (np.ones(len(log.delta)), own_deltas):
        episodes = episodes_of(replace(log, delta=delta))
        assert (episodes.followed, np.unique(episodes.cells).tolist()) == (False, [1])


def test_an_ad_server_that_reads_only_the_single_delta_is_learned_as_such():
    records = [record(f"u{n}", 0, 1, delta=10, next_delta=10) for n in range(5)]
    for each in records:
        each["steps"][0]["delta"] = 1
    episodes = episodes_of(Trajectories.from_records(records))
    assert episodes.followed
    assert (episodes.cells[episodes.last_wait, :-1] == 2).all()


@pytest.mark.parametrize("plan", ["2", "23", "2 0", "2x", "２0"])
def test_a_plan_that_does_not_fit_its_layout_is_refused(plan):
    with pytest.raises(ValueError, match=r"trajectory 1: the plan .* does not fit"):
        Trajectories.from_records([record("u", 0, plan=plan)])


def test_plans_survive_joining_parts_and_a_change_of_layout():
    parts = [Trajectories.from_records([record("u", 0, 1, plan=plan)]) for plan in ("20", "01")]
    old = Trajectories.from_records([{"id": "old", "steps": [{"ts": 0, "next_delta": 10}]}])
    issued, plans = Trajectories.concat([*parts, old]).plans_issued()
    wider = Layout(("home",), (30_000, 60_000), (10, 1, 0.1))
    texts = [Plan(wider, plans[at].on(wider).tobytes()).text() for at in issued]
    assert texts == ["002 002", "002 002", "221 221", "221 221", "000 000"]


def test_the_deck_never_changes():
    """Stored actions name its plans by their place."""
    layout = Layout(("home",), CONFIG.gap_edges_ms, (0.1, 1, 10))
    texts = [Plan(layout, plan.tobytes()).text() for plan in deck(layout)]
    assert texts[:24] == ["2222222222 2222222222"] * 16 + ["1111111111 1111111111"] * 8
    assert (texts[24], texts[63]) == ("1111111111 2222220020", "2200222002 2022200000")
