import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psutil
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import ProducerFenced

from streams.broker import BrokerError, LocalBroker, free_port
from streams.broker.properties import server_properties

COMMAND = "import typer; from streams.cli.broker import broker; typer.run(broker)"


async def create(address, topic):
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    await admin.create_topics([NewTopic(topic, 1, 1)])
    await admin.close()


async def write(address, topic, value):
    async with AIOKafkaProducer(bootstrap_servers=address, acks="all") as producer:
        await producer.send_and_wait(topic, value)


async def read(address, topic, count):
    async with AIOKafkaConsumer(
        bootstrap_servers=address, isolation_level="read_committed", auto_offset_reset="earliest"
    ) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        return [(await asyncio.wait_for(consumer.getone(), 30)).value for _ in range(count)]


@contextmanager
def broker_command(directory, port):
    arguments = [sys.executable, "-c", COMMAND, "--dir", directory, "--port", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert f"127.0.0.1:{port}" in process.stdout.readline()
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


def survivors(processes):
    _, alive = psutil.wait_procs(processes, timeout=5)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_transactions_commit_abort_and_fence(broker):
    async def scenario():
        await create(broker.address, "fencing")
        producer = partial(AIOKafkaProducer, bootstrap_servers=broker.address, transactional_id="t")
        async with producer(compression_type="zstd") as old:
            async with old.transaction():
                await old.send("fencing", b"committed")
            await old.begin_transaction()
            await old.send_and_wait("fencing", b"left open")
            async with producer(compression_type="lz4") as new, new.transaction():
                await new.send("fencing", b"new owner")
            with pytest.raises(ProducerFenced):
                await old.commit_transaction()
        return await read(broker.address, "fencing", 2)

    assert asyncio.run(scenario()) == [b"committed", b"new owner"]


def test_it_listens_on_loopback_only(broker):
    sockets = psutil.Process(broker.pid).net_connections()
    hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert hosts == ["127.0.0.1", "127.0.0.1"]


@pytest.mark.broker
def test_data_survives_every_way_of_ending_and_no_process_does(tmp_path):
    folder = tmp_path / "it's, a földer"
    with LocalBroker(folder) as kafka:
        asyncio.run(create(kafka.address, "kept"))
        asyncio.run(write(kafka.address, "kept", b"one"))
        kafka.kill()
        kafka.start()
        assert asyncio.run(read(kafka.address, "kept", 1)) == [b"one"]
        os.kill(kafka.pid, signal.SIGKILL)
        with pytest.raises(BrokerError, match=r"stopped unexpectedly.*signal 9"):
            kafka.wait()

    port = free_port()
    with broker_command(folder, port) as (command, children):
        assert asyncio.run(read(f"127.0.0.1:{port}", "kept", 1)) == [b"one"]
        command.terminate()
        assert command.wait(60) == 0
        assert survivors(children) == []
    assert (folder / "data" / ".kafka_cleanshutdown").exists()

    with broker_command(folder, port) as (command, children):
        assert "java" in [child.name() for child in children]
        command.kill()
        assert survivors(children) == []


def test_a_folder_in_use_is_refused(broker):
    with pytest.raises(BrokerError, match="in use by another broker"):
        LocalBroker(broker.directory).start()


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(BrokerError, match=f"Port {port} .* already in use"):
            LocalBroker(tmp_path, port).start()


@pytest.mark.broker
def test_an_unwritable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BrokerError, match=r"Cannot write to .*file/kafka"):
        LocalBroker(tmp_path / "file" / "kafka").start()


@pytest.mark.broker
def test_a_failure_to_start_gives_the_cause_from_the_log(tmp_path):
    with pytest.raises(BrokerError, match=r"many for configuration num\.io\.threads"):
        LocalBroker(tmp_path, properties={"num.io.threads": "many"}).start()


@pytest.mark.parametrize(
    ("version", "message"), [(None, "not found"), ("1.8.0_392", "Java 8,"), ("11.0.2", "Java 11,")]
)
def test_a_missing_or_old_java_is_named(tmp_path, monkeypatch, version, message):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    if version:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        (tmp_path / "java").chmod(0o755)
    with pytest.raises(BrokerError, match=f"{message}.*needs Java 17"):
        LocalBroker(tmp_path).start()


def test_a_failed_fetch_leaves_nothing_that_looks_whole(tmp_path, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as empty_mirror:
        threading.Thread(target=empty_mirror.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("MAVEN_MIRROR_URL", f"http://127.0.0.1:{empty_mirror.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        try:
            with pytest.raises(BrokerError, match="Could not fetch Apache Kafka"):
                LocalBroker(tmp_path / "kafka").start()
        finally:
            empty_mirror.shutdown()
    assert [path for path in (tmp_path / "disa-streams").iterdir() if path.is_dir()] == []


def test_an_extra_listener_joins_the_default_ones():
    text = server_properties(1, 2, {"listeners": "SSL://127.0.0.1:3", "ssl.key.password": "é\\"})
    assert "listeners=PLAINTEXT://127.0.0.1:1,CONTROLLER://127.0.0.1:2,SSL://127.0.0.1:3\n" in text
    assert "ssl.key.password=\\u00e9\\u005c\n" in text
