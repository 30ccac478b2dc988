"""Orders each new patient's therapies by risk, for `wardcast two-level`.

In the two-level framework, a classifier first routes a patient to a shorter or a longer horizon. That horizon has
a Bayesian network of its own, which gives the risk under each therapy. `wardcast.studies.two_level` has the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wardcast.app.workflows.output_files import write_csv
from wardcast.app.workflows.prediction.table_features import RowWithoutRisk, read_table_features
from wardcast.app.workflows.study_data import open_study_data
from wardcast.errors import WardcastError
from wardcast.method_names import ClassifierName
from wardcast.reasoning.treatments import treatment_assumption
from wardcast.records.times import format_duration
from wardcast.shipped import load_model_source
from wardcast.studies.cohort import LandmarkCohort
from wardcast.studies.two_level import TwoLevelEncoder, TwoLevelModel

_HEADER = [
    "row",
    "horizon",
    "rank",
    "therapy",
    "risk",
    "unsupported",
    "difference",
    "difference_low",
    "difference_high",
]


@dataclass(frozen=True)
class TherapyRankingSummary:
    """Whose therapies were ranked, who was left out, and how the risks may be read."""

    ranked_count: int
    rows_without_risk: list[RowWithoutRisk]  # among the new patients
    left_out: dict[str, int]  # of the training cohort, by reason
    is_causal: bool  # whether the model file says that its treatments' effects are causal
    assumption: str


def rank_therapies(
    model: str,
    files: Sequence[Path],
    new_patients: Path,
    output: Path,
    *,
    classifier: ClassifierName = "forest",
    oversample: bool = False,
    site_file: Path | None = None,
    encoding: str | None = None,
) -> TherapyRankingSummary:
    """Fit both levels on `files`. Write a CSV row for each of `new_patients` and each therapy, lowest risk first."""
    source = load_model_source(model, with_parameters=False)
    if len(source.spec.outcomes) > 1:
        raise WardcastError("Two levels need a model with one outcome.")
    with open_study_data(source, files, site_file, encoding) as study:
        patients = study.load_patients()
        version = study.fit(patients).version
        cohort = LandmarkCohort.at_slice(version.model, patients, study.now, 0)  # as each patient was at the start
    [outcome] = source.spec.outcomes
    usable = cohort.usable[outcome]
    two_level_model = TwoLevelModel.fit(
        TwoLevelEncoder(version.model, outcome),
        cohort.build_feature_batch(version.model, usable).findings,
        cohort.follow_ups[outcome].select(usable),
        classifier,
        oversample=oversample,
    )

    table_features = read_table_features(version, new_patients, site_file, encoding)
    ranked_rows = [row for row, reason in enumerate(table_features.reasons) if not reason]
    lines = []
    rankings = two_level_model.rank_therapies(table_features.features.findings[ranked_rows])
    for row, (horizon, options) in zip(ranked_rows, rankings, strict=True):
        for rank, option in enumerate(options, start=1):
            unsupported = " ".join(option.unsupported)
            comparison = option.versus_first
            difference = [comparison.difference, *comparison.interval] if comparison else ["", "", ""]
            lines.append([row, format_duration(horizon), rank, option.therapy, option.risk, unsupported, *difference])
    write_csv(output, _HEADER, lines, protected_paths=[*files, new_patients])
    return TherapyRankingSummary(
        ranked_count=len(ranked_rows),
        rows_without_risk=table_features.list_rows_without_risk(),
        left_out=dict(cohort.left_out) | study.count_unread(),
        is_causal=source.spec.causal,
        assumption=treatment_assumption(version.model),
    )
