"""The replay command."""

import gc
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wardcast.errors import WardcastError
from wardcast.model.times import format_duration, format_instant
from wardcast_cli import options
from wardcast_cli.burdens import print_burdens
from wardcast_cli.output import print_json, print_table
from wardcast_cli.progress import progress
from wardcast_cli.writing import replacing


def replay(
    files: options.Files,
    model: options.Model,
    store: options.Store,
    frozen: options.Frozen = False,
    first: options.First = None,
    predictions: Annotated[Path | None, Option(help="Write every recorded risk to this CSV file.")] = None,
    site: options.Site = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Stream recorded events through the pipeline in order of time. Run it again to resume."""
    began = time.perf_counter()
    from ingest.reader import Reader
    from ingest.site import read_site
    from monitoring import learning
    from monitoring import predictions as recorded
    from monitoring.calibration import assess
    from updater.core import Mode, Updater
    from updater.enrolment import enrol_alone
    from updater.replay import replay as feed
    from wardcast.service.logs import start_logging
    from wardcast.shipped import find
    from wardcast.store import models, outages
    from wardcast.store.database import open_store
    from wardcast_cli.reading import spool_files, warn_of_refusals

    source, mode = find(model), Mode(frozen=frozen, first=options.first_limit(first), live=False)
    local = read_site(site, source.spec)
    with ExitStack() as stack:
        report = stack.enter_context(progress())
        start_logging()
        scratch = predictions and stack.enter_context(replacing(predictions, keep=[*files, Path(store)]))
        opened = stack.enter_context(open_store(store, updating=True))
        [stored] = enrol_alone(opened, source)
        gc.freeze()  # or each collection walks every object that the imports made
        gc.set_threshold(100_000)
        spool = stack.enter_context(spool_files(Reader(stored.model.layout, local), files, encoding, report))
        updater, name = Updater(opened, stored, mode), f"replay {spool.digest}"
        updater.apply((), updater.clock, spool.letters())
        warn_of_refusals(spool)
        with opened.write() as connection:
            resumed = models.position(connection, stored.id, name)
            if resumed and models.position(connection, stored.id, f"{name} first") != mode.first:
                raise WardcastError(f"{store} holds a replay of these events with another --first. Use a new store.")
            models.save_position(connection, stored.id, f"{name} first", mode.first)
        report("Replaying", resumed, spool.size)
        feed(
            updater,
            spool.in_order(resumed),
            name,
            resumed,
            spool.last_known,
            lambda n: report("Replaying", n, spool.size),
        )

        report("Assessing", 0, 0)
        with opened.read() as connection:
            rows = recorded.predictions(connection, stored)
            if scratch:
                file = stack.enter_context(scratch.open("w", encoding="utf-8", newline=""))
                rows = recorded.written(stored.model, rows, file)
            assessment, state = assess(stored.model, rows, updater.clock), learning.report(connection, stored)
            broken = [entry.described() for entry in outages.every(connection, stored.id)]
    seconds = time.perf_counter() - began
    summary = {
        "model": state.model,
        "model_version": state.model_version,
        "events": spool.events,
        "applied_before": resumed,
        "ignored": dict(spool.ignored),
        "refused": spool.refused,
        "seconds": round(seconds, 2),
        "events_per_second": round((spool.events - resumed) / seconds),
        "lessons": state.lessons,
        "holds": state.holds,
        "outages": broken,
        "performance": [
            {"outcome": outcome, "horizon": format_duration(horizon), **asdict(figures)}
            for (outcome, horizon), figures in zip(stored.model.horizons, assessment.horizons, strict=True)
        ],
        "alerts": assessment.alerts,
        "drift_alarms": [format_instant(alarm) for alarm in assessment.drift_alarms],
    }
    if as_json:
        print_json(summary)
    else:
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
    print_burdens(summary["alerts"])
    if alarms := summary["drift_alarms"]:
        print(f"\nCalibration drift alarms: {len(alarms)}, the first at {alarms[0]}.")
    for outage in summary["outages"]:
        print("\nThe feed of {variable} was {kind} from {since}, so those lessons are {lessons}.".format(**outage))
    for hold in summary["holds"]:
        print(f"\nLessons are held since {hold['since']}. {hold['reason']} See `wardcast lessons --help`.")
