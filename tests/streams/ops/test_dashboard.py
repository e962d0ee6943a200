from dataclasses import replace

import pytest
from playwright.sync_api import expect

from disa.evidence import Change, Choice, Forecast
from disa.learn import LearnConfig, fit_estimator
from disa.lineage import Lineage
from disa.model import Model
from disa.report import examine, render
from disa.state_names import state_names
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from streams.kafka.backlog import Unread
from streams.models.files import read_model
from streams.models.summary import summarise
from streams.ops.monitor.dashboard import page_routes
from streams.ops.monitor.service import Monitor
from streams.ops.monitor.state import MonitorState
from streams.ops.telemetry.http import Server
from streams.settings import Settings
from streams.treatment import Treatment
from tests.streams.ops.records import (
    HOSTILE,
    NOW,
    action,
    aiming,
    clicks,
    control,
    message,
    partition,
    reward,
    worker,
)
from tests.support.plans import MODEL

SETTINGS = Settings(mode="live", ramp=100, spend_target="none", holdout=0.5)


@pytest.fixture
def site(browser):
    """The page, its monitor and its server. It fails on a script error or a foreign request."""
    monitor, page, errors, urls = Monitor(SETTINGS), browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda entry: "view.json" in entry.location["url"] or errors.append(entry))
    page.on("request", lambda request: urls.append(request.url))
    monitor._unanswered_since = None  # as if Kafka had answered
    with Server("127.0.0.1", 0, page_routes(monitor)) as server:
        page.goto(server.url)
        yield page, monitor, server
        page.close()
    assert errors == []
    assert {url.rpartition("/")[0] for url in urls} == {server.url}


def models():
    data = log_trajectories(REFERENCE, 100, 0, requests=True, exploration=0.5)
    model = fit_estimator(None, data, LearnConfig(requests=True), 0).model
    for version, new in ((1, -2.5), (2, -2.25)):
        info = {"round": {"log_likelihood": {"new": new, "one_state": -3.0}}}
        yield message(replace(model, version=version, info=info).dumps())


def busy_observer():
    observer, arms, then = (
        MonitorState(SETTINGS, NOW - 60_000),
        Treatment.of(SETTINGS, offline=True).arms,
        NOW - 6_000,
    )
    for second in range(0, 11, 2):
        ts = NOW - 10_000 + 1_000 * second
        totals = {"in": 250 * second, "refused:late": 7}
        status = worker(ts, HOSTILE[0], inputs=[clicks(42)], partitions=[partition(0, ts, totals)])
        observer.take("status", [message(status)], NOW)
    for number in range(2_000):
        user, scenario = f"u{number}", HOSTILE[number % 4]
        revenue = 30.0 if arms.of(user) == "treatment" else 10.0
        belief = [0.1, 0.1, 0.8] if number % 4 else [0.8, 0.1, 0.1]
        observer.take("actions", [action(SETTINGS, user, 10.0, belief, then)], NOW)
        observer.take("rewards", [reward(SETTINGS, user, 2.0, revenue, scenario, then)], NOW)
    observer.take("models", list(models()), NOW)
    return observer


def test_the_page_goes_from_empty_to_live_without_a_reload(site):
    page, monitor, _ = site
    expect(page.locator("#health")).to_have_text("Connecting")
    monitor.view = MonitorState(SETTINGS, NOW).view(NOW - 1)
    expect(page.locator("#health")).to_have_text("Unhealthy")
    expect(page.locator("#findings")).to_contain_text("No worker reports")

    monitor.view = view = busy_observer().view(NOW)
    expect(page.locator("#health")).to_have_text("Healthy")
    revenue = view.lift.revenue
    assert revenue.low < 20 < revenue.high
    for panel, words in {
        "tiles": "Refused events7",
        "rates": "events 250",
        "lag": "all inputs 42",
        "money": "revenue",
        "lift": f"+{revenue.low:.3g} to +{revenue.high:.3g}",
        "spend": f"{view.spend.ratio:.2f}×",
        "states": "75%",
        "deltas": "δ = 10 boost100%",
        "models": "model −2.25",
        "partitions": "ads.clicks[0]",
    }.items():
        expect(page.locator(f"#{panel}")).to_contain_text(words)
    assert not {"NaN", "null", "undefined"} & set(page.locator("body").inner_text().split())

    assert set(page.locator("#scenarios td:first-child").all_text_contents()) == set(HOSTILE)
    assert page.locator("#processes td").first.text_content() == HOSTILE[0]
    assert page.evaluate("[window.hacked, document.scripts.length]") == [None, 1]

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert overflowing(page, "section, section > div") == []


def overflowing(page, selector):
    script = "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.textContent)"
    return page.locator(selector).evaluate_all(script)


def test_figures_at_their_limits_are_worded_as_a_person_would(site):
    page, monitor, _ = site
    settings = Settings(holdout=0.05, spend_target=1.2)
    observer, slow = MonitorState(settings, NOW - 60_000), [0] * 13 + [9]
    choice = Choice(HOSTILE[0], "boost", "It pays.")
    forecast = Forecast(True, "Shown.", Change(0.097, 0.053, 0.141), Change(), categories=(choice,))
    last = worker(latency_counts=slow, spend=aiming(1.2), forecast=forecast)
    observer.take("status", [message(worker(NOW - 2_000)), message(last)], NOW)
    observer.take("models", [message(MODEL.read_bytes())], NOW)
    names = ["a" * 210, *[f"s{number}" for number in range(99)]]
    observer.take(
        "rewards", [reward(settings, f"u{n}", 0.1, 3.3, names[n]) for n in range(100)], NOW
    )
    monitor.view = observer.view(NOW)
    for panel, words in {
        "tiles": "over 300 s",
        "forecast": f"+5.3% to +14.1%Spend+0.0%+0.0% to +0.0%Shown.CategoryGetsWhy{HOSTILE[0]}",
        "lift": "too few users",
        "spend": "too few users to say",
        "target": "1.20×",
        "scenarios": "and 68 more",
    }.items():
        expect(page.locator(f"#{panel}")).to_contain_text(words)
    assert page.locator("#lift tr", has_text="ROI").locator("td").all_text_contents()[1:4] == [
        "33",
        "33",
        "0",
    ]
    assert overflowing(page, "section > div") == []

    observer.take_backlog([Unread("ads.clicks", 0, True, 777, 0)])
    monitor.view = observer.view(NOW + 7_000)
    expect(page.locator("#lag")).to_contain_text("all inputs 777")


@pytest.mark.slow
def test_the_page_describes_the_model_that_is_served_in_the_report_s_words(site):
    page, monitor, _ = site
    served, observer = read_model(MODEL), MonitorState(SETTINGS, NOW - 60_000)
    observer.take("models", list(models()), NOW)
    observer.take(
        "status", [message(worker(model=served.version, file_model=summarise(served)))], NOW
    )
    beliefs = [[float(i == state) for i in range(served.states)] for state in range(served.states)]
    observer.take(
        "actions",
        [action(SETTINGS, f"u{n}", 1, b, model=served.version) for n, b in enumerate(beliefs)],
        NOW,
    )
    monitor.view = observer.view(NOW)
    expect(page.locator("#models")).to_contain_text(f"version {served.version} from a file")
    shown = [
        text.partition(" if shown")[0]
        for text in page.locator("#states .share").all_text_contents()
    ]
    assert [name.partition(": ")[0] for name in shown] == [
        f"state {n}" for n in range(served.states)
    ]
    assert len({name.partition(": ")[2] for name in shown}) == served.states

    names = ["a" * 210, *[f"s{number}" for number in range(40)]]
    steps = [{"ts": 0, "scenario": name, "purchases": 1 + (len(name) > 9)} for name in names]
    report = page.context.browser.new_page()
    report.set_content(render(examine(served, [{"id": 1, "steps": steps}]), "log"))
    assert report.locator("#states thead .chip").all_text_contents() == shown
    expect(report.locator("#attribution")).to_contain_text("and 9 more")
    assert overflowing(report, "#attribution .scroll, #paths .scroll") == []
    report.close()


def test_old_figures_are_not_passed_off_as_live(site):
    page, monitor, server = site
    monitor.view = MonitorState(SETTINGS, NOW).view(NOW)
    expect(page.locator("#health")).to_have_text("Unhealthy")
    server.shutdown()
    server.server_close()
    expect(page.locator("#health")).to_have_text("The dashboard does not answer")


def test_it_leads_with_the_answer_which_stands_when_traffic_has_ended(site):
    page, monitor, _ = site
    observer = busy_observer()
    monitor.view = before = observer.view(NOW)
    expect(page.locator("#answer")).to_contain_text("Live for 100%")
    expect(page.locator("#answer .figure")).to_contain_text("DISA is earning: revenue +")

    later, totals = NOW + 2 * 3_600_000, before.report.totals
    statuses = [worker(ts, partitions=[partition(0, ts, totals)]) for ts in (later - 2_000, later)]
    observer.take("status", list(map(message, statuses)), later)
    observer.take("control", [control("pin", True, later)], later)
    restored = Model.loads(next(models()).value)
    restored = replace(restored, version=9, lineage=Lineage("rollback", restores=1))
    observer.take("models", [message(restored.dumps())], later)
    monitor.view = observer.view(later)
    for words in (
        "Traffic has ended",
        "is pinned",
        "9 is a rollback to model 1",
        before.answer.earning,
    ):
        expect(page.locator("#answer")).to_contain_text(words)


def test_no_figure_shows_while_it_loads_and_a_selection_outlasts_a_refresh(site):
    page, monitor, _ = site
    observer = busy_observer()
    monitor.view = observer.view(NOW, loading=True)
    expect(page.locator("#health")).to_contain_text("Loading")
    expect(page.locator("main")).to_be_hidden()
    monitor.view = observer.view(NOW)
    expect(page.locator("#scenarios")).to_contain_text("treatment")  # paid before its start too
    page.locator("#answer .figure").select_text()
    monitor.view = observer.view(NOW + 3_000)
    expect(page.locator("#updated")).to_contain_text(":03 UTC")
    assert page.evaluate("getSelection().toString()").startswith("DISA is earning")


def test_a_belief_is_named_by_the_model_that_made_it():
    observer, first = MonitorState(SETTINGS, NOW), Model.loads(next(models()).value)
    emission = {name: table[::-1] for name, table in first.estimator.emission.items()}
    turned = replace(first, version=2, estimator=replace(first.estimator, emission=emission))
    assert state_names(turned)[0] != state_names(first)[0]
    observer.take("models", [message(first.dumps())], NOW)
    observer.take("actions", [action(SETTINGS, "ann", 1, [1, 0, 0], model=1)], NOW)
    observer.take("models", [message(turned.dumps())], NOW)
    assert [each.name for each in observer.view(NOW).states] == state_names(first)[:1]


def test_the_largest_scenario_comes_first_however_late_it_came():
    observer = MonitorState(SETTINGS, NOW)
    paid = [reward(SETTINGS, "ann", 0, 1, f"s{number}") for number in range(41)]
    observer.take("rewards", [*paid, reward(SETTINGS, "ann", 0, 4_000, "zz")], NOW)
    rows = [(name, money.revenue) for name, _, money in observer.view(NOW).scenarios]
    assert (rows[0], rows[-1]) == (("zz", 4_000), ("and 10 more", 10))


def test_without_a_worker_the_mode_is_the_last_one_reported_or_unknown():
    observer = MonitorState(SETTINGS, NOW)
    assert observer.view(NOW).report.mode == "unknown"
    observer.take("status", [message(worker(mode="shadow"))], NOW)
    assert observer.view(NOW + 60_000).report.mode == "shadow"
