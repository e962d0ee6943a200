"""A Faust app whose agents receive runs. Faust keeps the group, the assignment and the agents."""

import asyncio
from collections.abc import AsyncIterable, Callable, Mapping
from pathlib import Path
from typing import Any, cast

import faust
from faust.app import BootStrategy
from faust.types import TP

from disa_client.wall_clock import now_ms
from streams.core.repartition.queues import EndOffsets
from streams.errors import DisaError
from streams.settings import Settings
from streams.worker.faust_bridge.assignor import EvenAssignor
from streams.worker.faust_bridge.consumer import RunConsumer, RunTransport
from streams.worker.group import FetchedRecords, Member


class _Boot(BootStrategy):
    enable_kafka_producer = False  # Faust's producer only logs a write that the broker rejects


class _Verbatim(faust.Schema[None, Any]):
    def loads_key(self, *_: Any, **__: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class BatchApp(faust.App):
    BootStrategy = _Boot

    def __init__(self, settings: Settings, data_dir: Path, member: Member) -> None:
        self.settings = settings
        self.wants, self.is_busy = member.wants, member.is_busy
        self.epoch = 0
        """Rises with each rebalance. Runs of an earlier epoch are void."""
        self.delivered_ms = 0
        """When an agent last received a run."""
        self._member = member
        self._granted: set[tuple[str, int]] | None = None
        self._runs_seen: dict[tuple[str, int], int] = {}
        super().__init__(
            settings.group_id,
            broker="kafka://",  # the consumer takes its address and security from the settings
            datadir=data_dir / "faust",
            loop=asyncio.get_running_loop(),
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            broker_commit_interval=60,
            PartitionAssignor=EvenAssignor,
        )
        self.on_partitions_revoked.connect(self._revoked)
        self.on_partitions_assigned.connect(cast(Any, self._assigned))

    def _new_transport(self) -> RunTransport:
        return RunTransport(self.conf.broker_consumer, self)

    async def _revoked(self, *_: Any, **__: Any) -> None:
        self.epoch += 1
        self._granted = None
        self._runs_seen.clear()
        await self._member.revoked()

    async def _assigned(self, _app: Any, partitions: set[TP], **_: Any) -> None:
        self._granted = {(tp.topic, tp.partition) for tp in partitions}

    def on_rebalance_end(self) -> None:
        """Only now has Faust stopped clearing the agents' queues."""
        super().on_rebalance_end()
        granted, self._granted = self._granted, None
        if granted is not None:
            self._member.assigned(granted)

    def add_agent(
        self, name: str, topics: list[str], take: Callable[[FetchedRecords], None]
    ) -> None:
        """Faust would log an agent's error and go on without the run. Here the worker stops."""

        async def agent(fetches: AsyncIterable[list[FetchedRecords]]) -> None:
            try:
                async for runs in fetches:
                    for run in runs:
                        if run.epoch == self.epoch:
                            self._check_order(run)
                            take(run)
            except Exception as error:
                self._member.fail(error)

        channel = self.topic(*topics, schema=_Verbatim(), acks=False)
        self.agent(channel, name=name)(cast(Any, agent))

    def _check_order(self, run: FetchedRecords) -> None:
        if run.number != self._runs_seen.get((run.topic, run.partition), 0):
            raise DisaError(f"Faust dropped records of {run.topic}; a restart reads them again")
        self._runs_seen[run.topic, run.partition] = run.number + 1
        self.delivered_ms = now_ms()

    def end_offsets(self, topic: str, partition: int) -> EndOffsets | None:
        return cast(RunConsumer, self.consumer).end_offsets(TP(topic, partition))

    def lost(self, topic: str, partition: int) -> int:
        return cast(RunConsumer, self.consumer).lost(TP(topic, partition))

    def changelog_was_remade(self) -> bool:
        return cast(RunConsumer, self.consumer).changelog_was_remade()

    def rejoin(self) -> None:
        cast(RunConsumer, self.consumer).rejoin()

    def refusal(self) -> str | None:
        return cast(RunConsumer, self.consumer).refusal()

    async def commit_offsets(self, offsets: Mapping[tuple[str, int], int]) -> None:
        if offsets:
            await cast(RunConsumer, self.consumer).commit_offsets(offsets)

    async def leave_group(self) -> None:
        """Lets the other workers take over at once. Faust's own shutdown takes seconds."""
        await cast(RunConsumer, self.consumer).leave_group()
