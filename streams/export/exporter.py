"""Turns records into staged parts, keeps the manifest's counts, and commits."""

import logging
from contextlib import ExitStack
from typing import Self

import numpy as np

from disa.model import Model
from disa.records import TrajectoryRecord, sift
from disa.transitions import UNKNOWN_ACTION, Transitions, reports_actions
from streams.errors import DisaError
from streams.export import batch as batching
from streams.export.batch import ExportBatch
from streams.export.decisions import beliefless_model, observation_names, transitions
from streams.export.episodes import WriteEpisodes, d3rlpy_file, episodes_of, minari_folder
from streams.export.rows import step_table
from streams.trajectories.folder import Folder
from streams.trajectories.manifest import MODEL, TABLE_FORMATS, Manifest
from streams.trajectories.parts import stage_part

log = logging.getLogger(__name__)


class Exporter:
    """Holds at most one batch. A d3rlpy or Minari export can be committed only once."""

    def __init__(self, folder: Folder, manifest: Manifest, model: Model | None) -> None:
        self.manifest = manifest
        self.model = model
        self._folder = folder
        self._settings = manifest.settings
        self._records: list[TrajectoryRecord] = []
        self._places: list[str] = []
        self._steps = 0
        self._open = ExitStack()
        self._write_episodes: WriteEpisodes | None = None

    def __enter__(self) -> Self:
        if self.model is not None and self.manifest.models.beliefs is None:
            self.adopt(self.model)
        if self.manifest.format not in TABLE_FORMATS:
            self._write_episodes = self._open_episodes()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def adopt(self, model: Model) -> None:
        """Makes this the export's model, for every row from now on."""
        self.model = model
        self.manifest.models.beliefs = model.version
        self.manifest.observation = observation_names(model)
        self._folder.stage(self.manifest.parts, MODEL).write_bytes(model.dumps())
        self.manifest.parts += 1

    def add(self, record: TrajectoryRecord, place: str) -> None:
        """`place` says where the record is in the source, should it be no trajectory."""
        if not batching.passes(record, self.manifest.filters):
            self.manifest.counts.filtered_out += 1
            return
        self._records.append(record)
        self._places.append(place)
        self._steps += batching.step_count(record)
        if self._steps >= batching.BATCH_STEPS:
            self.flush()

    def refuse(self, problem: str) -> None:
        """A file can be mended. A topic cannot, and one record must not block it for ever."""
        if self.manifest.offsets is None:
            raise DisaError(f"nothing was exported: {problem}")
        log.warning("skipped a record: %s", problem)
        self.manifest.counts.unreadable += 1

    def flush(self) -> None:
        """Stages the records that it holds."""
        batch = self._take_batch()
        if not len(batch.data):
            return
        manifest, data = self.manifest, batch.data
        manifest.actions_reported |= reports_actions(data)
        model = self.model or beliefless_model(data, self._settings)
        rows = transitions(model, data, self._settings.deltas, reported=manifest.actions_reported)
        if self._write_episodes is None:
            first = manifest.counts.trajectories
            table = step_table(batch, rows, self.model, requests=model.requests, first_number=first)
            stage_part(self._folder, manifest, table, data)
        else:
            episodes = episodes_of(rows)
            self._write_episodes(episodes)
            manifest.counts.episodes = (manifest.counts.episodes or 0) + len(episodes)
        manifest.parts += 1
        self._count(batch, rows)

    def commit(self) -> None:
        self.flush()
        if self._write_episodes is not None and not self.manifest.counts.episodes:
            raise DisaError(
                f"nothing was exported: the {self.manifest.counts.trajectories:,} trajectories "
                f"chosen hold no transition with a δ among {list(self._settings.deltas)}"
            )
        self._open.close()
        self._folder.commit(self.manifest)

    def _open_episodes(self) -> WriteEpisodes:
        manifest, stage = self.manifest, self._folder.stage
        if manifest.observation is None:
            raise DisaError(
                f"--format {manifest.format} needs beliefs, and the source has no model: "
                "give --model FILE (disa train makes one)"
            )
        if manifest.format == "d3rlpy":
            return self._open.enter_context(d3rlpy_file(stage(0, "dataset.h5")))
        sizes = len(manifest.observation), len(self._settings.deltas)
        return self._open.enter_context(
            minari_folder(stage(0, "data"), self._folder.path.absolute().name, *sizes)
        )

    def _take_batch(self) -> ExportBatch:
        records, places = self._records, self._places
        self._records, self._places, self._steps = [], [], 0
        batch, faults = sift(records, ExportBatch.of)
        for position, cause in faults.items():
            self.refuse(f"{places[position]} is not a trajectory: {cause}")
        return batch

    def _count(self, batch: ExportBatch, rows: Transitions) -> None:
        counts, models, data = self.manifest.counts, self.manifest.models, batch.data
        known = rows.action[rows.action != UNKNOWN_ACTION]
        counts.trajectories += len(data)
        counts.steps += len(data.ts_ms)
        counts.transitions += len(known)
        counts.other_deltas += len(rows) - len(known)
        counts.truncated += int(data.capped.sum())
        counts.terminal = counts.trajectories - counts.truncated
        by_action = np.bincount(known, minlength=len(counts.actions))
        counts.actions = (by_action + counts.actions).tolist()
        named = {s.model for each in batch.labels for s in each.steps if s.model is not None}
        if versions := named.union(models.logged or ()):
            models.logged = min(versions), max(versions)
