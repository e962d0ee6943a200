"""The physical lines of a text file, none of them longer than a record may be."""

import io
from collections.abc import Iterator
from typing import NamedTuple

from streams.logs.errors import BadRow, LogError
from streams.logs.rows import Row
from streams.messages.inputs import MAX_SOURCE_BYTES

LONGEST_ROW = MAX_SOURCE_BYTES
SAMPLE_LINES = 1000


class Line(NamedTuple):
    """A line with its ending. Bytes that are not text are kept, as surrogates."""

    number: int
    text: str
    longest: int = LONGEST_ROW

    @property
    def too_long(self) -> bool:
        return len(self.text) > self.longest + len("\r\n")

    def as_row(self, fault: BadRow | None = None) -> Row:
        if self.too_long:
            fault = BadRow(f"the row is over {self.longest // 1024} KiB", "too_large")
        return Row(self.number, self.text.rstrip("\r\n"), (), fault)


def read_lines(stream: io.TextIOBase, longest: int) -> Iterator[Line]:
    """Yield each line. Of one that is too long, only the start is kept."""
    limit = longest + 16
    number = 0
    split_ending = False
    while text := stream.readline(limit):
        if split_ending and text == "\n":  # the limit fell between CR and LF
            split_ending = False
            continue
        piece = text
        while len(piece) == limit and piece[-1] not in "\r\n":
            piece = stream.readline(limit)
        split_ending = piece.endswith("\r")
        number += 1
        yield Line(number, text.removeprefix("\ufeff"), longest)  # joined files keep their BOMs


def require_text(sample: list[Line]) -> None:
    """Refuse a file that is binary, or UTF-16 read as UTF-8: both are full of NULs."""
    if 2 * sum("\0" in line.text for line in sample) > len(sample):
        raise LogError(
            "this is not UTF-8 text, gzip or Parquet. If it is text, name its encoding, as in "
            "--encoding utf-16. Otherwise unpack it, or save it as CSV."
        )
