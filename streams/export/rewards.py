"""`disa export --rewards`: every reward as one row of a Parquet file, for finance."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streams.errors import DisaError
from streams.messages.outputs import Reward
from streams.settings import Settings
from streams.trajectories.manifest import Filters
from streams.trajectories.rewards import read_rewards

FILE = "rewards.parquet"
_ROWS_IN_A_GROUP = 50_000
_NUMBERS = ("delta", "cost", "revenue", "reward", "refunded")
_TYPES = {"v": pa.int64(), "ts": pa.timestamp("ms", "UTC"), "attributed": pa.bool_()}
_SCHEMA = pa.schema(
    (name, pa.float64() if name in _NUMBERS else _TYPES.get(name, pa.string()))
    for name in Reward.__struct_fields__
)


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
            read_rewards(source, settings, add)
            add((), at_least=1)
        unfinished.rename(out / FILE)
    finally:
        unfinished.unlink(missing_ok=True)
    return count


def _passes(reward: Reward, filters: Filters) -> bool:
    early = filters.since_ms is not None and reward.ts < filters.since_ms
    late = filters.until_ms is not None and reward.ts >= filters.until_ms
    return not (early or late) and (not filters.arms or reward.arm in filters.arms)
