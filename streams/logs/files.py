"""Opening a log file. Its content says what it is, whatever its name."""

import gzip
import io
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa

from streams.logs.database import Scratch
from streams.logs.errors import Ambiguous, LogError
from streams.logs.jsonl import is_json, json_source
from streams.logs.options import LogFormat
from streams.logs.parquet import parquet_source
from streams.logs.rows import RowSource
from streams.logs.tabular.delimited import delimited_source
from streams.logs.tabular.lines import SAMPLE_LINES, Line, read_lines, require_text
from streams.messages.inputs import MAX_BYTES

_SAMPLE_CHARACTERS = 32 * 1024 * 1024
_OTHER_CONTAINERS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
    b"BZh9": "compressed with bzip2",
}


class Text(NamedTuple):
    """A text file's first lines, and the others."""

    sample: list[Line]
    rest: Iterator[Line]


@contextmanager
def open_file(
    path: Path, folder: Path, encoding: str, longest_line: int = MAX_BYTES
) -> Iterator[Text | Path | io.BufferedIOBase]:
    """Give its lines, or the path of plain Parquet, or the stream of an Avro container.

    `folder` is scratch space. Whatever stops the reading becomes a LogError that names the file.
    """
    try:
        with ExitStack() as stack:
            stream: io.BufferedReader | gzip.GzipFile = stack.enter_context(path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            magic = stream.peek(4)[:4]
            if magic in _OTHER_CONTAINERS:
                raise LogError(f"this is {_OTHER_CONTAINERS[magic]}. Unpack it, or save it as CSV.")
            if magic == b"PAR1":
                yield _seekable(path, stream, folder)
            elif magic == b"Obj\x01":
                yield stream
            else:
                text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
                yield _text(stack.enter_context(text), longest_line)
    except (LogError, Ambiguous) as error:
        raise LogError(f"{path}: {error}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise LogError(f"{path}: the gzip data is cut off or damaged. Copy it again.") from error
    except UnicodeError as error:
        raise LogError(f"{path}: this is not {encoding}. See --encoding.") from error
    except (duckdb.Error, pa.ArrowException) as error:
        raise LogError(f"{path}: cannot be read as Parquet ({error}).") from error
    except OSError as error:
        cause = error.strerror or error
        raise LogError(f"{error.filename or f'While reading {path}'}: {cause}.") from error


@contextmanager
def open_source(
    path: Path, scratch: Scratch, log_format: LogFormat, requests: bool
) -> Iterator[RowSource]:
    """Give the rows of a file in the flat form."""
    with open_file(path, scratch.folder, log_format.encoding) as content:
        if isinstance(content, Path):
            yield parquet_source(content, scratch.database, log_format, requests)
        elif not isinstance(content, Text):
            raise LogError("this is Avro, which is read only by a [[source]] whose files match it.")
        elif content.sample and (log_format.paper or not is_json(content.sample)):
            yield delimited_source(*content, log_format, requests)
        else:
            yield json_source(chain(*content), log_format, requests)


def _seekable(path: Path, stream: io.BufferedIOBase, folder: Path) -> Path:
    if path.is_file() and not isinstance(stream, gzip.GzipFile):
        return path
    copy = folder / "unpacked.parquet"
    with copy.open("wb") as target:
        shutil.copyfileobj(stream, target)
    return copy


def _text(text: io.TextIOBase, longest_line: int) -> Text:
    lines = dropwhile(lambda line: not line.text.strip(), read_lines(text, longest_line))
    sample, size = [], 0
    for line in islice(lines, SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line.text)) > _SAMPLE_CHARACTERS:
            break
    require_text(sample)
    return Text(sample, lines)
