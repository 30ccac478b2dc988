"""Prints the figures of `ward-deterioration`'s card: how it learns in a simulated hospital, beside NEWS2.

    python -m benchmarks.ward_deterioration

Each risk is the one that was recorded at a round of observations, before its outcome was learned.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness.markdown import format_table
from benchmarks.harness.simulated_hospital import ServedRounds, replay_stays, simulate_stays
from wardcast.arrays import Floats

PERIOD_EDGES = (0, 30, 90, 240)  # in days
DAILY_ADMISSIONS = 40
DAILY_HAZARD = 0.002
RESAMPLES = 200
HEADINGS = (
    "days",
    "patients with an onset",
    "AUROC",
    "NEWS2's AUROC",
    "difference (95% interval)",
    "observed/expected",
)


def build_row(rounds: ServedRounds, first_day: int, stop_day: int) -> Sequence[object]:
    """Return the figures of one period. The interval is a bootstrap's, over patients."""
    rows = (rounds.days >= first_day) & (rounds.days < stop_day)
    labels = rounds.labels[rows]
    patients = rounds.patient_numbers[rows]

    def measure_aurocs(weights: Floats | None = None) -> Floats:
        rankings = (rounds.risks[rows], rounds.news2[rows])
        return np.array([roc_auc_score(labels, ranking, sample_weight=weights) for ranking in rankings])

    random = np.random.default_rng(0)
    resampled = [measure_aurocs(random.poisson(size=patients.max() + 1)[patients] * 1.0) for _ in range(RESAMPLES)]
    low, high = np.quantile([by_model - by_news2 for by_model, by_news2 in resampled], [0.025, 0.975])
    auroc, news2_auroc = measure_aurocs()
    return (
        f"{first_day + 1} to {stop_day}",
        len(set(patients[labels].tolist())),
        f"{auroc:.3f}",
        f"{news2_auroc:.3f}",
        f"{auroc - news2_auroc:+.3f} ({low:+.3f} to {high:+.3f})",
        f"{labels.sum() / rounds.risks[rows].sum():.2f}",
    )


def main() -> None:
    """Print a row for each period."""
    stays = simulate_stays(PERIOD_EDGES[-1], DAILY_ADMISSIONS, DAILY_HAZARD, seed=0)
    with TemporaryDirectory() as folder:
        rounds = replay_stays(stays, Path(folder) / "hospital.db")
    print(format_table(HEADINGS, [build_row(rounds, *period) for period in pairwise(PERIOD_EDGES)]))
    print(f"Stays: {len(stays):,}. Holds on learning: {rounds.hold_count}.")


if __name__ == "__main__":
    main()
