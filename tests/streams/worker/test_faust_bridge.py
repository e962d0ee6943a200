"""Fails when Faust or aiokafka changes a private name, or a habit, that the bridge relies on."""

import inspect

import faust
import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.subscription_state import SubscriptionState, TopicPartitionState
from faust.tables.recovery import Recovery
from faust.transport.drivers import aiokafka as driver


@pytest.mark.parametrize(
    ("owner", "method", "parameters"),
    [
        (faust.App, "_new_transport", ["self"]),
        (driver.Consumer, "_new_consumer_thread", ["self"]),
        (driver.Consumer, "_getmany", ["self", "active_partitions", "timeout"]),
        (driver.Consumer, "_to_message", ["self", "tp", "record"]),
        (driver.AIOKafkaConsumerThread, "_create_worker_consumer", ["self", "transport"]),
        (driver.AIOKafkaConsumerThread, "_ensure_consumer", ["self"]),
    ],
)
def test_a_private_method_keeps_its_signature(owner, method, parameters):
    assert list(inspect.signature(getattr(owner, method)).parameters) == parameters


@pytest.mark.parametrize(
    ("caller", "use"),
    [
        (faust.App.transport.fget, "self._new_transport()"),
        (driver.Consumer.__init__, "self._thread = self._new_consumer_thread()"),
        (driver.Consumer._wait_next_records, "self._getmany("),
        (driver.Consumer.getmany, "self._to_message"),
        (driver.Consumer._drain_messages, "offset >= r_offset"),
        (driver.AIOKafkaConsumerThread._create_consumer, "self._create_worker_consumer("),
        (driver.AIOKafkaConsumerThread.on_start, "self._consumer = "),
        (AIOKafkaConsumer.__init__, "self._subscription = SubscriptionState("),
        (SubscriptionState, "def subscription("),
        *[(TopicPartitionState, f"self.{name} =") for name in ("highwater", "lso", "timestamp")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_private_name_is_still_used_so(caller, use):
    assert use in inspect.getsource(caller)


def test_a_rebalance_ends_only_after_the_queues_were_cleared():
    source = inspect.getsource(Recovery._resume_streams)
    assert source.index("flow_control.resume()") < source.index("app.on_rebalance_end()")
