"""`disa forget`: asks every process to erase users, and says what is left to Kafka."""

from collections.abc import Iterable, Iterator

from disa_client.kafka.admin import open_admin, partition_counts, partitions_by_topic
from disa_client.kafka.reader import Reader
from disa_client.wall_clock import now_ms
from streams.core.repartition.inputs import Inputs, source_id
from streams.kafka.topics import Topic, ensure_topics, existing_topics
from streams.kafka.writer import Writer
from streams.messages.forgotten import ends_record, forget_record, user_hash
from streams.settings import Settings
from streams.terminal import moment, span, table

_KEPT = {
    "rewards": "their rewards",
    "trajectories": "their trajectories",
    "dead-letters": "their refused records",
    "events": "their events",
    "actions": "their ids, and actions until compaction",
    "changelog": "their ids, and rows until compaction",
}
_UNBOUNDED_MS = 2**62


async def forget(settings: Settings, users: Iterable[str]) -> Iterator[str]:
    """Returns the lines to print. They name no user."""
    await partition_counts(settings, ["control"])  # a wrong prefix must not pass for an erasure
    topics, asked_ms = await existing_topics(settings, _KEPT), now_ms()
    await ensure_topics(settings, ["erasures"])
    ends = ends_record(await _input_ends(settings), asked_ms)
    records = [forget_record(user_hash(user), asked_ms) for user in users]
    async with Writer(settings) as writer:
        await writer.write([(settings.topic("erasures"), 0, [ends, *records])])
    rows = [(settings.topic(r), held, _when(topics.get(r), asked_ms)) for r, held in _KEPT.items()]
    return iter(
        [
            f"Asked to forget {len(records):,} user(s). Only a hash of each id is kept.",
            "An id that is a customer_id also erases the devices on which it was seen.",
            "Workers delete their rows, timers and actions within seconds, or when they start.",
            "The learner, and exports from the topic, leave out their trajectories from now on.",
            "",
            "Only Kafka's retention removes these:",
            *table(("Topic", "Holds", "Gone"), rows),
            "",
            "Your input topics, and files that were exported earlier, are yours to erase.",
        ]
    )


async def _input_ends(settings: Settings) -> dict[int, int]:
    """By source. What lies before them is erased, however it is dated."""
    async with open_admin(settings, "looking for the input topics") as admin:
        counts = await partitions_by_topic(admin)
    places = [(t, p) for t in Inputs(settings).kinds for p in range(counts.get(t, 0))]
    if not places:
        return {}
    async with Reader(settings, places, committed=False) as reader:
        return {source_id(*place): end for place, end in (await reader.ends()).items()}


def _when(topic: Topic | None, asked_ms: int) -> str:
    """A segment is deleted whole, once it is closed and its newest record has expired."""
    if topic is None or "cleanup.policy" not in topic.configuration:
        return "unknown: this user may not read its configuration"
    given = topic.configuration
    if "delete" in given["cleanup.policy"]:
        if int(given["retention.ms"]) < 0:
            return "never: set retention.ms on it"
        left_ms = int(given["retention.ms"]) + int(given["segment.ms"])
    else:
        tombstone_ms, lag_ms = (
            int(given["delete.retention.ms"]),
            int(given["max.compaction.lag.ms"]),
        )
        if lag_ms >= _UNBOUNDED_MS:
            after = span(tombstone_ms / 1000)
            return f"{after} after Kafka next compacts it; max.compaction.lag.ms would bound that"
        left_ms = 2 * lag_ms + tombstone_ms  # one compaction for the rows, one for the tombstones
    return f"by {moment(asked_ms + left_ms)} UTC"
