"""How often forced relearning passes the gate when nothing has changed.

    python -m benchmarks.gate [RUNS]

It runs the real pipeline on the simulated ward of `wardcast demo --drift`, without the change. A job is forced every
half day, and each is tried against the learning champion at the usual four looks.
Trials overlap, so they are not independent.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.feeds.drifting_ward import Hospital, demo_model
from tests.support.pipeline import Pipeline
from wardcast.evaluation import gate
from wardcast.learning.challengers import fit_challengers
from wardcast.store.learning.jobs import ChallengerTrial
from wardcast.updater.relearning import trial as trials
from wardcast.updater.relearning.training_window import read_training_window

USUAL = ("episodes: 600", "episodes: 3000"), ("  half_life: 4d\n", "")

if __name__ == "__main__":
    runs, ended, in_hand = int(sys.argv[1]) if sys.argv[1:] else 100, Counter[str](), []
    with TemporaryDirectory() as folder, Pipeline(Path(folder) / "s.db", demo_model(*USUAL)) as run:
        ward, looks, started = Hospital(run), run.model.spec.relearning.looks, 0
        ward.hours(16 * 24)
        while ended.total() < runs:
            with run.store.read() as connection:
                if (started := started + 1) <= runs:
                    window = read_training_window(connection, run.stored)
                    fielded = fit_challengers(run.updater.version, window.lessons, window.served)
                    in_hand.append(
                        (ChallengerTrial(began=ward.now, changes=dict.fromkeys(fielded), cursors=[ward.now]), fielded)
                    )
            ward.hours(12)
            with run.store.read() as connection:
                for trial, fielded in list(in_hand):
                    trials.score_lessons(connection, run.stored, trial, fielded, ward.now)
                    if any(trial.looked < look <= len(trial.episodes) for look in looks):
                        trial.looked, scores = len(trial.episodes), list(trials.compute_trial_scores(trial).values())
                        passed = gate.pick_winner(scores) is not None
                        if passed or trial.looked >= looks[-1] or all(score.is_hopeless for score in scores):
                            ended["passed" if passed else "refused"] += 1
                            in_hand.remove((trial, fielded))
    print(f"{ended['passed']} of {runs} forced runs passed the gate.")
