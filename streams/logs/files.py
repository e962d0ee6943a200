"""Opening a log file. Its content says what it is, whatever its name."""

import gzip
import io
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path

import duckdb

from streams.logs.database import Scratch
from streams.logs.errors import Ambiguous, LogError
from streams.logs.jsonl import is_json, json_source
from streams.logs.options import LogFormat
from streams.logs.parquet import parquet_source
from streams.logs.rows import RowSource
from streams.logs.tabular.delimited import delimited_source
from streams.logs.tabular.lines import SAMPLE_LINES, read_lines, require_text

_OTHER_CONTAINERS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
    b"BZh9": "compressed with bzip2",
}


@contextmanager
def open_source(
    path: Path, scratch: Scratch, log_format: LogFormat, requests: bool
) -> Iterator[RowSource]:
    """Give a file's rows. Whatever stops the reading of it becomes a LogError that names it."""
    try:
        with ExitStack() as stack:
            stream: io.BufferedReader | gzip.GzipFile = stack.enter_context(path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            magic = stream.peek(4)[:4]
            if magic in _OTHER_CONTAINERS:
                raise LogError(f"this is {_OTHER_CONTAINERS[magic]}. Unpack it, or save it as CSV.")
            if magic == b"PAR1":
                plain = _seekable(path, stream, scratch)
                yield parquet_source(plain, scratch.database, log_format, requests)
            else:
                text = io.TextIOWrapper(stream, log_format.encoding, "surrogateescape", newline="")
                yield _text_source(stack.enter_context(text), log_format, requests)
    except (LogError, Ambiguous) as error:
        raise LogError(f"{path}: {error}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise LogError(f"{path}: the gzip data is cut off or damaged. Copy it again.") from error
    except UnicodeError as error:
        raise LogError(f"{path}: this is not {log_format.encoding}. See --encoding.") from error
    except duckdb.Error as error:
        raise LogError(f"{path}: cannot be read as Parquet ({error}).") from error
    except OSError as error:
        raise LogError(f"{error.filename or f'While reading {path}'}: {error.strerror}.") from error


def _seekable(path: Path, stream: io.BufferedIOBase, scratch: Scratch) -> Path:
    if path.is_file() and not isinstance(stream, gzip.GzipFile):
        return path
    copy = scratch.folder / "unpacked.parquet"
    with copy.open("wb") as target:
        shutil.copyfileobj(stream, target)
    return copy


def _text_source(text: io.TextIOBase, log_format: LogFormat, requests: bool) -> RowSource:
    lines = dropwhile(lambda line: not line.text.strip(), read_lines(text))
    sample = list(islice(lines, SAMPLE_LINES))
    require_text(sample)
    if sample and (log_format.paper or not is_json(sample)):
        return delimited_source(sample, lines, log_format, requests)
    return json_source(chain(sample, lines), log_format, requests)
