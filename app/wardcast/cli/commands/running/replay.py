"""The replay command."""

import gc
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wardcast.app.stores import warn_of_models_left_out
from wardcast.app.workflows.output_files import replace_atomically
from wardcast.cli import options
from wardcast.cli.alert_burden import print_alert_burden
from wardcast.cli.commands.operating.lessons import print_learning_summary
from wardcast.cli.output import print_json, print_table
from wardcast.cli.progress import show_progress


def replay(
    files: options.Files,
    store: options.StoreLocation,
    models: options.ModelNamesOrPaths = None,
    frozen: options.Frozen = False,
    first: options.FirstDuration = None,
    predictions: Annotated[Path | None, Option(help="Write every recorded risk to this CSV file.")] = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Stream recorded events through the pipeline in order of time. Run it again to resume."""
    began = time.perf_counter()
    from wardcast.app.workflows.replay import ReplayWorkflow
    from wardcast.ingest.mapping.site_file import read_site
    from wardcast.monitoring.predictions import PredictionsCsvWriter
    from wardcast.service.logs import start_logging
    from wardcast.store.database import open_store
    from wardcast.updater.engine.core import UpdaterMode
    from wardcast.updater.lifecycle.registration import register_standalone

    sources = options.find_model_sources(models)
    mode = UpdaterMode(frozen=frozen, first=options.parse_first_duration(first), live=False)
    site_settings = read_site(site, *(source.spec for source in sources))
    summaries = []
    with ExitStack() as stack:
        start_logging()
        predictions_file = None
        if predictions:
            scratch = stack.enter_context(replace_atomically(predictions, protected_paths=[*files, Path(store)]))
            file = stack.enter_context(scratch.open("w", encoding="utf-8", newline=""))
            predictions_file = PredictionsCsvWriter(file, several_models=len(sources) > 1)
        opened = stack.enter_context(open_store(store, updating=True))
        stored_models = [register_standalone(opened, source)[0] for source in sources]
        warn_of_models_left_out(opened, [source.spec.name for source in sources])
        gc.freeze()  # or each collection walks every object that the imports made
        gc.set_threshold(100_000)
        history = ReplayWorkflow(opened, files, encoding, site_settings, mode, predictions_file)
        for stored in stored_models:
            with show_progress() as report:
                summaries.append(history.run(stored, report, began))
            began = time.perf_counter()
    if as_json:
        print_json({**summaries[0], "models": summaries})
        return
    for position, summary in enumerate(summaries):
        if position:
            print()
        _print(summary)


def _print(summary: dict[str, Any]) -> None:
    lines = [
        "Replayed {events:,} events in {seconds:.1f} s ({events_per_second:,} a second); {refused:,} refused.",
        *(["{applied_before:,} had been applied by an earlier run."] if summary["applied_before"] else []),
        "{model} is at version {model_version}, and has learned {lessons[learned]:,} lessons in this store.\n",
    ]
    print("\n".join(lines).format(**summary))
    headings = ["outcome", "horizon", "slices", "positives", "AUROC", "slope", "observed/expected", "Brier"]
    print_table(headings, [list(row.values()) for row in summary["performance"]])
    print_alert_burden(summary["alerts"])
    if alarms := summary["drift_alarms"]:
        print(f"\nCalibration drift alarms: {len(alarms)}, the first at {alarms[0]}.")
    for outage in summary["outages"]:
        print("\nThe feed of {variable} was {kind} from {since}. Those lessons are {lessons}.".format(**outage))
    print_learning_summary(summary["episodes"], summary["undated"], summary["holds"])
