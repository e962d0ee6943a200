"""The worker's ingest and belief logic joined by lists, so that a test can crash it anywhere."""

import json
from collections import Counter, defaultdict, deque

from streams.core.partition import Partition
from streams.core.repartition.inputs import Inputs, InputTopic
from streams.core.repartition.queues import EndOffsets
from streams.core.repartition.router import Router
from streams.core.state.store import MemoryStore
from streams.serde.decoder import Decoded, Decoder, topic_position
from streams.serving import resolve

WALL_MS = 1_800_000_000_000


def open_partition(settings, store, model=None, catalog=None, deaths=None):
    return Partition(
        settings, resolve(settings, model, fixed=True, offline=True), store, "test", catalog, deaths
    )


class Pipeline:
    def __init__(self, settings, partition_counts, catalog=None):
        """`partition_counts` are for requests, impressions, clicks, purchases, and then by name."""
        self.catalog = catalog
        self.settings = settings
        kinds = Inputs(settings).kinds
        names = [
            settings.topic(role) for role in ("requests", "impressions", "clicks", "purchases")
        ]
        counts = dict(zip([*names, *sorted(kinds.keys() - names)], partition_counts, strict=False))
        self.topics = [InputTopic(name, kind, counts.get(name, 0)) for name, kind in kinds.items()]
        self.sources = {topic.name: topic.sources for topic in self.topics}
        sources = [source for some in self.sources.values() for source in some]
        self._decoders = {
            source: Decoder.of_topic(settings, topic)
            for topic in settings.source_topics
            for source in self.sources[topic]
        }
        self.inputs = {source: [] for source in sources}
        self.topic = [[] for _ in range(settings.partitions)]
        self.stores = [MemoryStore() for _ in self.topic]
        self.outputs = defaultdict(list)
        self.now_ms = WALL_MS
        self.restart_ingest(dict.fromkeys(sources, 0))
        self.restart_beliefs()

    def produce(self, event, partition=0):
        self.write(self.settings.topic(event["type"] + "s"), json.dumps(event).encode(), partition)

    def write(self, topic, raw, partition=0):
        self.inputs[self.sources[topic][partition]].append(raw)

    def restart_ingest(self, positions, bounded=False):
        self.positions = dict(positions)
        self.router = Router(self.settings, positions, self.topics, self.now_ms, bounded=bounded)

    def restart_beliefs(self):
        """Starts from the tables alone, and reads the whole events topic again."""
        self.partitions = [
            open_partition(self.settings, store, catalog=self.catalog) for store in self.stores
        ]
        self.read = [0] * len(self.topic)

    def fetch(self, source, limit=10**9):
        start, log = self.positions[source], self.inputs[source]
        records = list(enumerate(log[start : start + limit], start))
        self.positions[source] += len(records)
        add, now = self.router.add, self.now_ms
        if decoder := self._decoders.get(source):
            add = self.router.add_decoded
            records = [
                Decoded(at, raw, decoder.decode_blocking(raw, topic_position("t", source, at), now))
                for at, raw in records
            ]
        add(source, records, self.positions[source], now, now)

    def see_ends(self):
        for source, queue in self.router.queues.items():
            end = len(self.inputs[source])
            queue.end_offsets = EndOffsets(end, end, self.now_ms)

    def route(self):
        """Returns the offsets that ingest could now commit."""
        self.see_ends()
        while True:
            routed = self.router.next_slice(2**62, self.now_ms)
            markers = self.router.markers(self.now_ms)
            for number, value in self.router.bundles(routed, markers, self.now_ms, to_all=True):
                self.topic[number].append(value)
            if not routed:
                return {marker.source: marker.offset for marker in markers}

    def believe(self):
        for number, partition in enumerate(self.partitions):
            inbox = deque(enumerate(self.topic[number][self.read[number] :], self.read[number]))
            self.read[number] = len(self.topic[number])
            while inbox or partition.engine.unfinished:
                batch = partition.process(inbox)
                self.stores[number].write(batch.changes)
                self.outputs["withdrawn"] += batch.withdrawn
                self.outputs["erasures"] += batch.erasures
                for output, records in batch.records.items():
                    self.outputs[output] += [json.loads(value) for _, value in records]

    def tick(self, after_ms=0):
        self.now_ms += after_ms
        for source in self.positions:
            self.fetch(source)
        self.route()
        self.believe()

    def run_roughly(self, rng, crashes=0.05):
        """Reads all the input in random fetches, with restarts. Returns each commit's offsets."""
        commits = [dict(self.positions)]
        while any(self.positions[source] < len(log) for source, log in self.inputs.items()):
            self.fetch(rng.choice(list(self.inputs)), rng.choice([1, 3, 20]))
            commits.append(commits[-1] | self.route())
            if rng.random() < 0.4:
                self.believe()
            if rng.random() < 0.03:
                self.restart_ingest(rng.choice(commits[-10:]))
            if rng.random() < crashes:
                self.restart_beliefs()
        self.believe()
        return commits

    def finish(self, committed=None):
        self.restart_ingest(committed or dict.fromkeys(self.inputs, 0), bounded=True)
        self.tick()

    @property
    def watermark(self):
        return self.partitions[0].engine.watermark

    @property
    def totals(self):
        return sum((Counter(partition.state.totals) for partition in self.partitions), Counter())
