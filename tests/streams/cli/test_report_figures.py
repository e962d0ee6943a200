"""Each figure of the report has one meaning, and its labels can be read."""

from itertools import combinations

import numpy as np
import pytest

from disa.method_table import method_of
from disa.report import examine, figures, render
from disa.steps import Trajectories
from streams.models.files import read_model
from streams.settings import Settings
from streams.trajectories.refunds import Refunds
from tests.support.commands import disa, write_lines
from tests.support.logs import impression
from tests.support.plans import MODEL


@pytest.fixture(scope="module")
def records():
    """Each key comes back for three trajectories."""
    rng = np.random.default_rng(0)
    return [
        {
            "id": f"{user}-{visit}",
            "user_id": f"u{user}",
            "category_id": "c",
            "steps": [
                {"ts": visit * 10**8 + at * 40_000, "scenario": "home", "shown": True}
                | {"purchases": int(rng.random() < 0.05), "clicks": int(rng.random() < 0.1)}
                for at in range(3)
            ],
        }
        for user in range(500)
        for visit in range(3)
    ]


@pytest.fixture(scope="module")
def findings(records):
    return examine(read_model(MODEL), records)


def test_the_check_holds_out_what_training_does(findings, records):
    _, held_out = method_of(findings.model.recipe).split(Trajectories.from_records(records))
    assert (findings.check.trajectories, findings.check.steps) == (len(held_out), 3 * len(held_out))
    assert len(held_out) % 3 == 0


def test_a_state_is_credited_with_the_purchases_that_the_table_of_states_gives_it(
    findings, records
):
    model, data = findings.model, Trajectories.from_records(records)
    posterior = model.tracker.filter.run(data, model.features.chains(data)).posterior
    credited = {line.name: line.last_touch for line in findings.credits.by_state.lines(99)}
    for state in findings.states:
        assert credited[state.title] == pytest.approx(posterior[state.index] @ data.purchases)
        assert not (state.role and "in buying" in state.name)


def test_no_label_covers_another(findings, monkeypatch):
    drawn = []
    monkeypatch.setattr(figures, "data_uri", drawn.append)
    render(findings, "log")
    assert len(drawn) > 1
    for axes in drawn:
        axes.get_figure().canvas.draw()
        boxes = [text.get_window_extent() for text in axes.texts]
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.slow
def test_revenue_is_net_of_refunds(tmp_path):
    events = []
    for number in range(10):
        ad = impression("i", number, f"u{number}")
        order = ad | {"type": "purchase", "price": 100}
        back = order | {"type": "refund", "ts": ad["ts"] + 10**9, "price": 50}
        events += [ad, order, back | {"category_id": None} if number % 2 else back]
    disa("replay", write_lines(tmp_path / "log.jsonl", events), "--out", tmp_path, "--no-learn")
    disa("report", MODEL, "--data", tmp_path, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<b>500.00</b>revenue, net of refunds" in page
    assert "500.00 was refunded" in page
    assert "1,000.00" not in page
    assert Refunds(str(tmp_path / "log.jsonl"), Settings()).taken_off is None
