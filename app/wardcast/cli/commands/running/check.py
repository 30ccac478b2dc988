"""The check command."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wardcast.cli import options
from wardcast.cli.output import print_json, print_table, sanitise_for_terminal
from wardcast.cli.progress import show_progress
from wardcast.errors import WardcastError

_SHOWN = 15


def check(
    files: options.Files,
    model: options.ModelNameOrPath,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    stub: Annotated[Path | None, Option(help="Write a site file to fill in, from what was not understood.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what a model reads in a sample of a feed, without storing anything."""
    from wardcast.app.workflows.input_files import spool_files
    from wardcast.features.layout import Layout
    from wardcast.ingest.checks.dry_run import build_check_report as dry_run
    from wardcast.ingest.event_reader import EventReader
    from wardcast.ingest.files.summary import describe_skipped_files, summarise_input
    from wardcast.ingest.mapping.site_file import read_site
    from wardcast.ingest.mapping.survey import MappingSurvey
    from wardcast.shipped import load_model_source

    if stub and stub.exists():
        raise WardcastError(f"{stub} exists, and may have been filled in. Choose another name for the stub.")
    spec = load_model_source(model, with_parameters=False).spec
    reader = EventReader(Layout(spec), read_site(site, spec), MappingSurvey())
    with show_progress() as report, spool_files(reader, files, encoding, report) as spool:
        result = dry_run(reader, spool)
        account = summarise_input(spool)
    if stub:
        stub.write_text(result["site_stub"], encoding="utf-8")
    if as_json:
        print_json(result)
        return
    for sentence in (*describe_skipped_files(account.file_count, account.skipped_files), account.describe_events()):
        print(sanitise_for_terminal(sentence))
    _print_found(result, {name: variable.unit for name, variable in spec.variables.items()})
    _print_missed(result)
    for warning in (*result["warnings"], *result["undated"]):
        print(f"\n{warning}")
    print(
        f"\nFill in {stub}, and give it with --site." if stub else "\n--stub site.yaml writes a site file to fill in."
    )


def _print_found(result: dict[str, Any], units: dict[str, str | None]) -> None:
    print(f"{result['patients']:,} patients, {result['episodes']:,} episodes, {len(result['facts']):,} measurements.")
    values = defaultdict(list)
    for fact in result["facts"]:
        values[fact["variable"]].append(fact["value"])
    rows = [
        (name, count, min(values[name], default=None), max(values[name], default=None), units[name])
        for name, count in result["found"].items()
    ]
    _print_some(["found", "facts", "lowest", "highest", "unit"], rows, len(rows))
    if result["absent"]:
        print(f"\nNever found: {', '.join(result['absent'])}.")


def _print_missed(result: dict[str, Any]) -> None:
    _print_some(["ignored because it is", "count"], list(result["ignored"].items()), len(result["ignored"]))
    _print_some(
        ["resource", "unmapped code", "display", "unit", "count"], [tuple(r.values()) for r in result["unmapped_codes"]]
    )
    _print_some(
        ["variable", "unknown unit", "count"],
        [(r["variable"], r["unit"] or "(none)", r["count"]) for r in result["unknown_units"]],
    )
    _print_some(["variable", "unknown category", "count"], [tuple(r.values()) for r in result["unknown_categories"]])
    _print_some(["unmapped location", "count"], list(result["unmapped_locations"].items()))
    if refused := result["refused"]:
        print("\nRefused:" if len(refused) <= _SHOWN else f"\nRefused, the first {_SHOWN}; --json lists them all:")
        print(*(sanitise_for_terminal(f"{one['where']}: {one['reason']}") for one in refused[:_SHOWN]), sep="\n")


def _print_some(headings: list[str], rows: list[Any], most: int = _SHOWN) -> None:
    if rows:
        print()
        print_table(headings, rows[:most])
    if len(rows) > most:
        print(f"These are the {most} commonest. --json lists more.")
