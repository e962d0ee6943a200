"""Kafka as three nodes that can be killed and frozen."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import KafkaException

from streams.broker.cluster import LocalCluster

# A node that comes back soon leads its share again, so that the next fault of it matters.
PROPERTIES = {"leader.imbalance.check.interval.seconds": "2"}


class Nodes(LocalCluster):
    def __init__(self, folder):
        super().__init__(folder, 3, properties=PROPERTIES)
        self._starter, self._starting = ThreadPoolExecutor(3), []

    def __exit__(self, *_):
        self._starter.shutdown()
        super().__exit__()

    def whole(self, admin):
        """Is every node up, in sync, and the leader of its own partitions?"""
        if not all(job.done() and job.result() is None for job in self._starting):
            return False
        try:
            found = admin.list_topics(timeout=3)
        except KafkaException:
            return False
        partitions = [p for topic in found.topics.values() for p in topic.partitions.values()]
        sound = all(p.leader == p.replicas[0] and len(p.isrs) == 3 for p in partitions)
        return sound and len(found.brokers) == 3

    def leader(self, admin, topic):
        """The node that leads the topic's first partition."""
        return self.nodes[admin.list_topics().topics[topic].partitions[0].leader - 1]

    @contextmanager
    def killed(self, *nodes):
        """Afterwards they start in the background."""
        for node in nodes:
            node.kill()
        yield
        self._starting = [self._starter.submit(node.start) for node in nodes]

    @contextmanager
    def frozen(self, node):
        os.kill(node.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(node.pid, signal.SIGCONT)
