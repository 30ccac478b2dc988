"""The two folders that every benchmark is given: the public data, and somewhere to work."""

from argparse import ArgumentParser
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Self

from benchmarks.harness.processes import run_wardcast


@dataclass(frozen=True)
class Workspace:
    """Where a benchmark reads its data, and where it keeps its own files."""

    data: Path  # the public data sets, laid out as docs/benchmarks.md says
    work: Path  # keeps converted events from one run to the next

    @classmethod
    def from_command_line(cls) -> Self:
        """Return the folders that a script was given as `--data` and `--work`."""
        parser = ArgumentParser()
        parser.add_argument("--data", type=Path, required=True)
        parser.add_argument("--work", type=Path, required=True)
        arguments = parser.parse_args()
        arguments.work.mkdir(parents=True, exist_ok=True)
        return cls(arguments.data, arguments.work)

    def hospital_archive(self, hospital: str) -> Path:
        """Return the archive of the PhysioNet 2019 stays of hospital "A" or "B"."""
        return self.data / "physionet2019" / f"hospital-{hospital.lower()}.tar.xz"

    def cohort_table(self, name: str) -> Path:
        """Return the CSV file of a published cohort, such as "metabric"."""
        return self.data / "cohorts" / name / f"{name}.csv"

    def events_file(self, hospitals: str, folds: str = "1234") -> Path:
        """Return a file of some PhysioNet stays as FHIR events, converting them the first time.

        Each character names a hospital or a fold, as in `events_file("AB", "234")`.
        """
        path = self.work / f"{hospitals}-{folds}.ndjson"
        if not path.exists():
            archives = map(self.hospital_archive, hospitals)
            fold_options = [f"--fold={fold}" for fold in folds]
            run_wardcast("convert", "physionet2019", *archives, *fold_options, "-o", path)
        return path


def delete_store(path: Path) -> None:
    """Delete an SQLite store, if there is one, with its log and lock files."""
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()


def measure_section(section: str, workspace: Workspace) -> str:
    """Run the module of that name in a folder of `benchmarks.sections`, and return its figures as Markdown."""
    (module_file,) = (Path(__file__).parents[1] / "sections").glob(f"*/{section}.py")
    figures: str = import_module(f"benchmarks.sections.{module_file.parent.name}.{section}").measure(workspace)
    return figures
