"""Turns a public data set into a file of FHIR events, for `wardcast convert`."""

import gzip
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from wardcast.app.workflows.output_files import replace_atomically
from wardcast.ingest.files import physionet, physionet2012
from wardcast.progress import report_progress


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
) -> ConversionCounts:
    """Write the PhysioNet/CinC Challenge 2019 stays as NDJSON, which is gzipped if `output` ends in .gz.

    With `folds`, a stay is kept only if its number % 5 is one of them. `seed` decides the order of admission.
    """
    with replace_atomically(output, protected_paths=sources) as scratch:
        report_progress("Reading stays")
        stays = physionet.find_stays(sources, folds, seed)[:most_stays]
        return _write_events(physionet.stream_fhir_events(stays), len(stays), scratch, output.suffix)


def convert_physionet2012(
    sources: Sequence[Path],
    output: Path,
    *,
    most_stays: int | None = None,
    seed: int = 0,
) -> ConversionCounts:
    """Write the PhysioNet/CinC Challenge 2012 stays in the same way. The `sources` must include their outcomes."""
    with replace_atomically(output, protected_paths=sources) as scratch:
        report_progress("Reading stays")
        stays = physionet2012.find_stays(sources, seed)[:most_stays]
        return _write_events(physionet2012.stream_fhir_events(stays), len(stays), scratch, output.suffix)


def _write_events(admissions: Iterable[list[bytes]], stay_count: int, path: Path, suffix: str) -> ConversionCounts:
    """Write each admission's list of events to `path`, in the format that the final name's `suffix` promises."""
    event_count = 0
    with gzip.open(path, "wb", compresslevel=1) if suffix == ".gz" else path.open("wb") as file:
        for done, lines in enumerate(admissions, start=1):
            file.write(b"".join(line + b"\n" for line in lines))
            event_count += len(lines)
            report_progress("Writing events", done, stay_count)
    return ConversionCounts(stay_count, event_count)
