"""Moves a stored offset back when its log has been cut, so that the records now there count."""

from collections.abc import Iterable
from typing import Protocol

from disa_client.eras import Era

CUT_BACK = "cut_back:"
"""Begins the name of a count, which goes on with `topic[partition]`."""


class Position(Protocol):
    offset: int
    epoch: int
    cut_ms: int


def follow_eras(position: Position, eras: Iterable[Era]) -> int:
    """Returns how many of the offsets that were applied are no longer what they were.

    Whoever reads the log tells of an era before it passes on any record of it. So if we are beyond
    the start of an era that is news to us, what we had from there on was another leader's.
    """
    before = position.offset
    for era in eras:
        was_cut = era.cut_ms > position.cut_ms
        if was_cut or era.epoch > position.epoch:
            if was_cut or position.epoch >= 0:
                position.offset = min(position.offset, era.start)
            position.epoch, position.cut_ms = era.epoch, max(era.cut_ms, position.cut_ms)
    return before - position.offset
