"""Prints how often forced relearning passes the gate when nothing has changed, which it should not.

    python -m benchmarks.gate [RUNS]

Relearning fits new models, called challengers. The *gate* is the test that one of them must pass, on later patients,
against the model in service. This runs the real pipeline on the simulated ward of `wardcast demo --drift`, without the
change. A job is forced every half day, and is judged at the usual four looks. Trials overlap, so are not independent.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from tests.support.feeds.drifting_ward import Hospital, demo_model
from tests.support.pipeline import Pipeline
from wardcast.evaluation import gate
from wardcast.learning.challengers import fit_challengers
from wardcast.store.learning.jobs import ChallengerTrial
from wardcast.updater.relearning.training_window import read_training_window
from wardcast.updater.relearning.trial import compute_trial_scores, score_lessons
from wardcast.versions.version import ModelVersion

DEFAULT_RUNS = 100
WARM_UP_HOURS = 16 * 24
USUAL_SETTINGS = [("episodes: 600", "episodes: 3000"), ("  half_life: 4d\n", ""), (", most_tables: 0", "")]
"""Edits to the demo's model file, which undo what it sets to make the demo quick and simple."""

_Job = tuple[ChallengerTrial, Mapping[str, ModelVersion]]
"""A trial, and its challengers by name."""


def start_job(pipeline: Pipeline, now: int) -> _Job:
    """Fit challengers on the latest lessons, and begin their trial."""
    with pipeline.store.read() as connection:
        window = read_training_window(connection, pipeline.stored)
    assert window, "the warm-up gave no lessons"
    challengers = fit_challengers(pipeline.updater.version, window.lessons, window.served)
    return ChallengerTrial(began=now, changes={name: {} for name in challengers}, cursors=[now]), challengers


def judge_trial(trial: ChallengerTrial, looks: Sequence[int]) -> Literal["passed", "refused", "running"]:
    """Apply the gate if the trial has reached another look, which is a number of episodes."""
    if not any(trial.looked < look <= len(trial.episodes) for look in looks):
        return "running"
    trial.looked = len(trial.episodes)
    scores = list(compute_trial_scores(trial).values())
    if gate.pick_winner(scores) is not None:
        return "passed"
    if trial.looked >= looks[-1] or all(score.is_hopeless for score in scores):
        return "refused"
    return "running"


def count_passes(pipeline: Pipeline, run_count: int) -> int:
    """Force that many jobs, follow each to its end, and return how many passed."""
    ward = Hospital(pipeline)
    ward.hours(WARM_UP_HOURS)
    started_count = 0
    passed_count = 0
    running_jobs: list[_Job] = []
    while started_count < run_count or running_jobs:
        if started_count < run_count:
            running_jobs.append(start_job(pipeline, ward.now))
            started_count += 1
        ward.hours(12)
        unfinished_jobs = []
        with pipeline.store.read() as connection:
            for trial, challengers in running_jobs:
                score_lessons(connection, pipeline.stored, trial, challengers, ward.now)
                result = judge_trial(trial, pipeline.model.spec.relearning.looks)
                if result == "running":
                    unfinished_jobs.append((trial, challengers))
                elif result == "passed":
                    passed_count += 1
        running_jobs = unfinished_jobs
    return passed_count


def main(run_count: int) -> None:
    """Print the count, from a new store."""
    with TemporaryDirectory() as folder, Pipeline(Path(folder, "s.db"), demo_model(*USUAL_SETTINGS)) as pipeline:
        print(f"{count_passes(pipeline, run_count)} of {run_count} forced runs passed the gate.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_RUNS)
