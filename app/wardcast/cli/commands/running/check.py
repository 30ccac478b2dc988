"""The `check` command, which shows what models find and miss in a sample of a feed, and gives a verdict for each.

A *fact* is one value that was read from an event. A *site file* maps a hospital's local codes, units and locations to
the model's.
"""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wardcast.cli import options
from wardcast.cli.output import print_json, print_table, sanitise_for_terminal
from wardcast.cli.verdicts import print_verdict
from wardcast.phrases import phrase_count

_ROWS_SHOWN = 15


def check(
    files: options.Files,
    models: options.ModelNamesOrPaths = None,
    labels: options.LabelSource = None,
    site: options.SiteFile = None,
    encoding: options.Encoding = None,
    stub: Annotated[Path | None, Option(help="Write a site file to fill in, from what was not understood.")] = None,
    as_json: options.Json = False,
) -> None:
    """Judge a sample of a feed for each model, by default those of acute-care, without storing anything."""
    from wardcast.app.workflows.feed_check import check_files

    result = check_files(models, files, labels=labels, stub=stub, site_file=site, encoding=encoding)
    report = result.report
    if as_json:
        print_json({**report, "verdicts": result.verdicts})
        return
    for sentence in result.describe_input():
        print(sanitise_for_terminal(sentence))
    _print_found(report, result.unit_by_variable)
    _print_missed(report)
    for warning in (*report["warnings"], *report["undated"]):
        print(f"\n{warning}")
    print(
        f"\nFill in {stub}, and give it with --site." if stub else "\n--stub site.yaml writes a site file to fill in."
    )
    for verdict in result.verdicts:
        print_verdict(verdict)


def _print_found(report: dict[str, Any], unit_by_variable: dict[str, str | None]) -> None:
    """Print each variable's count and range, by which a person can spot a wrong unit."""
    patients = phrase_count(report["patients"], "patient")
    episodes = phrase_count(report["episodes"], "episode")
    print(f"{patients}, {episodes}, {phrase_count(len(report['facts']), 'measurement')}.")
    values = defaultdict(list)
    for fact in report["facts"]:
        if not isinstance(fact["value"], dict):  # a classifier's probabilities have no order
            values[fact["variable"]].append(fact["value"])
    rows = [
        (name, count, min(values[name], default=None), max(values[name], default=None), unit_by_variable[name])
        for name, count in report["found"].items()
    ]
    _print_rows(["found", "facts", "lowest", "highest", "unit"], rows)
    quotes = [(quote["variable"], quote["value"], quote["sentence"]) for quote in report["quotes"]]
    _print_rows(["read from text", "value", "sentence"], quotes[:_ROWS_SHOWN])
    if len(quotes) > _ROWS_SHOWN:
        print(f"These are the first {_ROWS_SHOWN}. --json lists them all.")
    if report["absent"]:
        print(f"\nNever found: {', '.join(report['absent'])}.")


def _print_missed(report: dict[str, Any]) -> None:
    """Print what was ignored, what the site file could map, and what was refused."""
    _print_rows(["ignored because it is", "count"], list(report["ignored"].items()))
    codes = [tuple(entry.values()) for entry in report["unmapped_codes"]]
    _print_commonest(["resource", "unmapped code", "display", "unit", "count"], codes)
    units = [(entry["variable"], entry["unit"] or "(none)", entry["count"]) for entry in report["unknown_units"]]
    _print_commonest(["variable", "unknown unit", "count"], units)
    categories = [tuple(entry.values()) for entry in report["unknown_categories"]]
    _print_commonest(["variable", "unknown category", "count"], categories)
    _print_commonest(["unmapped location", "count"], list(report["unmapped_locations"].items()))
    if refusals := report["refused"]:
        is_cut_short = len(refusals) > _ROWS_SHOWN
        print(f"\nRefused, the first {_ROWS_SHOWN}; --json lists them all:" if is_cut_short else "\nRefused:")
        for refusal in refusals[:_ROWS_SHOWN]:
            print(sanitise_for_terminal(f"{refusal['where']}: {refusal['reason']}"))


def _print_rows(headings: list[str], rows: list[Any]) -> None:
    """Print a table after a blank line, or nothing if there are no rows."""
    if rows:
        print()
        print_table(headings, rows)


def _print_commonest(headings: list[str], rows: list[Any]) -> None:
    """Print the first few of rows that are sorted by count."""
    _print_rows(headings, rows[:_ROWS_SHOWN])
    if len(rows) > _ROWS_SHOWN:
        print(f"These are the {_ROWS_SHOWN} commonest. --json lists more.")
