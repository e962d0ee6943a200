"""Remembers each click, purchase and refund, so that a copy is known for `money_memory_s`.

A receipt is one row of 37 bytes. Its key has hashes of the user, the order and the line, so an
order's lines and refunds lie side by side. Its value has the time, a checksum of the amount as it
was stated, and the amount as it was counted, which is negative for a refund.
"""

from collections import defaultdict
from hashlib import blake2b
from math import fsum, isnan, nan
from struct import Struct
from zlib import crc32

from streams.core.repartition.watermark import NO_WATERMARK
from streams.core.state.expiring import ExpiringRows
from streams.core.state.store import RECEIPT, Changes, KeyValueStore
from streams.messages.forgotten import user_digest
from streams.messages.inputs import REFUND, Event, Refusal

_CONTENT = Struct(">Id")
_LINE_BYTES = 4


def receipt_key(event: Event) -> bytes:
    order = blake2b(event.order.encode(), digest_size=8).digest()
    line = crc32(event.line.encode()).to_bytes(_LINE_BYTES)
    return RECEIPT + user_digest(event.user_id) + order + line


def line_of(key: bytes) -> int:
    return int.from_bytes(key[-_LINE_BYTES:])


def amount_checksum(event: Event) -> int:
    """Of the amount before any exchange, since a rate may change between two copies."""
    return crc32(f"{event.amount} {event.currency}".encode())


class Receipts(ExpiringRows):
    def __init__(self, store: KeyValueStore, memory_ms: int, watermark: int) -> None:
        super().__init__(store, RECEIPT, memory_ms, watermark)
        self.kept_since_ms = NO_WATERMARK
        """In a table from before there were receipts: earlier money may have left no trace."""
        self._loaded: dict[bytes, bytes | None] = {}
        self._unsaved: dict[bytes, dict[bytes, bytes]] = defaultdict(dict)
        """The batch's own, by order."""

    def begin_batch(self) -> None:
        self._loaded.clear()
        self._unsaved.clear()

    def load(self, keys: list[bytes]) -> None:
        if new := [key for key in keys if key not in self._loaded]:
            self._loaded.update(zip(new, self._store.get_many(new), strict=True))

    def is_copy(self, key: bytes, checksum: int, watermark: int) -> bool:
        """Raises `Refusal` for a copy with another amount."""
        if (row := self._loaded[key]) is None or not self.is_alive(row, watermark):
            return False
        if _CONTENT.unpack_from(row, 4)[0] != checksum:
            cure = "if they are two lines of an order, give each its line_id"
            raise Refusal("conflict", f"this id came before, with another amount; {cure}")
        return True

    def left_of_order(self, key: bytes, watermark: int) -> float | None:
        """Its purchases less its refunds. None unless it is remembered, with every amount."""
        order = key[:-_LINE_BYTES]
        rows = (dict(self._store.scan(order)) | self._unsaved[order]).values()
        amounts = [_CONTENT.unpack_from(row, 4)[1] for row in rows if self.is_alive(row, watermark)]
        if max(amounts, default=-1) < 0 or any(map(isnan, amounts)):
            return None
        return max(0.0, round(fsum(amounts), 9))

    def enter(self, key: bytes, checksum: int, event: Event, changes: Changes) -> None:
        amount = nan if event.amount is None else event.amount
        content = _CONTENT.pack(checksum, -amount if event.kind == REFUND else amount)
        row = self._loaded[key] = self.put(key, event.ts, content, changes)
        self._unsaved[key[:-_LINE_BYTES]][key] = row

    def erase(self, user: int, changes: Changes) -> None:
        changes |= {key: None for key, _ in self._store.scan(RECEIPT + user.to_bytes(8))}
