"""Log files, validated row by row and sorted into order of time, kind and id."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Self

import duckdb
import msgspec
import orjson

from streams.logs.database import Scratch, Spool
from streams.logs.errors import Ambiguous, BadRow, LogError
from streams.logs.files import open_source
from streams.logs.mapped import open_mapped
from streams.logs.options import LogFormat
from streams.logs.rows import Draft, Row, RowSource
from streams.messages.inputs import KIND_NAMES, MAX_CANDIDATES, Refusal
from streams.messages.outputs import Record, file_dead_letter
from streams.serde.decoder import UNTAKEN
from streams.serde.events import parse, parse_screened
from streams.settings import Settings

_PLACE = {"file": "INTEGER", "line": "BIGINT"}
_EVENT = {"ts": "BIGINT", "kind": "TINYINT", "id": "VARCHAR", **_PLACE}
_PART = {"request": "VARCHAR", **_PLACE, "candidate": "VARCHAR"}
_REFUSAL = {
    **_PLACE,
    "reason": "VARCHAR",
    "detail": "VARCHAR",
    "kind": "VARCHAR",
    "part": "VARCHAR",
}
_RANKS = {name: rank for rank, name in KIND_NAMES.items()}
"""By the kind that it was written as: a negative purchase must go to the topic of purchases."""
_MOST_SKIPPED_KINDS = 100
_MOST_CANDIDATES_TO_MERGE = 10 * MAX_CANDIDATES  # bounds memory; the parser refuses it anyway
_ROWS_BETWEEN_REPORTS = 10_000
_UNMAPPED = "applies only to files that no [[source]] names, and none is given"
_USES = {
    "columns": (
        "applies only to tables that no [[source]] names, and none is given. "
        "The fields of JSON are mapped by a [[source]]: see docs/sources.md"
    ),
    "kinds": f"{_UNMAPPED}. A source has where and kind",
    "format": _UNMAPPED,
    "date_format": f"{_UNMAPPED}. A source has format in fields.ts",
    "decimal": "applies only to tables and to files that a [[source]] names, and none is given",
    "encoding": "applies only to text files, and none is given",
}


class SortedLog:
    """The events of some files. Entering the context reads them; leaving it frees the disk.

    Every row is accounted for:

        rows + extra_events - merged_rows == len(log) + refused + sum(skipped.values())

    `extra_events` counts those beyond a row's first, and `merged_rows` the rows whose candidate
    joined a request that another row began. Both are 0 where each row is one event.
    `on_progress` is told now and then how many rows have been read. A file that a source of
    `settings` names is read through its mapping.
    """

    def __init__(
        self,
        paths: Iterable[Path | str],
        log_format: LogFormat,
        requests: bool,
        now_ms: int,
        scratch: Path | None = None,
        on_progress: Callable[[int], object] | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.rows = 0
        self.extra_events = 0
        self.merged_rows = 0
        self.skipped: dict[str, int] = {}
        self.kinds: set[str] = set()
        self._files = [str(path) for path in paths]
        self._format = log_format
        self._requests = requests
        self._now_ms = now_ms
        self._scratch_parent = scratch
        self._on_progress = on_progress
        self._settings = settings
        self._unused_options = log_format.given

    def __enter__(self) -> Self:
        _require_distinct(self._files)
        with self._scratch_errors(), ExitStack() as stack:
            scratch = Scratch(self._scratch_parent)
            stack.callback(scratch.close)
            self._events = Spool(scratch, "events", _EVENT, "ts, kind, id, file, line")
            self._parts = Spool(scratch, "parts", _PART, "request, file, line")
            self._refusals = Spool(scratch, "refusals", _REFUSAL, "file, line, part")
            for spool in (self._events, self._parts, self._refusals):
                stack.callback(spool.close)
            for file, name in enumerate(self._files):
                settings = self._settings
                if settings is not None and any(s.takes_file(name) for s in settings.source):
                    self._read_mapped(file, settings)
                    continue
                with open_source(Path(name), scratch, self._format, self._requests) as source:
                    self._require_use(file, source.ignores)
                    self._read(file, source)
            self._merge_requests()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def __len__(self) -> int:
        return self._events.count

    @property
    def refused(self) -> int:
        """How many refusals there are."""
        return self._refusals.count

    def refusals(self) -> Iterator[tuple[str, str, str, int, bytes]]:
        """Yield (reason, detail, file, line, the row's bytes), in file order."""
        with self._scratch_errors():
            for file, line, reason, detail, _, _, text in self._refusals.sorted():
                yield reason, detail, self._files[file], line, text

    def dead_letters(self) -> Iterator[tuple[str, Record]]:
        """Yield each refusal's reason and its dead letter."""
        with self._scratch_errors():
            for file, line, reason, detail, kind, part, text in self._refusals.sorted():
                name = self._files[file]
                yield reason, file_dead_letter(reason, detail, name, line, text, kind, part)

    def batches(self, size: int) -> Iterator[list[tuple[str, int, bytes, str, int]]]:
        """Yield lists of (kind, ts_ms, the event's JSON, file, line), by time, kind and id."""
        events = (
            (KIND_NAMES[kind], ts_ms, raw, self._files[file], line)
            for ts_ms, kind, _, file, line, raw in self._events.sorted()
        )
        with self._scratch_errors():
            while batch := list(islice(events, size)):
                yield batch

    def _require_use(self, file: int, ignored: tuple[str, ...]) -> None:
        """An option may be meant for only some of the files, but not for none."""
        self._unused_options = [name for name in self._unused_options if name in ignored]
        if self._unused_options and file == len(self._files) - 1:
            option = self._unused_options[0]
            raise LogError(f"--{option.replace('_', '-')} {_USES[option]}.")

    def _read_mapped(self, file: int, settings: Settings) -> None:
        with open_mapped(settings, self._files[file], self._format, self._now_ms) as source:
            self._require_use(file, source.ignores)
            for record in source.records:
                line, raw, parts = record.offset, record.raw, record.parts
                self._count_row()
                self.extra_events += max(len(parts) - 1, 0)
                if not parts:
                    self._skip(UNTAKEN)
                for part in parts:
                    if (refusal := part.refusal) is not None:
                        cause = refusal.reason, refusal.detail.encode(errors="replace").decode()
                        self._refusals.add(
                            file, line, *cause, part.kind, part.name, payload=raw or b""
                        )
                    elif part.kind is not None:
                        self.kinds.add(part.kind)
                        event = parse_screened(part.kind, part.event)
                        rank = event.ts, _RANKS[part.kind], event.id
                        self._events.add(*rank, file, line, payload=part.event)

    def _count_row(self) -> None:
        self.rows += 1
        if self._on_progress and self.rows % _ROWS_BETWEEN_REPORTS == 0:
            self._on_progress(self.rows)

    def _read(self, file: int, source: RowSource) -> None:
        for row in source.rows:
            self._count_row()
            try:
                if row.fault:
                    raise row.fault
                self._accept(file, row, source.read(row, self.rows))
            except (BadRow, Refusal) as fault:
                self._refusals.add(file, row.line, fault.reason, fault.detail, payload=_bytes(row))
            except Ambiguous as doubt:
                raise LogError(f"line {row.line}: {doubt}") from doubt

    def _accept(self, file: int, row: Row, drafts: list[Draft]) -> None:
        """Keep all of a row's events or, if one is refused, none."""
        if drafts[0].fields is None:
            self._skip(drafts[0].kind)
            return
        raws = [_encode(draft) for draft in drafts]
        events = [parse(d.kind, raw, self._now_ms) for d, raw in zip(drafts, raws, strict=True)]
        for draft, raw, event in zip(drafts, raws, events, strict=True):
            self.kinds.add(draft.kind)
            if draft.partial:
                request = orjson.loads(raw)
                candidate = orjson.dumps(request.pop("candidates")[0]).decode()
                key = orjson.dumps(request).decode()
                self._parts.add(key, file, row.line, candidate, payload=_bytes(row))
            else:
                rank = event.ts, _RANKS[draft.kind], event.id
                self._events.add(*rank, file, row.line, payload=raw)
        self.extra_events += len(drafts) - 1

    def _skip(self, kind: str) -> None:
        kind = kind[:60].encode(errors="replace").decode()
        if kind not in self.skipped and len(self.skipped) >= _MOST_SKIPPED_KINDS:
            kind = "(other)"
        self.skipped[kind] = self.skipped.get(kind, 0) + 1

    def _merge_requests(self) -> None:
        """Make one request of the rows that agree on its id, time, user and scenario."""
        for request, parts in groupby(self._parts.sorted(), key=lambda part: part[0]):
            kept = list(islice(parts, _MOST_CANDIDATES_TO_MERGE))
            self.merged_rows += len(kept) - 1 + sum(1 for _ in parts)  # noqa: B031
            _, file, line, _, text = kept[0]
            candidates = [orjson.Fragment(part[3]) for part in kept]
            raw = orjson.dumps(orjson.loads(request) | {"candidates": candidates})
            try:
                event = parse("request", raw, self._now_ms)
            except Refusal as refusal:
                self._refusals.add(file, line, refusal.reason, refusal.detail, payload=text)
            else:
                self._events.add(event.ts, event.kind, event.id, file, line, payload=raw)

    @contextmanager
    def _scratch_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, duckdb.Error) as error:
            place = self._scratch_parent or "the temporary folder (TMPDIR)"
            raise LogError(
                f"Could not sort the log in {place}: {error}. It must be writable, and have room."
            ) from error


def _require_distinct(files: list[str]) -> None:
    seen = set()
    for file in files:
        if (path := Path(file).resolve()) in seen:
            raise LogError(f"{file} is given twice, so its rows would count twice. Name it once.")
        seen.add(path)


def _encode(draft: Draft) -> bytes:
    try:
        return msgspec.json.encode(draft.fields)
    except UnicodeError as error:
        raise BadRow("the row is not UTF-8; see --encoding") from error


def _bytes(row: Row) -> bytes:
    return row.text.encode(errors="surrogateescape")
