"""The limits on a source's record, which hold in every format before it is decoded."""

import re
from itertools import accumulate

from streams.messages.inputs import MAX_DEPTH, MAX_SOURCE_BYTES, MAX_VALUES, Refusal

_TEXT = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")


def too_deep() -> Refusal:
    return Refusal("too_large", f"the record is nested over {MAX_DEPTH} deep")


def too_many_values() -> Refusal:
    return Refusal("too_large", f"the record holds over {MAX_VALUES:,} values")


def check_size(raw: bytes) -> None:
    if len(raw) > MAX_SOURCE_BYTES:
        raise Refusal("too_large", f"the record is over {MAX_SOURCE_BYTES // 2**20} MiB")


def check_json(raw: bytes) -> None:
    """Nearly every record is cleared by its length, or by a count of its brackets."""
    if len(raw) <= MAX_DEPTH:
        return
    if len(raw) <= MAX_VALUES and raw.count(b"{") + raw.count(b"[") <= MAX_DEPTH:
        return
    structure = _TEXT.sub(b"", raw)
    brackets = structure.translate(None, _NOT_BRACKETS)
    if structure.count(b",") + len(brackets) // 2 > MAX_VALUES:
        raise too_many_values()
    if max(accumulate(1 if byte in b"[{" else -1 for byte in brackets), default=0) > MAX_DEPTH:
        raise too_deep()
