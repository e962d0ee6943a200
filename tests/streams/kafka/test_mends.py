"""What stops a client only after days or months."""

import asyncio
import random
import socket

import pytest
from aiokafka import TopicPartition

from disa_client.kafka import consumer
from disa_client.kafka.reader import Reader
from streams.broker import LocalBroker
from streams.errors import DisaError
from streams.kafka.topics import ensure_topics
from streams.kafka.writer import Writer
from streams.models.files import read_model
from streams.models.live import open_live
from streams.models.publisher import publish
from streams.settings import load
from tests.support.deployment import Deployment
from tests.support.plans import MODEL

FORGETFUL = {
    "transactional.id.expiration.ms": "1000",
    "transaction.remove.expired.transaction.cleanup.interval.ms": "200",
    "log.cleaner.backoff.ms": "100",
}


@pytest.fixture(scope="module")
def forgetful(tmp_path_factory):
    kafka = LocalBroker(tmp_path_factory.mktemp("kafka"), properties=FORGETFUL)
    kafka.start()
    yield kafka
    kafka.kill()


def test_a_sequence_number_wraps_to_zero(broker, tmp_path):
    async def scenario(settings):
        await ensure_topics(settings, ["rewards"])
        async with Writer(settings) as writer:
            place = TopicPartition(settings.topic("rewards"), 0)
            writer._producer._txn_manager._sequence_numbers[place] = 2**31 - 3
            for number in range(3):
                await writer.write([(*place, [(None, b"%d" % number)] * 2)])

    with Deployment(broker.address, tmp_path) as site:
        asyncio.run(scenario(site.settings))
        assert site.read_at_least("rewards", 6) == [0, 0, 1, 1, 2, 2]


@pytest.mark.broker
def test_a_learner_whose_transactional_id_has_expired_goes_on(forgetful):
    async def scenario(settings):
        await ensure_topics(settings, ["models", "control"])
        async with open_live(settings) as live, Writer(settings, "learner") as writer:
            await publish(writer, live, read_model(MODEL), None)
            before = writer._producer
            await asyncio.sleep(3)
            await publish(writer, live, read_model(MODEL), live.model)
            return live.model.version, writer._producer is before

    assert asyncio.run(scenario(load(broker=forgetful.address))) == (2, False)


@pytest.mark.broker
def test_the_empty_marker_that_compaction_leaves_is_skipped(forgetful, tmp_path, monkeypatch):
    async def scenario(site):
        settings, topic = site.settings, site.settings.topic("changelog")
        await ensure_topics(settings, ["changelog"])
        eager = {"segment.ms": 50, "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0}
        for name, value in eager.items():
            site.configure("changelog", name, value)
        async with Writer(settings, "crashed") as crashed:
            await crashed._producer.begin_transaction()
            await crashed.write([(topic, 0, [(b"key", b"0")])])
            async with Writer(settings, "crashed"):  # its abort marker has no records of its own
                pass
        async with Writer(settings) as writer, asyncio.timeout(90):
            while not any(empty):
                await writer.write([(topic, 0, [(b"key", b"1")])])
                async with Reader(settings, [(topic, 0)]) as reader:
                    read = [
                        m.value async for some in reader.read_to(await reader.ends()) for m in some
                    ]
                await asyncio.sleep(0.2)
        return read

    def spying(batch):
        records = list(batch)
        empty.append(not records)
        return mended(iter(records))

    empty, mended = [], consumer.contains_abort_marker
    monkeypatch.setattr(consumer, "contains_abort_marker", spying)
    with Deployment(forgetful.address, tmp_path) as site:
        assert set(asyncio.run(scenario(site))) == {b"1"}


def test_clients_start_without_waiting_for_an_address_that_never_answers(broker, caplog):
    async def scenario(settings):
        for _ in range(6):
            async with Reader(settings, []):
                pass

    random.seed(0)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        asyncio.run(scenario(load(broker=f"127.0.0.1:{frozen.getsockname()[1]},{broker.address}")))
        frozen.settimeout(0)
        frozen.accept()[0].close()  # it was tried
    assert "Unable connect" not in caplog.text


def test_a_reader_fails_rather_than_give_a_record_twice(broker, tmp_path):
    async def scenario(settings):
        async with Reader.of(settings, await ensure_topics(settings, ["rewards"])) as reader:
            site.write("rewards", "1")
            site.send()
            assert len(await reader.poll(3)) == 1
            reader.seek(await reader.beginnings())
            assert len(await reader.poll(3)) == 1
            reader._consumer.seek(TopicPartition(settings.topic("rewards"), 0), 9)  # past the end
            with pytest.raises(DisaError, match="a Kafka node lacks its newest records"):
                await reader.poll(3)

    with Deployment(broker.address, tmp_path, partitions=1) as site:
        asyncio.run(scenario(site.settings))
