"""The broker's `server.properties`: one node, loopback only, sized for a small machine."""

import re
from collections.abc import Mapping

from streams.broker.ports import LOOPBACK

DATA_FOLDER = "data"

_DEFAULTS = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,"
    "SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
    "log.dirs": DATA_FOLDER,
    "auto.create.topics.enable": "false",
    # One node.
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # Small.
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.num.partitions": "2",
    "num.network.threads": "2",
    "num.io.threads": "4",
    "background.threads": "2",
    "group.coordinator.threads": "1",
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
    # Quick to form a group, to notice a dead client and to come back from a crash.
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "6000",
    "request.timeout.ms": "8000",  # how long a commit waits for its marker to a frozen node
}
_LISTS_BY_LISTENER = ("listeners", "advertised.listeners", "listener.security.protocol.map")


def server_properties(port: int, controller_port: int, overrides: Mapping[str, str]) -> str:
    """Return the file's text. Overrides win; lists of listeners are merged by listener name."""
    client = f"PLAINTEXT://{LOOPBACK}:{port}"
    controller = f"{LOOPBACK}:{controller_port}"
    defaults = _DEFAULTS | {
        "listeners": f"{client},CONTROLLER://{controller}",
        "controller.quorum.voters": f"1@{controller}",
    }
    properties = defaults | dict(overrides)
    defaults["advertised.listeners"] = client
    for name in _LISTS_BY_LISTENER:
        if name in overrides:
            properties[name] = _merge_by_listener(defaults[name], overrides[name])
    return "".join(f"{name}={_escape(value)}\n" for name, value in properties.items())


def _merge_by_listener(defaults: str, overrides: str) -> str:
    entries = [entry.strip() for entry in f"{defaults},{overrides}".split(",")]
    return ",".join({entry.partition(":")[0]: entry for entry in entries}.values())


def _escape(value: str) -> str:
    """Java reads the file as Latin-1, with backslash escapes of UTF-16 units."""

    def units(found: re.Match[str]) -> str:
        return "".join(rf"\u{unit}" for unit in found[0].encode("utf-16-be").hex(" ", 2).split())

    return re.sub(r"[^ -~]|\\", units, value)
