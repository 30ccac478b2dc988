"""Replays a set of files through one model of a store, and summarises the result.

A replay is a backtest: past events go through the live pipeline in order of time, so each risk is recorded before its
label is learned. The files are first read into a *spool*, a temporary copy that can be read by time. The store keeps a
*position*, the number of resources applied so far, from which a second run resumes. The updater's *clock* is the time
that the events have reached.
"""

import time
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection

from wardcast.app.workflows.input_files import warn_of_refused_events
from wardcast.errors import WardcastError
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.files.summary import summarise_input
from wardcast.monitoring import learning
from wardcast.monitoring.assessment import assess_predictions
from wardcast.monitoring.calibration_tracker import CalibrationTracker, list_alarm_times
from wardcast.monitoring.decision_text import describe_decision
from wardcast.monitoring.episode_counts import count_episodes
from wardcast.monitoring.predictions import PredictionsWriter, read_predictions
from wardcast.progress import report_progress
from wardcast.records.horizons import format_horizon
from wardcast.store.database import Store
from wardcast.store.feeds import outages
from wardcast.store.registry import decisions, models
from wardcast.store.registry.decisions import DecisionKind
from wardcast.store.registry.models import StoredModel
from wardcast.updater.engine.core import Updater, UpdaterMode
from wardcast.updater.relearning.runner import relearn_during_replay
from wardcast.updater.runners.replay import replay_resources

_REPORTED_DECISIONS = (DecisionKind.FITTED, DecisionKind.PROMOTED, DecisionKind.REFUSED, DecisionKind.ABANDONED)


@dataclass(frozen=True)
class ReplayWorkflow:
    """What all the models of one `replay` command share."""

    store: Store
    mode: UpdaterMode
    predictions_file: PredictionsWriter | None
    relearns: bool  # whether a drift alarm starts a relearning job, as it does in service
    has_several_models: bool

    def run(self, stored: StoredModel, spool: Spool, began: float) -> dict[str, Any]:
        """Replay a model's spool, and return its summary. `began` is a `time.perf_counter()` reading."""
        updater = Updater(self.store, stored, self.mode)
        applied_before = self._start_or_resume(updater, spool)
        self._replay(updater, spool, applied_before)
        report_progress(f"Assessing {stored.model.name}")
        assessment = self._assess(stored, updater.clock)
        seconds = time.perf_counter() - began
        share_of_this_run = 1 - applied_before / max(spool.resource_count, 1)
        return {
            "model": stored.model.name,
            **summarise_input(spool).as_json(),
            "applied_before": applied_before,
            "seconds": round(seconds, 2),
            "events_per_second": round(spool.event_count * share_of_this_run / seconds),
            **assessment,
        }

    def _start_or_resume(self, updater: Updater, spool: Spool) -> int:
        """Store the refused events, and return how many resources an earlier run of the same files has applied."""
        model_id = updater.stored_model.id
        position_name = _position_name(spool)
        # These options are stored as if they were more positions, so that a resumed run can check them.
        fixed_options = {"first": self.mode.max_elapsed, "relearn": int(self.relearns)}
        updater.apply((), updater.clock, spool.dead_letters())
        warn_of_refused_events(spool, updater.stored_model.model.name if self.has_several_models else None)
        with self.store.write() as connection:
            applied_before = models.load_position(connection, model_id, position_name)
            for option, value in fixed_options.items():
                stored_name = f"{position_name} {option}"
                if applied_before and models.load_position(connection, model_id, stored_name) != value:
                    raise WardcastError(
                        f"The store holds a replay of these events with another --{option} setting. Use a new store."
                    )
                models.save_position(connection, model_id, stored_name, value)
        return applied_before

    def _replay(self, updater: Updater, spool: Spool, applied_before: int) -> None:
        """Apply the events that an earlier run has not, while watching for drift as the live service does.

        The drift monitor looks, and any relearning moves on, each time that a revision (the model's scheduled update)
        is due. Those times do not depend on where batches end, and the work commits with the batch, so a replay that is
        killed and resumed raises the same alarms and promotes the same versions.
        """
        tracker = CalibrationTracker(self.store, updater.stored_model, learning_is_off=self.mode.frozen)
        revision_period = updater.stored_model.model.spec.learning.revise_every
        monitored_period = updater.clock // revision_period
        stage = f"Replaying {updater.stored_model.model.name}"

        def finish_batch(applied_count: int) -> None:
            nonlocal monitored_period
            period = updater.clock // revision_period
            if period > monitored_period:
                monitored_period = period
                with updater.transaction() as connection:  # joins the batch's own transaction
                    tracker.step_during_replay(connection)
                    if self.relearns:
                        relearn_during_replay(self.store, connection, updater.stored_model)
                        updater.reload()
            report_progress(stage, applied_count, spool.resource_count)

        report_progress(stage, applied_before, spool.resource_count)
        replay_resources(
            updater,
            spool.batches_in_time_order(applied_before),
            spool.correction_times,
            _position_name(spool),
            applied_before,
            spool.last_known,
            finish_batch,
        )
        tracker.step()

    def _assess(self, stored: StoredModel, clock: int) -> dict[str, Any]:
        """Judge the recorded risks, writing them to any predictions file. Return that part of the summary."""
        with self.store.read() as connection:
            rows = read_predictions(connection, stored)
            if self.predictions_file:
                rows = self.predictions_file.write_through(stored.model, rows)
            assessment = assess_predictions(stored.model, rows, clock)
            learning_report = learning.build_learning_report(connection, stored)
            episodes = count_episodes(connection, stored)
            broken_feeds = outages.describe_faults(connection, stored)
            drift_alarms = list_alarm_times(connection, stored)
            relearning = _summarise_relearning(connection, stored)
        return {
            "model_version": learning_report.model_version,
            "lessons": learning_report.lessons,
            "labels": learning_report.labels,
            "episodes": episodes,
            "undated": learning_report.undated,
            "holds": learning_report.holds,
            "outages": broken_feeds,
            "performance": [
                {"outcome": outcome, "horizon": format_horizon(horizon), **asdict(figures)}
                for (outcome, horizon), figures in zip(stored.model.horizons, assessment.horizons, strict=True)
            ],
            "alerts": assessment.alerts,
            "drift_alarms": drift_alarms,
            "relearning": relearning,
        }


def _summarise_relearning(connection: Connection, stored: StoredModel) -> dict[str, Any]:
    """Return how many relearning jobs were fitted and how they ended, with those entries of the record of decisions."""
    entries = [
        {"clock": entry["clock"], "kind": entry["kind"], "text": describe_decision(entry), "details": entry["details"]}
        for entry in decisions.list_for_models(connection, [stored.id])
        if entry["kind"] in _REPORTED_DECISIONS
    ]
    counts = {kind.value: sum(entry["kind"] == kind for entry in entries) for kind in _REPORTED_DECISIONS}
    return {**counts, "decisions": entries}


def _position_name(spool: Spool) -> str:
    """Return the name under which the store keeps how far a replay of these very events has come."""
    return f"replay {spool.digest}"
