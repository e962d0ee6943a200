"""`disa export --rewards`: every reward as one row of a Parquet file, for finance."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from streams.errors import DisaError
from streams.kafka.control import follow_forgotten
from streams.messages.outputs import Reward
from streams.settings import Settings
from streams.trajectories.manifest import Filters
from streams.trajectories.sources import file_records, message_place, parse_record

FILE = "rewards.parquet"
_ROWS_IN_A_GROUP = 50_000
_NUMBERS = ("delta", "cost", "revenue", "reward", "refunded")
_TYPES = {"v": pa.int64(), "ts": pa.timestamp("ms", "UTC"), "attributed": pa.bool_()}
_SCHEMA = pa.schema(
    (name, pa.float64() if name in _NUMBERS else _TYPES.get(name, pa.string()))
    for name in Reward.__struct_fields__
)
_Add = Callable[[Iterable[Reward]], None]


def export_rewards(source: str, out: Path, filters: Filters, settings: Settings) -> int:
    """Returns how many. The file appears only once it is whole."""
    if out.exists() and any(out.iterdir()):
        raise DisaError(f"{out} is not empty: give a new or empty folder")
    out.mkdir(parents=True, exist_ok=True)
    unfinished, count = out / f"_{FILE}", 0
    held: list[dict[str, Any]] = []

    def add(rewards: Iterable[Reward], at_least: int = _ROWS_IN_A_GROUP) -> None:
        nonlocal count
        held.extend(msgspec.structs.asdict(each) for each in rewards if _passes(each, filters))
        if len(held) >= at_least:
            writer.write_table(pa.Table.from_pylist(held, _SCHEMA))
            count += len(held)
            held.clear()

    try:
        with pq.ParquetWriter(unfinished, _SCHEMA, compression="zstd") as writer:
            if source == "kafka":
                asyncio.run(_from_topic(settings, add))
            else:
                _from_file(Path(source), add)
            add((), at_least=1)
        unfinished.rename(out / FILE)
    finally:
        unfinished.unlink(missing_ok=True)
    return count


def _passes(reward: Reward, filters: Filters) -> bool:
    early = filters.since_ms is not None and reward.ts < filters.since_ms
    late = filters.until_ms is not None and reward.ts >= filters.until_ms
    return not (early or late) and (not filters.arms or reward.arm in filters.arms)


def _reward(record: Any, place: str) -> Reward:
    try:
        return msgspec.convert(record, Reward)
    except msgspec.ValidationError as error:
        raise DisaError(f"{place} is not a reward: {error}") from None


def _from_file(path: Path, add: _Add) -> None:
    file = path / "rewards.jsonl" if path.is_dir() else path
    rewards = (_reward(each, f"{file} record {n}") for n, each in enumerate(file_records(file), 1))
    while some := list(islice(rewards, _ROWS_IN_A_GROUP)):
        add(some)


async def _from_topic(settings: Settings, add: _Add) -> None:
    """An erased user's money stays, without the user."""
    async with follow_forgotten(settings) as caught_up:
        forgotten = await caught_up()
    async with Reader.of(settings, await partition_counts(settings, ["rewards"])) as reader:
        async for messages in reader.read_to(await reader.ends()):
            places = [(message.value, message_place(message)) for message in messages]
            rewards = [_reward(parse_record(value, place), place) for value, place in places]
            for reward, message in zip(rewards, messages, strict=True):
                if forgotten.covers(reward.user_id or "", min(reward.ts, message.timestamp)):
                    reward.user_id = None
            add(rewards)
