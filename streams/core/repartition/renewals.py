"""An input topic that is deleted and made again counts its offsets from 0, under a new id."""

from streams.core.repartition.bundles import Bundle
from streams.core.repartition.inputs import source_id, topic_of
from streams.core.repartition.watermark import WatermarkTracker


def follow_renewals(bundle: Bundle, known: dict[str, list[int]], clock: WatermarkTracker) -> int:
    """Forgets the offsets of each topic that is new, and returns how many were.

    `known` has each topic's ids, newest last. What a slow worker sends of an old one is dropped.
    """
    renewed = 0
    for topic in list(bundle.topics):
        if not topic.id or (ids := known.setdefault(topic.name, [topic.id]))[-1] == topic.id:
            continue
        first = source_id(topic.name)
        if topic.id in ids:
            bundle.topics.remove(topic)
            bundle.entries = [each for each in bundle.entries if topic_of(each[0]) != first]
            bundle.eras = {n: eras for n, eras in bundle.eras.items() if topic_of(n) != first}
            bundle.markers = [each for each in bundle.markers if topic_of(each.source) != first]
        else:
            ids.append(topic.id)
            clock.sources = {n: state for n, state in clock.sources.items() if topic_of(n) != first}
            renewed += 1
    return renewed
