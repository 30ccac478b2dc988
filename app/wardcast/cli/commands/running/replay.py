"""The `replay` command, and the summary that it prints for each model.

A replay is a backtest, in which each risk is recorded before its label is learned. In the summary, a *slice* is one
time step of one patient, and a *lesson* is a labelled training example.
"""

import gc
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wardcast.cli import options
from wardcast.cli.alert_burden import print_alert_burden
from wardcast.cli.commands.operating.lessons import print_learning_summary
from wardcast.cli.output import print_json, print_table
from wardcast.phrases import phrase_count


def replay(
    files: options.Files,
    store: options.StoreLocation,
    models: options.ModelNamesOrPaths = None,
    frozen: options.Frozen = False,
    relearn: Annotated[
        bool, Option("--relearn", help="Relearn after drift alarms, and promote what passes the gate without asking.")
    ] = False,
    first: options.FirstDuration = None,
    labels: options.LabelSource = None,
    predictions: Annotated[Path | None, Option(help="Write every recorded risk to this CSV file.")] = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Stream recorded events through the pipeline in order of time. Run it again to resume."""
    began = time.perf_counter()  # the reported speed includes the imports
    from wardcast.app.workflows.replay_files import replay_files
    from wardcast.service.logs import start_logging

    start_logging()
    gc.freeze()  # or each collection walks every object that the imports made
    gc.set_threshold(100_000)
    summaries = replay_files(
        models,
        files,
        store,
        frozen=frozen,
        relearn=relearn,
        first=options.parse_first_duration(first),  # --first 48h: only each episode's first 48 hours
        labels=labels,
        predictions=predictions,
        site_file=site,
        encoding=encoding,
        began=began,
    )
    if as_json:
        print_json({**summaries[0], "models": summaries})
        return
    for position, summary in enumerate(summaries):
        if position:
            print()
        _print_summary(summary, relearn)


def _print_summary(summary: dict[str, Any], has_relearned: bool) -> None:
    events = phrase_count(summary["events"], "event")
    speed = "{seconds:.1f} s ({events_per_second:,} a second)".format(**summary)
    print(f"Replayed {events} in {speed}; {summary['refused']:,} refused.")
    if summary["applied_before"]:
        print(f"{summary['applied_before']:,} had been applied by an earlier run.")
    lessons = phrase_count(summary["lessons"]["learned"], "lesson")
    print(f"{summary['model']} is at version {summary['model_version']}, and has learned {lessons} in this store.")
    for label_report in summary["labels"]:
        print(label_report.text)
    print()
    headings = ["outcome", "horizon", "slices", "positives", "AUROC", "slope", "observed/expected", "Brier"]
    print_table(headings, [list(row.values()) for row in summary["performance"]])
    print_alert_burden(summary["alerts"])
    if alarms := summary["drift_alarms"]:
        print(f"\nCalibration drift alarms: {len(alarms)}, the first at {alarms[0]}.")
    if has_relearned:
        _print_relearning(summary["relearning"])
    for outage in summary["outages"]:  # its "lessons" is a word: held, released or learned
        print("\nThe feed of {variable} was {kind} from {since}. Those lessons are {lessons}.".format(**outage))
    print_learning_summary(summary["episodes"], summary["undated"], summary["holds"])


def _print_relearning(relearning: dict[str, Any]) -> None:
    counts = "{fitted} fitted, {promoted} promoted, {refused} refused, {abandoned} abandoned".format(**relearning)
    print(f"\nRelearning jobs: {counts}.")
    for decision in relearning["decisions"]:
        print("  {clock}  {text}".format(**decision))
    if relearning["promoted"]:
        print("No person approved those promotions. Review `wardcast model history` before you serve this store.")
