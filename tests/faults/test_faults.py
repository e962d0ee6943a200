"""The short version of `make faults`. Run with -s for its figures."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, ExitStack
from math import inf

import pytest

from disa_client.kafka import truncation
from disa_client.kafka.reader import Reader
from streams.errors import DisaError
from streams.kafka.topics import ensure_topics, existing_topics, wanted_replicas
from streams.kafka.writer import Writer
from streams.settings import load
from streams.worker.rocksdb import RocksDBStore
from streams.worker.transactions import Transactions
from tests.faults.harness import FAULTS, run
from tests.faults.nodes import Nodes
from tests.support.deployment import Deployment

pytestmark = pytest.mark.broker


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Nodes(tmp_path_factory.mktemp("kafka")) as running:
        yield running


def test_every_kind_of_fault_leaves_the_sorted_logs_results(nodes, tmp_path):
    faults = [fault for fault in FAULTS if fault != "kill_cluster"]  # which is slow
    print(result := run(nodes, tmp_path, faults, seed=0))
    assert result["wrong"] == []
    assert result["trajectories"] > 500


def test_a_table_is_not_rebuilt_from_a_woken_node_that_takes_itself_for_the_leader(nodes, tmp_path):
    async def write(writer, value):
        async with writer.transaction():
            await writer.write([(topic, 0, [(b"row", value)])])

    async def scenario(asleep):
        async with (
            Writer(site.settings, "earlier owner") as writer,
            Transactions(site.settings, [0], {}) as owner,
        ):
            await write(writer, b"old")
            with nodes.frozen(leader):
                await write(writer, b"new")
                await owner.claim([0])
                ends = {(topic, 0): owner.ends[0]}
                for node in set(nodes.nodes) - {leader}:  # so that it does not learn the truth
                    asleep.enter_context(nodes.frozen(node))
        misled = site.settings.model_copy(update={"broker": leader.address})
        async with Reader(misled, [(topic, 0)]) as reader:
            assert (await reader.ends())[topic, 0] < ends[topic, 0] - 1
        recovery = asyncio.create_task(table.recover(misled, ends))
        await asyncio.wait([recovery], timeout=1)
        asleep.close()
        await recovery

    with Deployment(nodes.address, tmp_path, partitions=1) as site, ExitStack() as asleep:
        site.until(lambda: nodes.whole(site.admin))
        asyncio.run(ensure_topics(site.settings, ["changelog"]))
        site.until(lambda: nodes.whole(site.admin))
        topic, table = site.settings.topic("changelog"), RocksDBStore(tmp_path / "table")
        leader = nodes.leader(site.admin, topic)
        asyncio.run(scenario(asleep))
        assert table.get_many([b"row"]) == [b"new"]
        site.until(lambda: nodes.whole(site.admin))


def test_a_reader_leaves_a_node_that_has_handed_its_partition_back(nodes, tmp_path, monkeypatch):
    """That node goes on answering fetches, but cannot say whether the log was cut."""
    monkeypatch.setattr(truncation, "_STALE_LEADER_S", inf)

    async def read_across_the_move():
        async with AsyncExitStack() as reading:
            with nodes.killed(leader):
                site.write("rewards", "old")
                site.send()
                reader = await reading.enter_async_context(Reader(settings, [(topic, 0)]))
                fetched = reader._consumer._fetcher._records  # so it sends no fetch meanwhile
                await asyncio.to_thread(site.until, lambda: fetched)
            site.until(lambda: nodes.whole(site.admin))
            site.write("rewards", "new")
            site.send()
            return [each.value async for some in reader.read_to({(topic, 0): 2}) for each in some]

    with Deployment(nodes.address, tmp_path) as site:
        site.until(lambda: nodes.whole(site.admin))
        site.create(rewards=1)
        topic = site.settings.topic("rewards")
        site.until(lambda: topic in site.admin.list_topics().topics and nodes.whole(site.admin))
        leader = nodes.leader(site.admin, topic)
        settings = site.settings.model_copy(update={"stall_s": 30})
        assert asyncio.run(read_across_the_move()) == [b"old", b"new"]


def test_a_resting_reader_finds_its_way_round_a_frozen_node_and_no_topic_is_made_short(
    nodes, tmp_path
):
    async def ends_after_a_freeze():
        """With records fetched and not yet taken, it sends no fetch that could fail."""
        async with Reader.of(site.settings, counts) as reader:
            fetched = reader._consumer._fetcher._records
            await asyncio.to_thread(site.until, lambda: len(fetched) == 3)
            os.kill(nodes.nodes[0].pid, signal.SIGSTOP)
            return list((await reader.ends()).values())

    with Deployment(nodes.address, tmp_path, partitions=3) as site:
        site.until(lambda: asyncio.run(wanted_replicas(site.settings)) == 3)
        counts = asyncio.run(ensure_topics(site.settings, ["rewards"]))
        site.until(lambda: nodes.whole(site.admin))
        topic = asyncio.run(existing_topics(site.settings, ["rewards"]))["rewards"]
        assert (topic.replicas, topic.configuration["min.insync.replicas"]) == (3, "2")
        for partition in range(3):
            site.write("rewards", "1", partition=partition)
        site.send()
        assert asyncio.run(ends_after_a_freeze()) == [1, 1, 1]
    others = ",".join(node.address for node in nodes.nodes[1:])
    with Deployment(others, tmp_path) as outside:
        outside.until(lambda: len(outside.admin.list_topics(timeout=20).brokers) == 2)
    with pytest.raises(DisaError, match="only two Kafka nodes are up"):
        asyncio.run(ensure_topics(load(broker=others, topic_prefix="new."), ["rewards"]))
    nodes.__exit__()


def test_the_harness_notices_a_broken_commit_order(broker, tmp_path):
    result = run(broker, tmp_path, ["kill"], seed=0, module="tests.faults.broken_worker")
    assert any(sentence.startswith("rewards") for sentence in result["wrong"])
