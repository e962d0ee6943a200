import json
from types import SimpleNamespace

import pytest

from streams.logs import LogFormat, SortedLog

NOW_MS = 1_800_000_000_000


@pytest.fixture
def read(tmp_path):
    """Read logs, given as paths or as their content, and check that the counts add up."""

    def as_path(number, content):
        if not isinstance(content, str | bytes):
            return content
        path = tmp_path / f"log{number}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(*contents, requests=False, **options):
        paths = [as_path(number, content) for number, content in enumerate(contents)]
        scratch = tmp_path / "it's [a] scratch*"
        with SortedLog(paths, LogFormat.from_options(**options), requests, NOW_MS, scratch) as log:
            found = [event for batch in log.batches(3) for event in batch]
            refusals = list(log.refusals())
        assert (len(found), len(refusals)) == (len(log), log.refused)
        outcomes = len(log) + log.refused + sum(log.skipped.values())
        assert log.rows + log.extra_events - log.merged_rows == outcomes
        assert list(scratch.iterdir()) == []
        return SimpleNamespace(
            log=log,
            events=[{"type": kind, **json.loads(raw)} for kind, _, raw, _, _ in found],
            times=[event[1] for event in found],
            lines=[event[4] for event in found],
            refusals=refusals,
        )

    return read
