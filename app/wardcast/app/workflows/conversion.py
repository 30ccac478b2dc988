"""Turns a public data set into a file of FHIR events, for `wardcast convert`."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wardcast.app.workflows.output_files import replace_atomically
from wardcast.ingest.files.physionet import find_stays, stream_fhir_events

if TYPE_CHECKING:  # converting needs none of the numerical libraries that this would load
    from wardcast.studies.episodes import ProgressCallback


class ConversionCounts(NamedTuple):
    """How many ICU stays were converted, and how many events they became."""

    stays: int
    events: int


def convert_physionet2019(
    sources: Sequence[Path],
    output: Path,
    *,
    folds: Sequence[int] = (),
    most_stays: int | None = None,
    seed: int = 0,
    progress: "ProgressCallback" = lambda stage, done, total: None,
) -> ConversionCounts:
    """Write the PhysioNet/CinC Challenge 2019 stays as NDJSON, which is gzipped if `output` ends in .gz.

    With `folds`, a stay is kept only if its number % 5 is one of them. `seed` decides the order of admission.
    """
    event_count = 0
    with replace_atomically(output, protected_paths=sources) as scratch:
        progress("Reading stays", 0, 0)
        stays = find_stays(sources, folds, seed)[:most_stays]
        with gzip.open(scratch, "wb", compresslevel=1) if output.suffix == ".gz" else scratch.open("wb") as file:
            for done, lines in enumerate(stream_fhir_events(stays), start=1):
                file.write(b"".join(line + b"\n" for line in lines))
                event_count += len(lines)
                progress("Writing events", done, len(stays))
    return ConversionCounts(len(stays), event_count)
