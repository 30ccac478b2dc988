"""The `convert` commands."""

import gzip
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from wardcast.app.workflows.output_files import replace_atomically
from wardcast.cli import options
from wardcast.cli.output import print_result
from wardcast.cli.progress import show_progress

app = Typer(help="Turn a public data set into FHIR events.", no_args_is_help=True)


@app.command()
def physionet2019(
    source: Annotated[list[Path], Argument(help="Folders, archives or .psv files.")],
    output: Annotated[Path, Option("--output", "-o", help="The NDJSON file to write; gzipped if it ends in .gz.")],
    fold: Annotated[
        list[int] | None, Option(min=0, max=4, help="Keep stays whose number % 5 is this. Repeatable.")
    ] = None,
    stays: Annotated[int | None, Option(min=1, help="Keep only this many stays.")] = None,
    seed: Annotated[int, Option(help="Decides the order of admission.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Convert the PhysioNet/CinC Challenge 2019 sepsis files."""
    from wardcast.ingest.files.physionet import find_stays, stream_fhir_events

    events = 0
    with show_progress() as report, replace_atomically(output, protected_paths=source) as scratch:
        report("Reading stays", 0, 0)
        found = find_stays(source, fold or (), seed)[:stays]
        with gzip.open(scratch, "wb", 1) if output.suffix == ".gz" else scratch.open("wb") as file:
            for done, lines in enumerate(stream_fhir_events(found), start=1):
                file.write(b"".join(line + b"\n" for line in lines))
                events += len(lines)
                report("Writing events", done, len(found))
    print_result(
        as_json,
        {"stays": len(found), "events": events, "output": str(output)},
        f"Wrote {events:,} events from {len(found):,} stays to {output}.",
    )
