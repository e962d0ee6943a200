"""A replay through Kafka and a real worker.

It has topics and a group of its own, deleted afterwards, so it never feeds a live deployment.
The whole log is sent first; the worker then knows that the end of the topics is the end of time.
"""

import asyncio
import secrets
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from msgspec import json
from rich.progress import Progress

from disa_client.kafka.reader import Message, Reader
from streams.kafka.topics import delete_topics, ensure_topics, worker_roles
from streams.kafka.writer import Writer
from streams.logs import SortedLog
from streams.messages.outputs import OUTPUTS
from streams.messages.status import WorkerStatus
from streams.models.files import write_model
from streams.process.children import Child
from streams.replay.results import Results
from streams.replay.sending import Pace, send_log
from streams.settings import Settings


def replay_through_kafka(
    log: SortedLog, settings: Settings, catalog: Mapping[str, str], results: Results, bars: Progress
) -> None:
    prefix = f"{settings.topic_prefix}replay-{secrets.token_hex(4)}."
    # The log is in the flat form by now, so the worker needs no source.
    own = {
        "topic_prefix": prefix,
        "source": (),
        "topic_refunds": settings.topic_refunds or "ads.refunds",
    }
    with tempfile.NamedTemporaryFile(prefix="disa-catalog-", suffix=".jsonl") as copy:
        for item, category in catalog.items():
            copy.write(json.encode({"item_id": item, "category_id": category}) + b"\n")
        copy.flush()
        settings = settings.model_copy(update=own | {"catalog": settings.catalog and copy.name})
        asyncio.run(_KafkaReplay(log, settings, results, bars).run())


class _KafkaReplay:
    def __init__(
        self, log: SortedLog, settings: Settings, results: Results, bars: Progress
    ) -> None:
        self._log = log
        self._settings = settings
        self._results = results
        self._bars = bars
        self._roles = {settings.topic(role): role for role in (*OUTPUTS, "status")}
        self._totals: Counter[str] = Counter()
        self._read: Counter[str] = Counter()
        self._drained = False

    async def run(self) -> None:
        settings = self._settings
        counts = await ensure_topics(settings, worker_roles(settings))
        try:
            await send_log(self._log, settings, Pace(), self._bars, refusals=False)
            with (
                tempfile.TemporaryDirectory(prefix="disa-replay-") as folder,
                self._start_worker(Path(folder)) as worker,
            ):
                await self._collect({r: counts[r] for r in self._roles.values()}, worker)
        finally:
            await delete_topics(settings, counts)
        self._results.counts.update(self._totals)

    def _start_worker(self, folder: Path) -> Child:
        arguments: list[str | Path] = ["worker", "--bounded", "--data-dir", folder / "worker"]
        if self._results.model is not None:
            write_model(self._results.model, folder / "model.json")
            arguments += ["--model", folder / "model.json"]
        return Child(arguments, self._settings, folder / "worker.log")

    async def _collect(self, counts: dict[str, int], worker: Child) -> None:
        settings, results = self._settings, self._results
        bar = self._bars.add_task("Replaying", total=len(self._log))
        async with Reader.of(settings, counts) as reader, Writer(settings) as writer:
            while not self._complete():
                worker.check()
                self._take(await reader.poll(0.2))
                self._bars.update(bar, completed=self._totals["in"])
                if await asyncio.to_thread(results.learn) and results.model is not None:
                    record = (b"%d" % results.model.version, results.model.dumps())
                    await writer.write([(settings.topic("models"), 0, [record])])

    def _complete(self) -> bool:
        """Has the worker finished, and have we read as much as it says that it committed?"""
        totals = self._totals

        def total(*prefixes: str) -> int:
            return sum(count for name, count in totals.items() if name.startswith(prefixes))

        committed = {
            "actions": totals["actions"],
            "rewards": total("attributed:", "unattributed:"),
            "trajectories": totals["trajectories"],
            "dead-letters": total("refused:"),
        }
        return self._drained and all(self._read[role] >= n for role, n in committed.items())

    def _take(self, messages: list[Message]) -> None:
        by_role: dict[str, list[bytes]] = {}
        for message in messages:
            by_role.setdefault(self._roles[message.topic], []).append(message.value or b"")
        for value in by_role.pop("status", [])[-1:]:
            partitions = json.decode(value, type=WorkerStatus).partitions
            self._totals = sum((Counter(partition.totals) for partition in partitions), Counter())
            self._drained = sum(p.drained for p in partitions) == self._settings.partitions
        for role, values in by_role.items():
            self._results.write(role, values)
            self._read[role] += len(values)
