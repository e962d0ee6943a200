"""The lines of a file that may be of any length, in bounded memory."""

from collections.abc import Iterator
from io import IOBase
from typing import IO

from streams.errors import DisaError

LONGEST_LINE = 32 * 1024 * 1024
"""Four times the largest record that any of our topics can hold."""


def bounded_lines(file: IO[bytes] | IOBase, name: object) -> Iterator[bytes]:
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), b""), 1):
        if len(line) > LONGEST_LINE:
            limit = f"{LONGEST_LINE // 2**20} MiB"
            raise DisaError(f"{name} line {number} is over {limit}: is it one record a line?")
        yield line
