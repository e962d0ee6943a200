import asyncio
from types import SimpleNamespace

from aiokafka import AIOKafkaConsumer, TopicPartition

from streams.kafka.topics import ensure_topics
from streams.kafka.writer import Writer
from streams.worker.faust_bridge import pacing
from tests.support.deployment import Deployment


def test_a_bundle_is_fetched_within_the_pause_that_an_input_waits_out(
    broker, tmp_path, monkeypatch
):
    monkeypatch.setattr(pacing, "_LONGEST_PAUSE_S", 4)

    async def scenario(settings):
        await ensure_topics(settings, ["clicks", "events"])
        clicks, events = settings.topic("clicks"), settings.topic("events")
        async with (
            AIOKafkaConsumer(
                bootstrap_servers=settings.broker, auto_offset_reset="earliest"
            ) as consumer,
            Writer(settings) as writer,
        ):
            fetch, asked = consumer._fetcher._proc_fetch_request, []

            async def noted(assignment, node, request):
                fetched = await fetch(assignment, node, request)
                asked.append(({topic for topic, _ in request.topics}, fetched))
                return fetched

            await writer.write([(clicks, 0, [(None, b"first")])])
            consumer._fetcher._proc_fetch_request = noted
            pacing.pace_fetches(consumer, 5, events, lambda: False)
            consumer.assign([TopicPartition(clicks, 0), TopicPartition(events, 0)])
            values = [(await consumer.getone()).value]
            await writer.write([(clicks, 0, [(None, b"second")]), (events, 0, [(None, b"bundle")])])
            values += [(await consumer.getone()).value for _ in range(2)]
        assert sorted(values) == [b"bundle", b"first", b"second"]
        first = [fetched for _, fetched in asked].index(True)
        assert [topics for topics, _ in asked[first + 1 : first + 3]] == [
            {events},
            {clicks, events},
        ]

    with Deployment(broker.address, tmp_path) as site:
        asyncio.run(scenario(site.settings))


def test_a_busy_worker_fetches_only_once_it_is_free(monkeypatch):
    monkeypatch.setattr(pacing, "_LONGEST_PAUSE_S", 60)
    busy, answers_left = [False, True, True, False], []

    async def fetch(*_):
        answers_left.append(len(busy))

    async def scenario():
        fetcher, request = SimpleNamespace(_proc_fetch_request=fetch), SimpleNamespace(topics=[])
        pacing.pace_fetches(SimpleNamespace(_fetcher=fetcher), 0, "events", busy.pop)
        for _ in range(2):
            await fetcher._proc_fetch_request(None, 1, request)

    asyncio.run(scenario())
    assert answers_left == [3, 0]
