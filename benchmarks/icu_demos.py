"""Prints how the four acute-care models do, as shipped, on the MIMIC-III and CLIF demos.

    python -m benchmarks.icu_demos --data DATA --work WORK

It also prints how the organ states follow SOFA. Each demo has 100 patients, and intervals are a bootstrap's.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from benchmarks.harness.markdown import format_table
from benchmarks.harness.workspace import Workspace
from wardcast.app.workflows.input_files import spool_files_for_models
from wardcast.features.scores.patient_scores import PatientScores
from wardcast.features.scores.windows import Moments
from wardcast.features.slice_runs import SliceRun
from wardcast.ingest.event_reader import EventReader
from wardcast.ingest.mapping.site_file import read_site
from wardcast.records.times import HOUR, NEVER
from wardcast.scoring.scored_runs import score_runs
from wardcast.shipped import load_model_source
from wardcast.studies.episodes import StudyEpisode, find_study_episodes
from wardcast.versions.model import Model
from wardcast.versions.version import ModelVersion

SITE_FILES = {
    "mimic-iii-demo": Path(__file__).parents[1] / "docs/integrating/examples/mimic-iii.yaml",
    "clif-demo": None,
}
SOFA_PARTS = {"circulation": "sofa_circulation", "respiration": "sofa_respiration", "kidney": "sofa_kidney"}
MODEL_NAMES = ("icu-sepsis", "icu-kidney", "icu-mortality", "ward-deterioration")
AFTER_ALL_STAYS = NEVER // 2
RESAMPLES = 200
RISK_HEADINGS = ("demo", "model", "hours", "stays with the outcome", "AUROC", "observed/expected")
ORGAN_HEADINGS = ("demo", "organ", "hours", "with 3 or 4 points", "rank correlation", "AUROC for 3 or 4 points")


def read_episodes(folder: Path, models: Sequence[Model]) -> list[list[StudyEpisode]]:
    """Return each model's episodes in a demo, with their patients' facts."""
    site = read_site(SITE_FILES[folder.name], *(model.spec for model in models))
    readers = [EventReader(model.layout, site) for model in models]
    with spool_files_for_models(readers, [folder], None) as spools:
        return [
            find_study_episodes(model.layout, spool.facts_by_patient(model.spec), AFTER_ALL_STAYS)[0]
            for model, spool in zip(models, spools, strict=True)
        ]


def score_hours(version: ModelVersion, stays: Sequence[StudyEpisode]) -> pd.DataFrame:
    """Return the hours that have a risk and a label, at the model's first horizon."""
    model = version.model
    _, horizon = model.horizons[0]
    runs = [stay.closed_slices(model.layout, AFTER_ALL_STAYS) for stay in stays]
    rows = []
    for stay, scored in zip(stays, score_runs(version, runs), strict=True):
        for number, status, risks in zip(scored.run.closed, scored.statuses, scored.risks, strict=True):
            time = stay.episode.start + number * HOUR
            label_and_weight = stay.episode.label(0, time, time + horizon)
            if status == "ok" and label_and_weight and number >= model.spec.learning.from_slice:
                rows.append((stay.patient_id, stay.episode.start, risks[0], *label_and_weight))
    return pd.DataFrame(rows, columns=["patient", "start", "risk", "label", "weight"])


def judge_risks(hours: pd.DataFrame) -> list[str]:
    """Return the AUROC and observed over expected, or blanks if under ten stays have the outcome."""
    if count_cases(hours) < 10:
        return ["", ""]
    patient_numbers, patients = pd.factorize(hours.patient)

    def measure(weights: pd.Series) -> tuple[float, float]:
        auroc = roc_auc_score(hours.label, hours.risk, sample_weight=weights)
        return auroc, weights @ hours.label / (weights @ hours.risk)

    figures = measure(hours.weight)
    draws = np.random.default_rng(0).poisson(size=(RESAMPLES, len(patients)))
    lows, highs = np.quantile([measure(hours.weight * draw[patient_numbers]) for draw in draws], [0.025, 0.975], axis=0)
    return [f"{figure:.2f} ({low:.2f} to {high:.2f})" for figure, low, high in zip(figures, lows, highs, strict=True)]


def count_cases(hours: pd.DataFrame) -> int:
    """Return how many stays have an hour with the outcome ahead."""
    return len(hours[hours.label == 1].drop_duplicates(["patient", "start"]))


def build_organ_rows(version: ModelVersion, stays: Sequence[StudyEpisode]) -> Iterator[Sequence[object]]:
    """Yield how each organ's mean state follows its part of SOFA, over every ICU hour, with sepsis or without."""
    model = version.model
    trajectory = version.trajectory
    runs = [
        SliceRun(stay.facts, stay.episode.start, range((stay.episode.end - stay.episode.start) // HOUR + 1))
        for stay in stays
    ]
    beliefs = []
    points = []
    for run in runs:
        cases = model.trajectory.to_cases(model.extractor.extract([run]).features.findings)
        beliefs += map(trajectory.belief_marginals, trajectory.beliefs(cases))
        times = run.start + HOUR * np.array(run.closed, float)
        scores = PatientScores(model.layout, run.facts)
        points.append([scores.evaluate(part, Moments(times, times)) for part in SOFA_PARTS.values()])
    for organ, organ_points in zip(SOFA_PARTS, np.hstack(points), strict=True):
        mean_states = [belief[organ]["strained"] + 2 * belief[organ]["failing"] for belief in beliefs]
        is_failing = organ_points >= 3
        figures = (spearmanr(mean_states, organ_points).statistic, roc_auc_score(is_failing, mean_states))
        yield organ, f"{len(beliefs):,}", f"{is_failing.mean():.0%}", *(f"{x:.2f}" for x in figures)


def main(workspace: Workspace) -> None:
    """Print the table of risks, and then that of organs."""
    versions = {name: load_model_source(name).first_version() for name in MODEL_NAMES}
    models = [version.model for version in versions.values()]
    models[0] = models[0].with_labels({"sepsis": "sepsis-3"})
    risk_rows = []
    organ_rows = []
    for demo in SITE_FILES:
        for (name, version), stays in zip(versions.items(), read_episodes(workspace.data / demo, models), strict=True):
            hours = score_hours(version, stays)
            risk_rows.append((demo, f"`{name}`", f"{len(hours):,}", count_cases(hours), *judge_risks(hours)))
            if version.trajectory:
                organ_rows += [(demo, *row) for row in build_organ_rows(version, stays)]
    print(format_table(RISK_HEADINGS, risk_rows), format_table(ORGAN_HEADINGS, organ_rows), sep="\n\n")


if __name__ == "__main__":
    main(Workspace.from_command_line())
