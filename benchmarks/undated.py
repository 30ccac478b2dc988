"""Prints how far risks move when half of the sepsis diagnoses come as billing codes, with no time of onset.

    python -m benchmarks.undated --data FOLDER --work FOLDER

It replays ten weeks of each hospital's stays with the shipped model, and averages the 6-hour risks after day 60.
"""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.harness.markdown import format_table
from benchmarks.harness.processes import run_wardcast
from benchmarks.harness.workspace import Workspace

# The converted stays begin on 1 January 2020.
FIRST_JUDGED_DATE = "2020-03-01"
END_DATE = "2020-03-11"
CODING_DELAY = timedelta(days=3)
UNDATED_PARITIES = {"none": None, "the odd ones": 1, "the even ones": 0}


def read_ten_weeks(events_file: Path, undated_parity: int | None) -> Iterator[str]:
    """Yield the events' lines. Each diagnosis whose number has that parity becomes a late billing code for its stay."""
    diagnosis_count = 0
    with events_file.open() as lines:
        for line in lines:
            event = json.loads(line)
            if event.get("effectiveDateTime", "") >= END_DATE:
                return
            if event["resourceType"] != "Condition":
                yield line
                continue
            diagnosis_count += 1
            if diagnosis_count % 2 == undated_parity:
                patient_id = event["subject"]["reference"].removeprefix("Patient/")
                del event["onsetDateTime"]
                event["encounter"] = {"reference": f"Encounter/{patient_id}-icu"}
                event["recordedDate"] = (datetime.fromisoformat(event["recordedDate"]) + CODING_DELAY).isoformat()
            yield json.dumps(event) + "\n"


def replay_ten_weeks(workspace: Workspace, hospital: str, undated_parity: int | None) -> tuple[float, float]:
    """Return the mean 6-hour risk after day 60, and the whole replay's observed over expected."""
    with TemporaryDirectory(dir=workspace.work) as folder:
        events_file = Path(folder, "events.ndjson")
        predictions_file = Path(folder, "risks.csv")
        with events_file.open("w") as file:
            file.writelines(read_ten_weeks(workspace.events_file(hospital), undated_parity))
        options = ["--model=icu-sepsis", "--first=48h", "--store", Path(folder, "store.db")]
        summary = run_wardcast("replay", events_file, *options, "--predictions", predictions_file)
        predictions = pd.read_csv(predictions_file)
    is_judged = (predictions["horizon"] == "6h") & (predictions["time"] >= FIRST_JUDGED_DATE)
    return predictions["risk"][is_judged].mean(), summary["performance"][0]["observed_expected"]


def main(workspace: Workspace) -> None:
    """Print a row for each hospital and each choice of the undated diagnoses."""
    rows = []
    for hospital in "AB":
        for undated, parity in UNDATED_PARITIES.items():
            mean_risk, observed_expected = replay_ten_weeks(workspace, hospital, parity)
            rows.append((hospital, undated, f"{mean_risk:.3%}", f"{observed_expected:.2f}"))
    print(format_table(("hospital", "undated diagnoses", "mean 6-hour risk", "observed/expected"), rows))


if __name__ == "__main__":
    main(Workspace.from_command_line())
