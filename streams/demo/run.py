"""Starts the demo's processes, plays the ad system against them, and shows what comes of it."""

import asyncio
import shlex
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path

import orjson
from rich.console import Console

from disa.study.marketplace import KIND
from disa_client.kafka.reader import Reader
from disa_client.wall_clock import now_ms
from streams.broker import LocalBroker, free_port
from streams.dealing import Dealing
from streams.demo.ad_server import serve_page
from streams.demo.ad_system import FOLLOWED, AdSystem
from streams.demo.summary import summarise
from streams.errors import DisaError
from streams.kafka.control import write_control
from streams.kafka.topics import all_roles, ensure_topics
from streams.kafka.writer import Writer
from streams.models.live import LiveState, open_live
from streams.ops.monitor.lift import read_comparison
from streams.process.children import Child
from streams.serving import resolve
from streams.settings import Settings
from streams.terminal import progress_bars

_DAY_MS = 86_400_000
_DEMO_DEFAULTS = {
    "mode": "live",
    "ramp": 100,
    "holdout": 0.5,
    "learn_every_s": 2,
    "sample_trajectories": 20_000,
    "partitions": 2,
    "batch_ms": 10,  # each page waits for its actions
}
_DEMO_NEEDS = {
    "idle_s": 0,  # a pause between cohorts is not silence in the shoppers' time
    "grace_s": 2 * 86_400,  # a cohort goes page by page, so its times are this far out of order
    "security_protocol": "PLAINTEXT",
    "http_port": None,
}
_COHORT = 10_000
_STAGE_MS, _RESTING_MS = 12 * _DAY_MS, 4 * _DAY_MS
"""From the start of a stage of the demo until it is sealed, and from then until the next."""
_ROUNDS = (8_000, 20_000, 10_000, 20_000, 20_000)
"""The shoppers before each. The first is for a model, and for what the strategies cost."""


def run_demo(
    settings: Settings, shoppers: int, seconds: float | None, seed: int, *, stay: bool = False
) -> None:
    console = Console(highlight=False, soft_wrap=True)
    if not (serving := resolve(settings)).issues_plans:
        settings = settings.model_copy(update={"requests": True})
    if serving.obstacle:
        settings = settings.model_copy(update={"spend_target": "none"})
    given = settings.model_dump(exclude_defaults=True)
    unset = {name: value for name, value in _DEMO_DEFAULTS.items() if name not in given}
    settings = settings.model_copy(update=unset | _DEMO_NEEDS)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="disa-demo-")))
        console.print(
            "Starting Kafka, a worker and the learner. The shoppers are simulated, and many buy "
            "with no ad. To end in minutes, this shop is much kinder to ads than a real one."
        )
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
        play = _Play(settings, children, console, seed, time.monotonic() + (seconds or inf))
        dealing = asyncio.run(play.run(counts, shoppers))
        arms, _ = asyncio.run(read_comparison(settings, since_ms=0))
        summarise(dealing, arms, console)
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
    """First the experiment, until it shows a gain. Then that gain is measured on new shoppers."""

    def __init__(
        self,
        settings: Settings,
        children: list[Child],
        console: Console,
        seed: int,
        deadline: float,
    ) -> None:
        self._settings = settings
        self._children = children
        self._bars = progress_bars(console)
        self._seed = seed
        self._deadline = deadline
        self._shoppers = self._now_ms = 0

    def _check(self) -> None:
        for child in self._children:
            child.check()

    async def run(self, counts: dict[str, int], measured: int) -> Dealing:
        settings = self._settings
        self._now_ms = now_ms() - (len(_ROUNDS) + 1) * (_STAGE_MS + _RESTING_MS)
        async with (
            open_live(settings) as live,
            Reader.of(settings, {role: counts[role] for role in FOLLOWED}) as reader,
            Writer(settings) as writer,
        ):
            ads = AdSystem(live, reader, writer, self._check)
            with self._bars:
                await self._experiment(ads, live)
                # Setting the mode again restarts the comparison, and the pin keeps it to one model.
                orders = {"pin": True, "mode": settings.mode}
                await write_control(writer, settings, orders, "the demo measures")
                await self._play(ads, "Measuring against the holdout", measured)
            return live.serving.dealing

    async def _experiment(self, ads: AdSystem, live: LiveState) -> None:
        await ads.await_deal()
        for shoppers in _ROUNDS:
            await self._play(ads, "Experimenting", shoppers)
            bar = self._bars.add_task("Learning", total=1)
            await ads.await_round()
            await ads.await_deal()
            self._bars.advance(bar)
            forecast = live.serving.dealing.forecast
            self._bars.console.print(f"After {self._shoppers:,} shoppers: {forecast}", markup=False)
            if forecast.served:
                return
            if time.monotonic() > self._deadline:
                raise DisaError("there is nothing to compare: time is up (try more --seconds)")
        raise DisaError("there is nothing to compare: the experiment has shown no gain")

    async def _play(self, ads: AdSystem, title: str, shoppers: int) -> None:
        """A cohort that has begun is played to its end."""
        bar, requests = self._bars.add_task(title, total=shoppers), self._settings.requests
        for done in range(0, shoppers, _COHORT):
            count = min(_COHORT, shoppers - done)
            cohort = KIND.shoppers(count, self._seed * 1_000_003 + self._shoppers)
            place = KIND.scenarios, self._shoppers, self._now_ms
            while len(cohort):
                await ads.report(
                    serve_page(cohort, ads.cache.lookup, *place, requests=requests).events
                )
                self._bars.update(bar, completed=done + count - len(cohort))
            self._shoppers += count
            if (late := time.monotonic() > self._deadline) or done + count == shoppers:
                await ads.skip_to(self._now_ms + _STAGE_MS)
                self._now_ms += _STAGE_MS + _RESTING_MS
            if late:
                return
