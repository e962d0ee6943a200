"""A real Apache Kafka on this machine, for the demo, the tests and first tries."""

from streams.broker.local import LocalBroker
from streams.broker.ports import free_port
from streams.errors import BrokerError

__all__ = ["BrokerError", "LocalBroker", "free_port"]
