"""The rewards that go with a source of trajectories: a replay's, or the topic's."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from streams.errors import DisaError
from streams.kafka.control import follow_forgotten
from streams.messages.outputs import Reward
from streams.settings import Settings
from streams.trajectories.sources import file_records, message_place, parse_record

_AT_ONCE = 50_000
_Add = Callable[[Iterable[Reward]], None]


def read_rewards(source: str, settings: Settings, add: _Add) -> None:
    """Hands them to `add`, some at a time."""
    if source == "kafka":
        asyncio.run(_from_topic(settings, add))
    else:
        _from_file(Path(source), add)


def _reward(record: Any, place: str) -> Reward:
    try:
        return msgspec.convert(record, Reward)
    except msgspec.ValidationError as error:
        raise DisaError(f"{place} is not a reward: {error}") from None


def _from_file(path: Path, add: _Add) -> None:
    file = path / "rewards.jsonl" if path.is_dir() else path
    rewards = (_reward(each, f"{file} record {n}") for n, each in enumerate(file_records(file), 1))
    while some := list(islice(rewards, _AT_ONCE)):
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
