"""An input topic that is deleted and made again counts its offsets from 0, under a new id."""

from streams.core.repartition.bundles import Bundle, source_ids, topic_of
from streams.core.repartition.watermark import WatermarkTracker


def follow_renewals(bundle: Bundle, known: dict[str, list[int]], clock: WatermarkTracker) -> int:
    """Forgets the offsets of each topic that is new, and returns how many were.

    `known` has each topic's ids, newest last. What a slow worker sends of an old one is dropped.
    """
    renewed = 0
    for place, (topic, topic_id) in enumerate(zip(bundle.topics, bundle.topic_ids, strict=False)):
        if not topic_id or (ids := known.setdefault(topic, [topic_id]))[-1] == topic_id:
            continue
        first = source_ids(bundle.topics, place, 1)[0]
        if topic_id in ids:
            bundle.partition_counts[place] = 0
            bundle.entries = [each for each in bundle.entries if topic_of(each[0]) != first]
            bundle.markers = [each for each in bundle.markers if topic_of(each.source) != first]
        else:
            ids.append(topic_id)
            clock.sources = {n: state for n, state in clock.sources.items() if topic_of(n) != first}
            renewed += 1
    return renewed
