"""Where trajectories come from: a file, a replay's folder, an export, or the topic."""

import asyncio
import gzip
import logging
import zlib
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Iterator, Sequence
from pathlib import Path

import orjson

from disa.records import TrajectoryRecord, is_crowds, sift
from disa.steps import Trajectories
from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Message, Reader
from streams.errors import DisaError
from streams.kafka.control import follow_forgotten
from streams.lines import bounded_lines
from streams.settings import Settings
from streams.trajectories.manifest import is_export

log = logging.getLogger(__name__)


def is_topic(source: str, settings: Settings) -> bool:
    """Whether `source` means the trajectory topic. A folder named kafka is `./kafka`."""
    named = source == settings.topic("trajectories") and not Path(source).exists()
    return source == "kafka" or named


def trajectory_records(source: str, settings: Settings) -> Iterator[TrajectoryRecord]:
    """The source's records, one at a time; of the topic, those committed up to its present end.

    A record of the topic that is no trajectory is skipped with a warning, as by the learner.
    It runs an event loop of its own for the topic, so asynchronous code calls it in a thread.
    """
    return (record for record in _records(source, settings) if not is_crowds(record))


def _records(source: str, settings: Settings) -> Iterator[TrajectoryRecord]:
    if is_topic(source, settings):
        return _topic_records(settings)
    path = Path(source)
    if not path.exists():
        raise DisaError(
            f"cannot read trajectories from {source}: there is no such file or folder. "
            f"For the topic {settings.topic('trajectories')}, write kafka"
        )
    if is_export(path):
        from streams.trajectories.parts import export_records

        return export_records(path)
    if path.suffix == ".parquet" and path.is_file():
        raise DisaError(f"{source} is a single Parquet file: give the folder of its export")
    return file_records(path / "trajectories.jsonl" if path.is_dir() else path)


def read_trajectories(source: str, settings: Settings) -> Trajectories:
    """All of the source, as columns. It is an error if there is nothing."""
    try:
        data = Trajectories.from_records(trajectory_records(source, settings))
    except ValueError as error:
        raise DisaError(f"cannot read trajectories from {source}: {error}") from None
    if not len(data):
        raise DisaError(f"{source} holds no trajectories")
    return data


def parse_record(text: bytes | None, place: str) -> TrajectoryRecord:
    try:
        record = orjson.loads(text or b"null")
    except orjson.JSONDecodeError as error:
        raise DisaError(f"{place} is not JSON: {error.msg}") from None
    if not isinstance(record, dict):
        raise DisaError(f"{place} is not a JSON object")
    return record


def message_place(message: Message) -> str:
    return f"{message.topic} partition {message.partition} offset {message.offset}"


def file_records(file: Path) -> Iterator[TrajectoryRecord]:
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as lines:
            for number, line in enumerate(bounded_lines(lines, file), start=1):
                if text := line.removeprefix(BOM_UTF8).strip():
                    yield parse_record(text, f"{file} line {number}")
    except (OSError, EOFError, zlib.error) as error:
        raise DisaError(f"cannot read {file}: {error}") from None


def _topic_records(settings: Settings) -> Iterator[TrajectoryRecord]:
    batches = _topic_batches(settings)

    async def next_batch() -> list[TrajectoryRecord] | None:
        return await anext(batches, None)

    with asyncio.Runner() as runner:  # closing it closes the generator, and so the reader
        while (batch := runner.run(next_batch())) is not None:
            yield from batch


async def _topic_batches(settings: Settings) -> AsyncGenerator[list[TrajectoryRecord], None]:
    async with follow_forgotten(settings) as caught_up:
        forgotten = await caught_up()
    async with Reader.of(settings, await partition_counts(settings, ["trajectories"])) as reader:
        ends = await reader.ends()
        async for messages in reader.read_to(ends):
            records = _readable([m for m in messages if m.offset < ends[m.topic, m.partition]])
            yield [record for record in records if not forgotten.covers_trajectory(record)]


def _readable(messages: list[Message]) -> list[TrajectoryRecord]:
    def read(some: Sequence[Message]) -> list[TrajectoryRecord]:
        records = [orjson.loads(message.value or b"null") for message in some]
        Trajectories.from_records(records)
        return records

    records, faults = sift(messages, read)
    for position, cause in faults.items():
        log.warning("skipped %s: %s", message_place(messages[position]), cause)
    return records
