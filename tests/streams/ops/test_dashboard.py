import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from disa.learn import LearnConfig, fit_estimator
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from streams.messages.arms import Arms
from streams.ops.monitor.dashboard import page_routes
from streams.ops.monitor.service import Monitor
from streams.ops.monitor.state import MonitorState
from streams.ops.telemetry.http import Server
from streams.settings import Settings
from tests.streams.ops.records import (
    HOSTILE,
    NOW,
    action,
    clicks,
    message,
    partition,
    reward,
    worker,
)

SETTINGS = Settings(holdout=0.5)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Chromium is not on PATH; `make browser` installs it on Debian")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def site(browser):
    """The page, its monitor and its server. It fails on a script error or a foreign request."""
    monitor, page, errors, urls = Monitor(SETTINGS), browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda entry: "view.json" in entry.location["url"] or errors.append(entry))
    page.on("request", lambda request: urls.append(request.url))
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
    observer, arms, then = MonitorState(SETTINGS, NOW - 60_000), Arms(SETTINGS), NOW - 6_000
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
        "tiles": "Dead letters7",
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


def test_old_figures_are_not_passed_off_as_live(site):
    page, monitor, server = site
    monitor.view = MonitorState(SETTINGS, NOW).view(NOW)
    expect(page.locator("#health")).to_have_text("Unhealthy")
    server.shutdown()
    server.server_close()
    expect(page.locator("#health")).to_have_text("The dashboard does not answer")
