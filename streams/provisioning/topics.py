"""`disa topics`: what the topics need, for clusters where they are made in advance."""

import shlex
from collections.abc import AsyncIterator, Iterator

from streams.errors import DisaError
from streams.kafka import topics
from streams.settings import Settings
from streams.terminal import columns

_USUAL_REPLICAS = 3
_EXACT_PARTITIONS = ("events", "changelog", "models", "control", "ledger", "erasures")
_AT_LEAST = ("max.message.bytes", "retention.ms", "delete.retention.ms", "min.insync.replicas")


def topic_commands(settings: Settings) -> Iterator[str]:
    """Lines of shell for Kafka's own tool."""
    replicas = settings.replication_factor or _USUAL_REPLICAS
    for role in topics.all_roles(settings):
        name, partitions, configuration, _ = topics.wanted_topic(settings, role, replicas)
        words = ["--create", "--if-not-exists", f"--topic={name}", f"--partitions={partitions}"]
        words += [f"--replication-factor={replicas}"]
        words += [f"--config={key}={value}" for key, value in configuration.items()]
        yield kafka_command("kafka-topics.sh", settings, words)


def kafka_command(tool: str, settings: Settings, words: list[str]) -> str:
    """Saved as a script, it passes the script's arguments on, such as --command-config."""
    return shlex.join([tool, f"--bootstrap-server={settings.broker}", *words]) + ' "$@"'


async def check_topics(settings: Settings, *, create: bool) -> AsyncIterator[str]:
    roles = topics.all_roles(settings)
    if create:
        await topics.ensure_topics(settings, roles)
    found = await topics.existing_topics(settings, roles)
    replicas = await topics.wanted_replicas(settings)
    faults = {r: "; ".join(topic_faults(settings, r, found.get(r), replicas)) for r in roles}
    rows = [
        [settings.topic(role), str(found[role].partitions) if role in found else "-", fault or "ok"]
        for role, fault in faults.items()
    ]
    for line in columns([["topic", "partitions", "state"], *rows]):
        yield line
    if wrong := sum(map(bool, faults.values())):
        raise DisaError(
            f"{wrong} of {len(roles)} topics are not as needed. --create makes those that are "
            "missing, and --commands prints the configuration of each"
        )


def topic_faults(
    settings: Settings, role: str, found: topics.Topic | None, replicas: int = 1
) -> Iterator[str]:
    """Only what could lose data or stop a worker. Segment sizes and the like may differ."""
    if found is None:
        yield "missing or hidden"
        return
    if role in topics.input_roles(settings):
        return
    wanted = topics.wanted_topic(settings, role, replicas)
    if found.replicas < replicas:
        yield f"needs {replicas} replicas, not {found.replicas}"
    if role in _EXACT_PARTITIONS and found.partitions != wanted.partitions:
        yield f"needs partitions = {wanted.partitions}"
    if not found.configuration:
        yield "its configuration is hidden (DescribeConfigs)"
        return
    policy, needed = (t.configuration.get("cleanup.policy", "delete") for t in (found, wanted))
    if set(policy.replace(" ", "").split(",")) != set(needed.split(",")):
        yield f"needs cleanup.policy = {needed}, not {policy}"
    for name in _AT_LEAST:
        has, least = (int(t.configuration.get(name, -1)) for t in (found, wanted))
        if 0 <= has < least:  # -1 is for ever
            yield f"needs {name} of {least} or more, not {has}"
