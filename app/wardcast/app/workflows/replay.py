"""Replays a set of files through one model of a store, and summarises the result."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from wardcast.app.workflows.input_files import spool_files, warn_of_refusals
from wardcast.errors import WardcastError
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import summarise_input
from wardcast.ingest.mapping.site_file import Site
from wardcast.monitoring import learning
from wardcast.monitoring.assessment import assess_predictions
from wardcast.monitoring.episode_counts import count_episodes
from wardcast.monitoring.predictions import PredictionsCsvWriter, read_predictions
from wardcast.records.times import format_duration, format_instant
from wardcast.store.database import Store
from wardcast.store.feeds import outages
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.studies.episodes import ProgressCallback
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.runners.replay import replay_resources


@dataclass(frozen=True)
class ReplayWorkflow:
    """What all the models of one `replay` command share. Each reads the files for itself, by its own codes."""

    store: Store
    files: Sequence[Path]
    encoding: str | None
    site: Site
    mode: UpdaterMode
    predictions_file: PredictionsCsvWriter | None

    def run(self, stored: StoredModel, report: ProgressCallback, began: float) -> dict[str, Any]:
        """Replay the files through a model, and return its summary. `began` is a `time.perf_counter()` reading."""
        with spool_files(EventReader(stored.model.layout, self.site), self.files, self.encoding, report) as spool:
            updater = Updater(self.store, stored, self.mode)
            applied_before = self._apply(updater, spool, report)
            report("Assessing", 0, 0)
            assessment = self._assess(stored, updater.clock)
            seconds = time.perf_counter() - began
            return {
                "model": stored.model.name,
                **summarise_input(spool).as_json(),
                "applied_before": applied_before,
                "seconds": round(seconds, 2),
                "events_per_second": round((spool.event_count - applied_before) / seconds),
                **assessment,
            }

    def _apply(self, updater: Updater, spool: Spool, report: ProgressCallback) -> int:
        """Apply the events that an earlier run has not. Return how many that run had applied."""
        model_id = updater.stored_model.id
        position_name = f"replay {spool.digest}"
        updater.apply((), updater.clock, spool.dead_letters())
        warn_of_refusals(spool)
        with self.store.write() as connection:
            applied_before = models.load_position(connection, model_id, position_name)
            if (
                applied_before
                and models.load_position(connection, model_id, f"{position_name} first") != self.mode.first
            ):
                raise WardcastError("The store holds a replay of these events with another --first. Use a new store.")
            models.save_position(connection, model_id, f"{position_name} first", self.mode.first)
        report("Replaying", applied_before, spool.resource_count)
        replay_resources(
            updater,
            spool.resources_in_time_order(applied_before),
            position_name,
            applied_before,
            spool.last_known,
            lambda applied: report("Replaying", applied, spool.resource_count),
        )
        return applied_before

    def _assess(self, stored: StoredModel, clock: int) -> dict[str, Any]:
        """Judge the recorded risks, writing them to any predictions file. Return that part of the summary."""
        with self.store.read() as connection:
            rows = read_predictions(connection, stored)
            if self.predictions_file:
                rows = self.predictions_file.write_through(stored.model, rows)
            assessment = assess_predictions(stored.model, rows, clock)
            state = learning.build_learning_report(connection, stored)
            episodes = count_episodes(connection, stored)
            broken_feeds = outages.describe_faults(connection, stored)
        return {
            "model_version": state.model_version,
            "lessons": state.lessons,
            "episodes": episodes,
            "undated": state.undated,
            "holds": state.holds,
            "outages": broken_feeds,
            "performance": [
                {"outcome": outcome, "horizon": format_duration(horizon), **asdict(figures)}
                for (outcome, horizon), figures in zip(stored.model.horizons, assessment.horizons, strict=True)
            ],
            "alerts": assessment.alerts,
            "drift_alarms": [format_instant(alarm) for alarm in assessment.drift_alarms],
        }
