"""A real cluster of three nodes, of which one freezes or is down. Run with -s for the pause."""

import asyncio
import os
import signal
import time

import pytest

from streams.broker.cluster import LocalCluster
from streams.errors import DisaError
from streams.kafka.topics import ensure_topics, existing_topics
from streams.settings import load
from tests.support.deployment import Deployment
from tests.support.logs import impression


@pytest.mark.broker
def test_a_frozen_node_is_worked_around_and_no_topic_is_made_short(tmp_path):
    with (
        LocalCluster(tmp_path / "kafka", 3) as cluster,
        Deployment(cluster.address, tmp_path, partitions=3) as site,
    ):
        site.until(lambda: len(site.admin.list_topics(timeout=10).brokers) == 3)
        worker = site.start()
        site.until(lambda: site.running(worker))
        topic = asyncio.run(existing_topics(site.settings, ["changelog"]))["changelog"]
        assert (topic.replicas, topic.configuration["min.insync.replicas"]) == (3, "2")

        site.send(*[impression("i", 0, f"u{number}") for number in range(30)])
        site.read_at_least("actions", 30)
        frozen_s = time.time()
        os.kill(cluster.nodes[1].pid, signal.SIGSTOP)
        others = f"{cluster.nodes[0].address},{cluster.nodes[2].address}"
        with Deployment(
            others, tmp_path
        ) as outside:  # the test's clients would wait for the node too
            outside.settings = site.settings
            outside.until(lambda: _leaders_are_up(outside))
            outside.send(*[impression("j", 1, f"u{number}") for number in range(30)])
            assert len(outside.read_at_least("actions", 60)) == 60
            print(f"the pause in actions was at most {time.time() - frozen_s:.0f} s")
        assert worker.alive, worker.output()
        with pytest.raises(DisaError, match="only two Kafka nodes are up"):
            asyncio.run(ensure_topics(load(broker=others, topic_prefix="new."), ["rewards"]))


def _leaders_are_up(site):
    found = site.admin.list_topics(timeout=20)
    leaders = {part.leader for topic in found.topics.values() for part in topic.partitions.values()}
    return leaders <= found.brokers.keys() and len(found.brokers) == 2
