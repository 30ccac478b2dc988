"""The `convert` commands, which turn public data sets into FHIR events."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from wardcast.cli import options
from wardcast.cli.output import print_result
from wardcast.phrases import phrase_count

if TYPE_CHECKING:
    from wardcast.app.workflows.conversion import ConversionCounts

app = Typer(help="Turn a public data set into FHIR events.", no_args_is_help=True)

_Output = Annotated[Path, Option("--output", "-o", help="The NDJSON file to write; gzipped if it ends in .gz.")]
_Stays = Annotated[int | None, Option(min=1, help="Keep only this many stays.")]
_Seed = Annotated[int, Option(help="Decides the order of admission.")]


@app.command()
def physionet2019(
    source: Annotated[list[Path], Argument(help="Folders, archives or .psv files.")],
    output: _Output,
    fold: Annotated[
        list[int] | None, Option(min=0, max=4, help="Keep stays whose number % 5 is this. Repeatable.")
    ] = None,
    stays: _Stays = None,
    seed: _Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Convert the PhysioNet/CinC Challenge 2019 sepsis files."""
    from wardcast.app.workflows.conversion import convert_physionet2019

    counts = convert_physionet2019(source, output, folds=fold or (), most_stays=stays, seed=seed)
    _print_counts(counts, output, as_json=as_json)


@app.command()
def physionet2012(
    source: Annotated[list[Path], Argument(help="Folders, archives or .txt files: the stays, and their outcomes.")],
    output: _Output,
    stays: _Stays = None,
    seed: _Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Convert the PhysioNet/CinC Challenge 2012 mortality files."""
    from wardcast.app.workflows.conversion import convert_physionet2012

    counts = convert_physionet2012(source, output, most_stays=stays, seed=seed)
    _print_counts(counts, output, as_json=as_json)


def _print_counts(counts: "ConversionCounts", output: Path, *, as_json: bool) -> None:
    print_result(
        as_json,
        {"stays": counts.stays, "events": counts.events, "output": str(output)},
        f"Wrote {phrase_count(counts.events, 'event')} from {phrase_count(counts.stays, 'stay')} to {output}.",
    )
