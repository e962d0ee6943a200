"""One run of `disa export`: settles the model and the rows' shape, then feeds the exporter."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from disa.model import Model
from disa.steps import Trajectories
from disa.transitions import reports_actions
from streams.errors import DisaError
from streams.export.batch import in_batches
from streams.export.episodes import require_extra
from streams.export.exporter import Exporter
from streams.export.topic import export_topic, newest_model
from streams.models.files import read_model, settings_of_log
from streams.serving import learn_config
from streams.settings import Settings
from streams.trajectories.folder import claim
from streams.trajectories.manifest import (
    MODEL,
    TABLE_FORMATS,
    Counts,
    Filters,
    Format,
    Manifest,
    Shaping,
    is_export,
    read_manifest,
)
from streams.trajectories.sources import is_topic, trajectory_records

_SHAPING = ("requests", "recipe", "deltas", "gap_edges_s")
_Start = tuple[Manifest, Settings, Model | None]


@dataclass(frozen=True)
class Job:
    """With `every_s` it follows the topic, and commits that often."""

    source: str
    out: Path
    format: Format
    filters: Filters
    model: Model | None = None
    every_s: float | None = None


def run(job: Job, settings: Settings, committed: Callable[[Manifest], None]) -> Manifest:
    """Exports, and calls `committed` after each commit of the topic's offsets."""
    _check(job, settings)
    with claim(job.out) as folder:
        found = folder.manifest()
        start = _resumed(job, settings, found) if found else _begun(job, settings)
        manifest, settings, model = start
        with Exporter(folder, manifest, model) as exporter:
            if is_topic(job.source, settings):
                asyncio.run(export_topic(exporter, settings, job.every_s, committed))
            else:
                _export_files(exporter, job.source, settings)
    return manifest


def _export_files(exporter: Exporter, source: str, settings: Settings) -> None:
    for number, record in enumerate(trajectory_records(source, settings), start=1):
        exporter.add(record, f"record {number} of {source}")
    exporter.flush()
    if not exporter.manifest.counts.trajectories:
        left_out = exporter.manifest.counts.filtered_out
        which = f"that pass the filters ({left_out:,} do not)" if left_out else "at all"
        raise DisaError(f"nothing was exported: {source} holds no trajectories {which}")
    exporter.commit()


def _check(job: Job, settings: Settings) -> None:
    path = Path(job.source)
    if job.every_s is not None and job.format not in TABLE_FORMATS:
        raise DisaError(f"--follow writes parquet or jsonl: export {job.format} from that folder")
    if not is_topic(job.source, settings):
        if job.every_s is not None:
            raise DisaError("--follow follows the trajectory topic: give kafka as the source")
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise DisaError(f"{path} is a pipe or device, and an export may read its source twice")
    require_extra(job.format)


def _begun(job: Job, settings: Settings) -> _Start:
    from_topic = is_topic(job.source, settings)
    model = job.model or _own_model(job.source, settings)
    if model is not None:
        settings = settings_of_log(model, settings)
    if from_export := not from_topic and is_export(Path(job.source)):
        settings = _filled_in(settings, read_manifest(Path(job.source)))
    requests, reported = _survey(job.source, settings, decided=from_export or model is not None)
    settings = settings.model_copy(update={"requests": requests})
    manifest = Manifest(
        format=job.format,
        source=settings.topic("trajectories") if from_topic else Path(job.source).resolve().name,
        filters=job.filters,
        settings=_shaping(settings, model),
        actions_reported=reported,
        counts=Counts(actions=[0] * len(settings.deltas)),
        offsets={} if from_topic else None,
    )
    return manifest, settings, model


def _resumed(job: Job, settings: Settings, manifest: Manifest) -> _Start:
    """Only an export of the topic can go on, and only as it began."""
    growing = manifest.offsets is not None and manifest.format in TABLE_FORMATS
    if not (growing and is_topic(job.source, settings)):
        raise DisaError(f"{job.out} already holds an export: delete it, or give another --out")
    settings = _filled_in(settings, manifest)
    then_and_now = {
        "the topic": (manifest.source, settings.topic("trajectories")),
        "--format": (manifest.format, job.format),
        "the filters": (manifest.filters, job.filters),
        **{n: (getattr(manifest.settings, n), getattr(settings, n)) for n in _SHAPING},
    }
    for name, (then, now) in then_and_now.items():
        if then != now:
            raise DisaError(
                f"{job.out} was begun with {name} {then!r}, not {now!r}: "
                "go on as it began, or give another --out"
            )
    model = None if manifest.models.beliefs is None else read_model(job.out / MODEL)
    if job.model is not None and (model is None or model.dumps() != job.model.dumps()):
        raise DisaError(
            f"{job.out} was not begun with this --model: leave that out, or give another --out"
        )
    return manifest, settings, model


def _filled_in(settings: Settings, manifest: Manifest) -> Settings:
    """An export's settings stand in for those that are at their defaults."""
    noted, chosen = (
        msgspec.structs.asdict(manifest.settings),
        settings.model_dump(exclude_defaults=True),
    )
    return settings.model_copy(update={n: v for n, v in noted.items() if n not in chosen})


def _shaping(settings: Settings, model: Model | None) -> Shaping:
    """Without a model or a recipe, the rows are `funnel`'s."""
    named = settings.model_copy(update={"recipe": settings.recipe or "funnel"})
    config = learn_config(named, model)
    return Shaping(
        settings.requests,
        config.recipe,
        settings.deltas,
        tuple(edge / 1000 for edge in config.gap_edges_ms),
        settings.window_s,
        settings.revenue_weight,
        settings.boost_markup,
    )


def _own_model(source: str, settings: Settings) -> Model | None:
    if is_topic(source, settings):
        return asyncio.run(newest_model(settings))
    path = Path(source) / (MODEL if is_export(Path(source)) else "model.json")
    return read_model(path) if path.is_file() else None


def _survey(source: str, settings: Settings, *, decided: bool) -> tuple[bool, bool]:
    """Whether steps are requests, and whether the ad system applies our actions.

    The learner asks both of all its data. This reads only as far as the rows depend on them.
    The first is `decided` where a model or an earlier export has said it.
    """
    requests, reported = settings.requests, False
    for records in () if requests else in_batches(trajectory_records(source, settings)):
        try:
            data = Trajectories.from_records(records)
        except ValueError:
            break  # the export will name the record
        reported |= reports_actions(data)
        requests = not decided and not data.shown.all()
        if requests or (decided and reported):
            break
    return requests, reported
