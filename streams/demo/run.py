"""Starts the demo's processes, plays the ad system against them, and shows what comes of it."""

import asyncio
import shlex
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path

import numpy as np
import orjson
from rich.console import Console

from disa.study.world import REFERENCE
from disa_client.control import control_record
from disa_client.kafka.reader import Reader
from disa_client.wall_clock import now_ms
from streams.broker import LocalBroker, free_port
from streams.demo.ad_system import AdSystem
from streams.demo.shoppers import Shoppers
from streams.demo.summary import progress_line, require_policy, summarise
from streams.kafka.topics import all_roles, ensure_topics
from streams.kafka.writer import Writer
from streams.ops.monitor.lift import read_comparison
from streams.process.children import Child
from streams.serving import resolve
from streams.settings import Settings

_DEMO_DEFAULTS = {
    "mode": "live",
    "ramp": 100,
    "holdout": 0.5,
    "learn_every_s": 5,
    "partitions": 2,
    "spend_alert_ratio": 2,
    "spend_ceiling_ratio": 3,
    "batch_ms": 10,  # each round waits for its actions
}
_THREE_TOPICS_DEFAULTS = {
    "first_fit_trajectories": 20_000,
    "learn_every_s": 10,
    "spend_window_s": 300,
    "spend_period_s": 10,
}
_DEMO_NEEDS = {
    "idle_s": 0,  # a pause between rounds is not silence in the shoppers' time
    "grace_s": 3_600,  # a round spans up to this much of their time
    "security_protocol": "PLAINTEXT",
    "http_port": None,
}
_DAYS_AGO = 30
_NEWCOMERS = 400
_NEWCOMERS_AT_FIRST = 150
"""Fewer make the rounds quicker, and so the first trajectories are sealed sooner."""
_LEARNING_LEAD, _LEARNING_PAUSE_S = 4, 0.5
"""With so many times the first fit's shoppers, rounds leave the processor to the learner."""
_LEAVING_S = 25
_SHOW_EVERY_S = 5


def run_demo(
    settings: Settings, shoppers: int, seconds: float | None, seed: int, *, stay: bool = False
) -> None:
    console = Console(highlight=False, soft_wrap=True)
    if not resolve(settings).issues_plans:
        settings = settings.model_copy(update={"requests": True})
    defaults = _DEMO_DEFAULTS | (
        {"spend_target": "none"} if settings.requests else _THREE_TOPICS_DEFAULTS
    )
    unset = {
        name: defaults[name]
        for name in defaults.keys() - settings.model_dump(exclude_defaults=True).keys()
    }
    settings = settings.model_copy(update=unset | _DEMO_NEEDS)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="disa-demo-")))
        console.print("Starting Kafka, a worker and the learner. The shoppers are simulated.")
        kafka = stack.enter_context(LocalBroker(folder / "kafka"))
        settings = settings.model_copy(update={"broker": kafka.address})
        counts = asyncio.run(ensure_topics(settings, all_roles(settings)))
        port = free_port()
        commands: list[list[str | Path]] = [
            ["worker", "--data-dir", folder / "worker"],
            ["learner", "--data-dir", folder / "learner"],
            ["dashboard", "--port", str(port)],
        ]
        children = [
            stack.enter_context(Child(command, settings, folder / f"{command[0]}.log"))
            for command in commands
        ]
        dashboard = f"http://127.0.0.1:{port}/"
        console.print(f"Kafka: {kafka.address}   Dashboard: {dashboard}")
        console.print(f"While this runs, try: {_lift_command(settings, folder)}", markup=False)
        play = _Play(settings, children, console, shoppers, time.monotonic() + (seconds or inf))
        require_policy(ads := asyncio.run(play.run(counts, seed, dashboard)))
        arms, _ = asyncio.run(read_comparison(settings, since_ms=0))
        summarise(ads, arms, console, aimed=settings.target is not None)
        if stay:
            console.print("Kafka and the dashboard stay up until Ctrl-C.")
            with suppress(KeyboardInterrupt):
                children[-1].process.wait()


def _lift_command(settings: Settings, folder: Path) -> str:
    """Its file holds what `disa lift` must know of the demo's settings."""
    names = "broker", "holdout", "salt", "mode", "ramp", "group", "topic_prefix"
    named = {
        name for name in settings.model_dump(exclude_defaults=True) if name.startswith("topic_")
    }
    values = {name: orjson.dumps(getattr(settings, name)).decode() for name in {*names, *named}}
    config = folder / "disa.toml"
    config.write_text("".join(f"{name} = {values[name]}\n" for name in sorted(values)), "utf-8")
    return shlex.join([sys.executable, "-m", "streams", "lift", "--config", str(config)])


class _Play:
    def __init__(
        self,
        settings: Settings,
        children: list[Child],
        console: Console,
        measured_shoppers: int,
        deadline: float,
    ) -> None:
        self._settings = settings
        self._children = children
        self._console = console
        self._measured_shoppers = measured_shoppers
        self._deadline = deadline

    def _check(self) -> None:
        for child in self._children:
            child.check()

    async def run(self, counts: dict[str, int], seed: int, dashboard: str) -> AdSystem:
        settings = self._settings
        start_ms = now_ms() - _DAYS_AGO * 86_400_000
        span_ms = settings.grace_ms - 1_000  # feedback comes within a second of its request
        shoppers = Shoppers(REFERENCE, start_ms, span_ms, np.random.default_rng(seed))
        followed = {role: counts[role] for role in ("actions", "rewards", "models", "control")}
        async with Reader.of(settings, followed) as reader, Writer(settings) as writer:
            ads = AdSystem(REFERENCE, settings, reader, writer, self._check)
            shown_at = time.monotonic()
            while (newcomers := self._newcomers(ads)) or len(shoppers):
                had_policy = ads.serving_policy
                await ads.play_round(shoppers, newcomers)
                if ads.serving_policy and not had_policy:  # this restarts the dashboard's window
                    order = control_record("mode", settings.mode, now_ms(), "the first policy")
                    await writer.write([(settings.topic("control"), 0, [order])])
                enough = shoppers.arrived > _LEARNING_LEAD * settings.first_fit_trajectories
                if enough and not (ads.serving_policy or settings.requests):
                    await asyncio.sleep(_LEARNING_PAUSE_S)
                now = time.monotonic()
                if now - shown_at >= _SHOW_EVERY_S:
                    shown_at = now
                    hours = (shoppers.now_ms - start_ms) / 3.6e6
                    self._console.print(progress_line(ads, hours, dashboard))
                if now > self._deadline:
                    self._console.print(f"Time is up, with {len(shoppers):,} visits cut short.")
                    break
        return ads

    def _newcomers(self, ads: AdSystem) -> int:
        """None near the end, so that those who have come can finish."""
        if time.monotonic() > self._deadline - _LEAVING_S:
            return 0
        if self._settings.requests and not ads.serving_policy:
            return _NEWCOMERS_AT_FIRST
        return min(_NEWCOMERS, self._measured_shoppers - ads.measured)
