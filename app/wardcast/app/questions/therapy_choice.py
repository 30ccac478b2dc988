"""Ranks therapies by a patient's preferences, for `wardcast rank-therapies`: for a table's rows, or for one patient."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wardcast.app.workflows.output_files import write_csv
from wardcast.app.workflows.prediction.table_features import RowWithoutRisk, read_table_features
from wardcast.errors import WardcastError
from wardcast.ingest.files.sources import DataSource
from wardcast.reasoning.subject import Subject
from wardcast.reasoning.suppositions import apply_supposed_values
from wardcast.reasoning.therapy_choice.flips import name_therapy
from wardcast.reasoning.therapy_choice.preferences import Preferences, TherapyQuestion, pose_question
from wardcast.reasoning.therapy_choice.ranking import TherapyRanking, rank_therapies
from wardcast.records.times import MAX_AGE_YEARS
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.prediction.risks import answer_for_rows
from wardcast.versions.model import Model

TEXT_COLUMNS = ("therapy", "unsupported", "summary", "flips")


@dataclass(frozen=True)
class TableRankings:
    """The ranking for each row of a table, or None for a row that has no risk."""

    table: DataSource
    question: TherapyQuestion
    rankings: list[TherapyRanking | None]
    rows_without_risk: list[RowWithoutRisk]
    id_columns: dict[str, list[str]]

    def tabulate(self) -> tuple[list[str], list[list[object]]]:
        """Return the headings, and a line for each row and therapy. A row with no therapies has one, which says why."""
        reasons = {row.row: row.reason for row in self.rows_without_risk}
        lines = []
        for row, ranking in enumerate(self.rankings):
            ids = {"row": row} | {heading: cells[row] for heading, cells in self.id_columns.items()}
            described = _describe_options(ranking) if ranking else [{"summary": reasons[row]}]
            lines += [ids | cells for cells in described]
        header = ["row", *self.id_columns, *_list_headings(self.question)]
        return header, [[line.get(heading) for heading in header] for line in lines]

    def write(self, output: Path) -> None:
        """Write the rankings as CSV. A missing number is an empty cell."""
        write_csv(output, *self.tabulate(), protected_paths=[self.table])


def _list_headings(question: TherapyQuestion) -> list[str]:
    comparison = ["expected_utility", "difference", "difference_low", "difference_high", "probability_best"]
    times = [f"time_without_{outcome}" for outcome in question.worth]
    return ["rank", "therapy", *comparison, *times, "unsupported", "summary", "flips"]


def _describe_options(ranking: TherapyRanking) -> list[dict[str, object]]:
    """Return each therapy's cells by heading. The first also has what is said of the whole ranking."""
    lines: list[dict[str, object]] = []
    for rank, option in enumerate(ranking.options, start=1):
        low, high = option.difference_interval or (None, None)
        cells = {
            "rank": None if option.unsupported else rank,
            "therapy": name_therapy(option.therapy),
            "expected_utility": option.expected_utility,
            "difference": option.difference,
            "difference_low": low,
            "difference_high": high,
            "probability_best": option.probability_best,
            "unsupported": " ".join(option.unsupported),
        }
        lines.append(cells | {f"time_without_{name}": time for name, time in (option.time_without or {}).items()})
    lines = lines or [{}]
    lines[0] |= {"summary": ranking.summary, "flips": " ".join(flip.text for flip in ranking.flips)}
    return lines


def rank_for_table(
    model: str | ModelSource,
    table: DataSource,
    preferences: Preferences,
    *,
    ids: Sequence[str] = (),
    site_file: Path | None = None,
    encoding: str | None = None,
) -> TableRankings:
    """Rank the therapies for each row of a table. `ids` are the headings of columns to copy into the output."""
    version = load_model_source(model).first_version()
    question = pose_question(version, preferences)
    table_features = read_table_features(version, table, site_file, encoding, ids, ["row", *_list_headings(question)])
    rank = partial(rank_therapies, question=question)
    rankings = answer_for_rows(
        version, table_features.features, table_features.reasons, 0, rank, "Ranking therapies", shows_values=False
    )
    return TableRankings(table, question, rankings, table_features.list_rows_without_risk(), table_features.list_ids())


def rank_for_findings(
    model: str | ModelSource, findings: Mapping[str, str], preferences: Preferences
) -> TherapyRanking:
    """Rank the therapies for a patient of whom only some variables' values, or nodes' states, are known."""
    version = load_model_source(model).first_version()
    question = pose_question(version, preferences)
    supposed = {name: _name_age_band(version.model, name, value) for name, value in findings.items()}
    subject, nodes = apply_supposed_values(Subject.of(version, {}), supposed)
    if treatments := sorted(question.therapies[0].keys() & nodes):
        raise WardcastError(f"{treatments[0]} is what is being chosen, so it cannot be evidence.")
    return rank_therapies(subject, question)


def _name_age_band(model: Model, name: str, value: str) -> str:
    """Return an age node's state for a whole age, which is past that birthday, and any other finding as it is."""
    node = model.spec.nodes.get(name)
    if not (node and node.age and value.isdecimal() and float(value) <= MAX_AGE_YEARS):
        return value
    states = model.discretiser.states[name]
    return value if value in states else states[bisect_right(model.discretiser.cuts[name], float(value))]
