"""Sets up `wardcast replay`: opens the store, reads the files once, and runs `ReplayWorkflow` for each model."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from wardcast.app.model_sources import find_model_sources
from wardcast.app.notes import notify
from wardcast.app.operations.labels import choose_labels_for_replay
from wardcast.app.stores import warn_of_models_left_out
from wardcast.app.workflows.input_files import spool_files_for_models, warn_of_unused_input
from wardcast.app.workflows.output_files import replace_atomically
from wardcast.app.workflows.replay import ReplayWorkflow
from wardcast.errors import WardcastError
from wardcast.features.layout import Layout
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.files.sources import DataSource
from wardcast.ingest.files.spool import Spool
from wardcast.ingest.mapping.site_file import read_site
from wardcast.learning.label_sources import check_requested_source
from wardcast.monitoring.predictions import PredictionsWriter, RowWriter, make_csv_row_writer
from wardcast.records.times import NEVER
from wardcast.shipped import ModelSource
from wardcast.store.database import open_store
from wardcast.studies.episodes import find_study_episodes
from wardcast.studies.training_set_filter import count_training_overlap, hash_episodes
from wardcast.updater.engine.core import UpdaterMode
from wardcast.updater.lifecycle.registration import register_standalone

_PATIENTS_CHECKED_FOR_OVERLAP = 500


def replay_files(
    models: Sequence[str | ModelSource] | None,
    files: Sequence[DataSource],
    location: str,
    *,
    frozen: bool = False,
    relearn: bool = False,
    first: int = NEVER,
    labels: str | None = None,
    predictions: Path | RowWriter | None = None,
    site_file: Path | None = None,
    encoding: str | None = None,
    began: float | None = None,
) -> list[dict[str, Any]]:
    """Stream recorded events through each model in turn, in order of time, and return a summary for each.

    A `frozen` model is never updated. Only the `first` ms of each episode (a patient's period at risk) are scored and
    learned from, and `NEVER` sets no limit. With `relearn`, a drift alarm starts a relearning job, and a new version
    that proves better is promoted with nobody's approval. `labels` names a source of labels to use whatever the files
    hold.

    Every recorded risk goes to `predictions`: a CSV file, or a function that takes the headings and then each row.
    The first model's time includes the reading, and runs from `began`, a `time.perf_counter()` reading, so that a
    command can count its imports.
    """
    if frozen and relearn:
        raise WardcastError("A --frozen model never changes, so it cannot --relearn. Give one of the two.")
    began = began or time.perf_counter()
    sources = find_model_sources(models)
    check_requested_source([source.spec for source in sources], labels)
    mode = UpdaterMode(frozen=frozen, max_elapsed=first, live=False)
    site = read_site(site_file, *(source.spec for source in sources))
    summaries = []
    with ExitStack() as stack:
        if isinstance(predictions, Path):
            scratch = stack.enter_context(replace_atomically(predictions, protected_paths=[*files, Path(location)]))
            file = stack.enter_context(scratch.open("w", encoding="utf-8", newline=""))
            predictions = make_csv_row_writer(file)
        predictions_writer = PredictionsWriter(predictions, several_models=len(sources) > 1) if predictions else None
        store = stack.enter_context(open_store(location, updating=True))
        stored_models = [register_standalone(store, source)[0] for source in sources]
        warn_of_models_left_out(store, [source.spec.name for source in sources])
        readers = [EventReader(stored.model.layout, site) for stored in stored_models]
        spools = stack.enter_context(spool_files_for_models(readers, files, encoding))
        warn_of_unused_input(spools[0])
        workflow = ReplayWorkflow(store, mode, predictions_writer, relearn, has_several_models=len(sources) > 1)
        for source, stored, spool in zip(sources, stored_models, spools, strict=True):
            _warn_of_training_patients(source, stored.model.layout, spool)
            facts_by_patient = (facts for _, facts in spool.facts_by_patient(stored.model.spec))
            labelled = choose_labels_for_replay(store, stored, facts_by_patient, labels)
            summaries.append(workflow.run(labelled, spool, began))
            began = time.perf_counter()
    return summaries


def _warn_of_training_patients(source: ModelSource, layout: Layout, spool: Spool) -> None:
    """Send a note if the model was fitted on any of the first patients, whose outcomes it then knows beforehand."""
    fitted = source.fitted
    if not (fitted and fitted.training_set_filter):
        return
    patients = islice(spool.facts_by_patient(layout.spec), _PATIENTS_CHECKED_FOR_OVERLAP)
    members, _ = find_study_episodes(layout, patients, spool.last_known + 1)
    keys = hash_episodes(layout, members)
    if keys and (overlap := count_training_overlap(fitted.training_set_filter, keys)):
        notify(
            f"Warning: {source.spec.name} was fitted on {overlap:,} of the {len(keys):,} episodes that were checked. "
            "So the figures of this replay, and of its model card, are too good. Replay other patients to judge it."
        )
