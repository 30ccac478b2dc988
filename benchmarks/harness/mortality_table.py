"""Makes a wide table of the PhysioNet 2012 stays: a row for each, with what was known after its first 48 hours.

The severity scores and the lengths of stay and survival, which the challenge gives beside the outcome, are left out.
"""

import csv
import tarfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

OUTCOME = "death"
STAY_ID = "stay_id"

_UNKNOWN = -1
_DESCRIPTORS = {"Age": "age", "Gender": "sex", "Height": "height", "ICUType": "icu_type"}
_SEXES = {0: "female", 1: "male"}

TableRow = dict[str, float | str]
"""One stay's cells, by heading. A cell that is absent is empty."""


def write_mortality_table(archive: Path, table: Path) -> None:
    """Write the stays of the challenge's archive as a CSV file, in the order of their numbers."""
    with tarfile.open(archive) as members:
        lines_by_name = {
            Path(member.name).stem: file.read().decode().splitlines()
            for member in members
            if (file := members.extractfile(member))
        }
    deaths = {row["RecordID"]: row["In-hospital_death"] for row in csv.DictReader(lines_by_name["Outcomes-a"])}
    rows = [{STAY_ID: stay, OUTCOME: deaths[stay], **_summarise_stay(lines_by_name[stay])} for stay in sorted(deaths)]
    first_headings = [STAY_ID, OUTCOME, *_DESCRIPTORS.values()]
    summary_headings = sorted({heading for row in rows for heading in row} - set(first_headings))
    never_measured = {heading: 0 for heading in summary_headings if heading.endswith("_count")}
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, first_headings + summary_headings)
        writer.writeheader()
        writer.writerows(never_measured | row for row in rows)


def _summarise_stay(lines: list[str]) -> TableRow:
    """Return a stay's descriptors, and each measurement's first, last, lowest, highest and mean value and count."""
    values_by_parameter = defaultdict(list)
    for reading in csv.DictReader(lines):
        value = float(reading["Value"])
        if value != _UNKNOWN and reading["Parameter"] not in ("", "RecordID"):
            values_by_parameter[reading["Parameter"]].append(value)

    row: TableRow = {}
    for parameter, values in values_by_parameter.items():
        if parameter == "Gender":
            row["sex"] = _SEXES[int(values[0])]
        elif parameter in _DESCRIPTORS:
            row[_DESCRIPTORS[parameter]] = f"{values[0]:g}"
        else:
            summaries = {
                "first": values[0],
                "last": values[-1],
                "min": min(values),
                "max": max(values),
                "mean": fmean(values),
                "count": len(values),
            }
            row |= {f"{parameter}_{name}": f"{summary:.5g}" for name, summary in summaries.items()}
    return row
