"""The page and the command, for every kind of model and data."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import orjson
import pytest
import typer
from typer.testing import CliRunner

from disa.learn import LearnConfig, learn_round
from disa.methods.spova.q_network import QNetwork
from disa.report import examine, render
from disa.steps import Trajectories
from streams.cli import report
from streams.errors import DisaError
from tests.support.paths import SHARED_DATA

TAOBAO = SHARED_DATA / "taobao-user-behavior.csv"


class Page(HTMLParser):
    """The text, tags, links and table rows, as a browser would read them."""

    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.links, self.rows = "", [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        if tag == "table":
            self.rows.append([])

    def handle_data(self, data):
        self.text += data
        if self.rows and self.rows[-1]:
            self.rows[-1][-1] += data.strip("\n")

    def row(self, label):
        return next(row[1:] for row in self.rows if row[:1] == [label])


def page_of(model, records):
    page = Page(render(examine(model, records), "log"))
    assert not re.search(r"\b(nan|inf|None)\b", page.text)
    assert all(link.startswith(("data:", "#")) for link in page.links)
    return page


def number(cell):
    return float(cell.replace(",", "").rstrip("%"))


def with_policy(model, boosted):
    """A policy that boosts where `boosted` holds most of the belief, and otherwise restrains."""
    context = 0 if model.recipe == "paper" else 2 + len(model.scenarios) * model.requests
    on = np.eye(model.states)[boosted]
    eta = np.concatenate([1 - on, np.zeros_like(on), on]).astype(np.float32)
    width = model.states + context
    weights = (np.zeros((1, width), np.float32), np.zeros((len(eta), 1), np.float32))
    biases = (np.zeros(1, np.float32), eta)
    return replace(model, policy=QNetwork((0.1, 1.0, 10.0), (True,) * 3, weights, biases, 1.0, 8))


def test_the_page_states_the_models_own_tables_and_sums(lab):
    records = lab.fitted().records[:2500]
    page = page_of(with_policy(lab.true_model(), 2), records)
    assert "Hidden states found." in page.text
    assert page.row("Journeys that start here") == ["73%", "24%", "3.0%"]
    assert page.row("Back within 1 min") == ["10%", "65%", "25%"]
    first = "state 0: responds least (awareness)"
    unshown, shown, choices, _ = [row[1:] for row in page.rows if row[:1] == [first]]
    assert (unshown, shown) == (["96%", "4.0%", "0%"], ["70%", "25%", "5.0%"])
    assert choices[:3] == ["100%", "0%", "0%"]
    credit, baseline, revenue = map(number, page.row("Total")[:3])
    assert credit + baseline == pytest.approx(revenue, abs=0.011)
    assert revenue == sum(step["revenue"] for record in records for step in record["steps"])
    assert page.tags.count("img") == 2 + 1 + 4  # moves, stages, and scenarios by bid ratios


def test_stages_rise_in_reward_and_the_map_shows_the_policy(lab):
    log = lab.fitted()
    found = examine(with_policy(lab.true_model(), 2), log.records)
    assert [stage.state.label for stage in found.stages] == ["awareness", "search", "interest"]
    assert found.stages[2].reward > 2 * max(stage.reward for stage in found.stages[:2])
    overall = sum(stage.share * stage.reward for stage in found.stages)
    assert overall == pytest.approx(log.data.reward.mean())
    assert found.projection.explained.sum() == pytest.approx(1)
    panels = found.policy_map.panels
    assert {(p.scenario, p.ratio) for p in panels} == {
        (scenario, ratio) for scenario in ("home", "feed") for ratio in (0.02, 0.1)
    }
    assert found.policy_map.actions(np.eye(3), panels[0]).tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("settings", "images"),
    [
        ({"states": 1}, 0),
        ({"states": 2, "requests": False}, 1 + 1 + 2),
        ({"states": 9, "recipe": "paper"}, 0 + 1 + 1),
        ({"states": 4, "recipe": "paper", "requests": False}, 3 + 1 + 1),
    ],
)
def test_any_recipe_and_number_of_states(lab, settings, images):
    log = lab.fitted(count=100, **settings)
    page = page_of(with_policy(log.model, 0), log.records)
    assert len(page.row("Journeys that start here")) == settings["states"]
    assert page.tags.count("img") == images
    assert number(page.row("Total")[2]) == log.data.revenue.sum()
    assert ("Ads seen so far in home" in page.text) == ("recipe" in settings)


def test_ad_features_have_their_expected_values(lab):
    ads = [50.0] * 4 + [None] * 12
    records = [
        record | {"steps": [step | {"ads": ads} for step in record["steps"]]}
        for record in lab.simulate(lab.reference, 40, 0)
    ]
    config = LearnConfig(recipe="paper", states=1, ad_features=True, policy_steps=0)
    page = page_of(learn_round(None, Trajectories.from_records(records), config, 0).model, records)
    assert page.row("Price of the candidates, mean") == ["50.00"]
    assert "Bid of the candidates" not in page.text


def test_the_page_says_that_it_found_no_state(lab):
    log = lab.fitted("stateless", 1500, recipe="funnel")
    page = page_of(log.model, log.records)
    assert "No hidden state found." in page.text
    assert not re.search("awareness|interest", page.text)


def test_states_that_only_count_impressions_get_no_names(lab):
    log = lab.fitted(recipe="paper")
    page = page_of(log.model, log.records)
    assert "No hidden state found beyond the last step." in page.text
    assert "The most purchases: state" in page.text
    assert not re.search("awareness|interest", page.text)


@pytest.mark.parametrize("step", [{"ts": 0}, {"ts": 2**53, "shown": False}])
def test_a_single_bare_step_is_enough(lab, step):
    page = page_of(lab.true_model(), [{"id": 1, "steps": [step]}])
    for words in ("Too little data", "holds no purchase", "has no policy", "does not know"):
        assert words in page.text


def test_users_text_stays_text(lab):
    names = ("<script>alert(1)</script>", 'a"b\n$\\frac{$ =1+1 {{ 7 }}')
    model = lab.true_model(replace(lab.reference, scenarios=names))
    steps = [{"ts": 0, "scenario": name, "purchases": 1} for name in names]
    record = {"id": 1, "user_id": "<u>me", "category_id": "<s>shoes", "steps": steps}
    page = Page(render(examine(with_policy(model, 0), [record]), "<em>log"))
    assert not {"script", "u", "s", "em"} & set(page.tags)
    for text in (*names, "<u>me", "<s>shoes", "<em>log"):
        assert text in page.text


def run(*arguments):
    app = typer.Typer()
    app.command()(report.report)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_command_names_what_is_wrong_and_writes_nothing(lab, tmp_path):
    model, data, out = tmp_path / "model.json", tmp_path / "log.jsonl", tmp_path / "out.html"
    model.write_bytes(lab.true_model().dumps())
    for content, cause in ((b"", "no trajectories"), (b'{"id": 1}', "trajectory 1: .*steps")):
        data.write_bytes(content)
        with pytest.raises(DisaError, match=cause):
            run(model, "--data", data, "--out", out)
    data.write_bytes(orjson.dumps({"id": 1, "steps": [{"ts": 0}]}))
    for target, cause in ((tmp_path, "is a folder"), (data, "overwritten"), (model, "overwritten")):
        with pytest.raises(DisaError, match=cause):
            run(model, "--data", data, "--out", target)
    with pytest.raises(DisaError, match="cannot use the model"):
        run(data, "--data", data, "--out", out)
    assert not out.exists()


@pytest.mark.skipif(not TAOBAO.exists(), reason="the Taobao log is not here")
def test_real_shoppers_from_replay_to_page(tmp_path):
    from streams.cli.main import app

    log = tmp_path / "log.csv"
    log.write_text("\n".join(TAOBAO.read_text().splitlines()[:5000]))
    options = [
        "--columns=user_id=1,item_id=2,category_id=3,type=4,ts=5",
        "--kinds=pv=impression,cart=click,fav=click,buy=purchase",
    ]
    replay = ["replay", str(log), f"--out={tmp_path}", *options]
    assert CliRunner().invoke(app, replay, catch_exceptions=False).exit_code == 0
    summary = orjson.loads((tmp_path / "summary.json").read_bytes())
    out = tmp_path / "pages" / "report.html"
    result = run(tmp_path / "model.json", "--data", tmp_path, "--out", out)
    assert f"from {summary['trajectories']:,} trajectories" in result.output
    page = Page(out.read_text(encoding="utf-8"))
    credit, baseline, purchases, last_touch = map(number, page.row("Total")[:4])
    assert credit + baseline == pytest.approx(purchases, abs=0.11)
    assert purchases == last_touch == summary["purchases"]["attributed"]
    left_out = summary["purchases"]["unattributed"]
    assert f"{left_out} of the log's {left_out + purchases:.0f} purchases are left out" in page.text
    for words in ("this page counts purchases", "has no policy", "from impressions alone"):
        assert words in page.text
