"""The `read-report` command, which shows what a model finds in the text of one report."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wardcast.cli import options
from wardcast.cli.output import print_json, print_table, sanitise_for_terminal

ReportKind = Annotated[str | None, Option(help="The report's variable, if the model reads several kinds.")]


def read_report(
    model: Annotated[str, Argument(help="A shipped model's name, a model file or a fitted folder.")],
    file: Annotated[Path, Argument(help="One report, as plain text or HTML.")],
    kind: ReportKind = None,
    as_json: options.Json = False,
) -> None:
    """Show each of a model's phrases in a report, and whether it counts."""
    from wardcast.app.questions.report_text import find_in_report, read_report_file

    reading = find_in_report(model, read_report_file(file), kind)
    if as_json:
        print_json(reading)
        return
    values = ", ".join(f"{variable}={value}" for variable, value in reading.findings.items())
    print(sanitise_for_terminal(f"Findings: {values or 'none'}."))
    if reading.withheld:
        print(f"This is {reading.withheld}.")
    if reading.phrases:
        print()
        rows = [
            (entry.phrase, entry.variable, entry.assertion, "yes" if entry.used else "", entry.sentence)
            for entry in reading.phrases
        ]
        print_table(["phrase", "variable", "assertion", "used", "sentence"], rows)
