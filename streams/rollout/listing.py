"""`disa models list` and `disa models show`."""

import json
from collections.abc import AsyncIterator
from itertools import islice
from pathlib import Path

from streams.models.files import write_model
from streams.models.history import read_history
from streams.models.live import open_live
from streams.rollout.wording import details, summary, table
from streams.settings import Settings


async def list_models(settings: Settings, limit: int, *, as_json: bool) -> AsyncIterator[str]:
    history = await read_history(settings)
    current = next(history.usable(), None)
    async with open_live(history.settings, current) as live:
        pinned, refitting = live.pinned, live.refit_pending
    rows = [
        summary(each, current.version if current else None, pinned=pinned)
        for each in islice(history.newest_first(), limit)
    ]
    if as_json:
        for row in rows:
            yield json.dumps(row)
        return
    for line in table(rows) if rows else [f"{settings.topic('models')} holds no model yet."]:
        yield line
    if older := len(history.records) - len(rows):
        yield f"And {older} older: see --limit."
    if refitting:
        yield "A refit is asked for, and not yet published."


async def show_model(
    settings: Settings, version: int | None, out: Path | None, *, as_json: bool
) -> AsyncIterator[str]:
    history = await read_history(settings)
    model = history.find(version)
    for line in (
        [json.dumps(json.loads(model.dumps()))] if as_json else details(model, history.settings)
    ):
        yield line
    if out is not None:
        write_model(model, out)
        if not as_json:
            yield f"Saved to {out}"
