"""Reads tables and bundles of any format, and gives them in today's.

The keys' rows are left to `state/nested_rows.py`, one at a time. Up to format 2, four flat topics
had their partitions numbered by kind, and a checkpoint also fixed the recipe and the number of
states. The rows that neither converts have only gained fields with defaults, and open as they are.
"""

from msgspec import MsgspecError, Struct, ValidationError, msgpack, structs

from streams.core.checkpoint import OTHER_TOPICS, Checkpoint
from streams.core.repartition.bundles import BUNDLE_FORMAT, Bundle, Entry, ProgressMarker
from streams.core.repartition.inputs import Inputs, InputTopic, source_id, topic_of
from streams.core.state.rows import STATE_FORMAT, Waiting, reading_rows
from streams.core.state.store import WAITING, Changes, KeyValueStore
from streams.errors import DisaError
from streams.settings import Settings

_KINDS_IN_FORMAT_2 = ("request", "impression", "click", "purchase")


class _Version(Struct):
    format: int


class _BundleVersion(Struct, array_like=True):
    format: int


class _BundleOfFormat2(Struct, array_like=True):
    format: int
    wall_ms: int
    produced_ms: int
    topics: list[str]
    """By kind, the flat topic or nothing; and then the others."""
    partition_counts: list[int]
    entries: list[Entry]
    markers: list[ProgressMarker]
    topic_ids: list[int] = []


_decode_bundle = msgpack.Decoder(Bundle).decode


def read_checkpoint(row: bytes) -> Checkpoint:
    """As it was stored. `upgrade_table` brings it up to date."""
    with reading_rows():
        if (found := msgpack.decode(row, type=_Version).format) > STATE_FORMAT:
            raise DisaError(f"the stored state has format {found}, from a newer release: upgrade")
        return msgpack.decode(row, type=Checkpoint)


def upgrade_table(state: Checkpoint, store: KeyValueStore, settings: Settings) -> Changes | None:
    """Changes an older checkpoint, and returns the other rows that must be written with it."""
    if state.format == STATE_FORMAT:
        return None
    topics = [settings.topic(kind + "s") for kind in _KINDS_IN_FORMAT_2]
    state.format = STATE_FORMAT
    state.receipts_since_ms = max(state.clock.watermark, 0) - settings.window_ms
    state.clock.sources = {_renumbered(s, topics): at for s, at in state.clock.sources.items()}
    kept = {name: v for name, v in state.settings.items() if name not in ("recipe", "states")}
    state.settings = {OTHER_TOPICS: ""} | kept
    changes: Changes = {}
    for key, row in store.scan(WAITING):
        waiting = msgpack.decode(row, type=Waiting)
        waiting.origin = _renumbered(waiting.origin[0], topics), waiting.origin[1]
        changes[key] = msgpack.encode(waiting)
    return changes


def read_bundle(value: bytes | None, inputs: Inputs) -> Bundle:
    try:
        try:
            bundle = _decode_bundle(value or b"")
            found = bundle.format
        except ValidationError:
            found = msgpack.decode(value or b"", type=_BundleVersion).format
            if found < BUNDLE_FORMAT:
                return _from_format_2(msgpack.decode(value or b"", type=_BundleOfFormat2), inputs)
            if found == BUNDLE_FORMAT:
                raise
    except MsgspecError as error:
        raise DisaError(f"the events topic holds a record that no worker wrote: {error}") from None
    if found > BUNDLE_FORMAT:
        raise DisaError(f"the events topic holds format {found}: upgrade this worker")
    return bundle


def _from_format_2(old: _BundleOfFormat2, inputs: Inputs) -> Bundle:
    """Format 1 is a part of it."""
    names = old.topics
    kinds = [*_KINDS_IN_FORMAT_2, *map(inputs.kinds.get, names[len(_KINDS_IN_FORMAT_2) :])]
    described = zip(
        names, kinds, old.partition_counts, old.topic_ids or [0] * len(names), strict=True
    )
    return Bundle(
        BUNDLE_FORMAT,
        old.wall_ms,
        old.produced_ms,
        [InputTopic(name, kind, count, id_) for name, kind, count, id_ in described if name],
        [(_renumbered(source, names), at, raw, why) for source, at, raw, why in old.entries],
        [structs.replace(each, source=_renumbered(each.source, names)) for each in old.markers],
    )


def _renumbered(source: int, topics: list[str]) -> int:
    if topic_of(source):
        return source
    partition, kind = divmod(source, len(_KINDS_IN_FORMAT_2))
    return source_id(topics[kind], partition)
