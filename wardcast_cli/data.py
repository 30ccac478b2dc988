"""Commands that work on files alone: fit and convert."""

import gzip
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from wardcast_cli import options
from wardcast_cli.output import print_json, print_table, progress, replacing

convert = Typer(help="Turn a public data set into FHIR events.", no_args_is_help=True)


def fit(
    model: Annotated[str, Argument(help=options.MODEL_HELP)],
    files: options.Files,
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    first: options.First = None,
    site: options.Site = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Fit a model from its priors up, on events."""
    from ingest.reader import Reader
    from ingest.site import read_site
    from wardcast.model.layout import Layout
    from wardcast.model.parameters import check_destination, write_folder
    from wardcast.shipped import find
    from wardcast.studies.fit import check_before_fitting
    from wardcast.studies.fit import fit as fit_model
    from wardcast_cli.reading import spool_files, warn_of_refusals

    source, limit = find(model, with_parameters=False), options.first_limit(first)
    check_before_fitting(source.text, source.name, source.spec)
    check_destination(output)
    reader = Reader(Layout(source.spec), read_site(site, source.spec))
    with progress() as report, spool_files(reader, files, encoding, report) as spool:
        warn_of_refusals(spool)
        fitted = fit_model(
            source.text, source.name, source.spec, spool.by_patient(source.spec), spool.last_known + 1, limit, report
        )
    write_folder(fitted, output)
    if as_json:
        print_json(
            {
                "model": source.spec.name,
                "output": str(output),
                "events": spool.events,
                "refused": spool.refused,
            }
            | fitted.origin
        )
        return
    print(f"Fitted {source.spec.name} on {fitted.origin['episodes']:,} episodes, and wrote {output}.")
    print_table(
        ["interval", "lessons", "positives"],
        [(name, *n.values()) for name, n in fitted.origin["intervals"].items()],
    )


@convert.command()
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
    from ingest.physionet import find_stays, stream

    events = 0
    with progress() as report, replacing(output, keep=source) as scratch:
        report("Reading stays", 0, 0)
        found = find_stays(source, fold or (), seed)[:stays]
        with gzip.open(scratch, "wb", 1) if output.suffix == ".gz" else scratch.open("wb") as file:
            for done, lines in enumerate(stream(found), start=1):
                file.write(b"".join(line + b"\n" for line in lines))
                events += len(lines)
                report("Writing events", done, len(found))
    if as_json:
        print_json({"stays": len(found), "events": events, "output": str(output)})
    else:
        print(f"Wrote {events:,} events from {len(found):,} stays to {output}.")
