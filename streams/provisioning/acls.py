"""`disa acls`: the least that each role needs of Kafka's authorizer.

Read and Write each imply Describe. Only a replay creates or deletes anything: topics of its own.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from streams.errors import DisaError
from streams.kafka.topics import all_roles, input_roles
from streams.messages.outputs import OUTPUTS
from streams.provisioning.topics import kafka_command
from streams.settings import Settings
from streams.terminal import columns

_OWNING = ("Create", "Delete", "Read", "Write")
_LOOKING = ("Describe", "DescribeConfigs")


class Acl(NamedTuple):
    operation: str
    resource: Literal["topic", "group", "transactional-id"]
    names: tuple[str, ...]
    pattern: Literal["literal", "prefixed"] = "literal"


def acls_by_role(settings: Settings) -> dict[str, list[Acl]]:
    def topics(operation: str, *roles: str) -> Acl:
        return Acl(operation, "topic", tuple(map(settings.topic, roles)))

    inputs, group = input_roles(settings), settings.group_id
    replays = (f"{settings.topic_prefix}replay-",)
    watched = (*OUTPUTS, "models", "control", "status", "erasures")
    shops = [*settings.source_topics, *filter(None, [settings.catalog_topic])]
    sources = [Acl("Read", "topic", (topic,)) for topic in shops]
    backlog = [
        *(topics(operation, *inputs, "events") for operation in _LOOKING),
        *(Acl(operation, "topic", (t,)) for t in settings.source_topics for operation in _LOOKING),
        Acl("Describe", "group", (group,)),
    ]
    return {
        "worker": [
            topics(
                "Read", *inputs, "events", "changelog", "models", "control", "status", "erasures"
            ),
            *sources,
            topics("Write", *OUTPUTS, "events", "changelog", "control", "status", "erasures"),
            Acl("Read", "group", (group,)),
            Acl("Write", "transactional-id", (f"{group}-beliefs-",), "prefixed"),
        ],
        "learner": [
            topics("Read", "trajectories", "rewards", "ledger", "models", "control", "erasures"),
            topics("Write", "models", "ledger", "status"),
            Acl("Write", "transactional-id", (f"{group}-learner",)),
        ],
        "sink": [topics("Read", "actions", "control", "status"), topics("Write", "status")],
        "ad-server": [topics("Read", "actions", "control", "status"), topics("Write", *inputs)],
        "viewer": [topics("Read", *watched), *backlog],
        "monitor": [
            topics("Read", "actions", "rewards", "models", "control", "status"),
            topics("Write", "control", "status"),
            *backlog,
        ],
        "operator": [
            topics("Read", *watched),
            *sources,
            topics("Write", *inputs, "dead-letters", "models", "control", "erasures"),
            topics("DescribeConfigs", *all_roles(settings)),
            topics("Describe", "events", "changelog", "ledger"),
            *(Acl("DescribeConfigs", "topic", (topic,)) for topic in settings.source_topics),
            Acl("Describe", "group", (group,)),
            Acl("Write", "transactional-id", (f"{group}-operator",)),
        ],
        "replay": [
            *(Acl(operation, "topic", replays, "prefixed") for operation in _OWNING),
            Acl("Read", "group", replays, "prefixed"),
            Acl("Write", "transactional-id", replays, "prefixed"),
        ],
    }


def acl_lines(settings: Settings, role: str | None, principal: str | None) -> Iterator[str]:
    """A table, or for a principal, lines of shell for Kafka's own tool."""
    roles = acls_by_role(settings)
    if role not in roles and (role is not None or principal is not None):
        raise DisaError(f"name a role: {', '.join(roles)}")
    chosen = [(name, acl) for name, acls in roles.items() if role in (None, name) for acl in acls]
    if principal is None:
        return columns([["role", "operation", "on", "names"], *(_row(*each) for each in chosen)])
    if ":" not in principal or not principal.isprintable():
        raise DisaError("write the principal as Kafka does, such as User:disa-worker")
    return (_command(settings, acl, principal) for _, acl in chosen)


def _row(role: str, acl: Acl) -> list[str]:
    names = " ".join(name + "*" * (acl.pattern == "prefixed") for name in acl.names)
    return [role, acl.operation, acl.resource, names]


def _command(settings: Settings, acl: Acl, principal: str) -> str:
    words = ["--add", f"--allow-principal={principal}", f"--operation={acl.operation}"]
    words += [f"--resource-pattern-type={acl.pattern}"]
    words += [f"--{acl.resource}={name}" for name in acl.names]
    return kafka_command("kafka-acls.sh", settings, words)
