"""The width of `icu-sepsis`'s credible intervals, beside a bootstrap over stays.

    python -m benchmarks.intervals --data FOLDER --work FOLDER

At each hospital it fits on folds 2 and 3, again on resamples of their stays, and compares on slices of fold 4.
Cuts are held fixed. It also checks the shipped ICU models' intervals on every slice of fold 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from benchmarks.bench import table
from benchmarks.stays import Hours, Stay, fitted, from_arguments, in_folds, read
from wardcast.arrays import Ints, States
from wardcast.evaluation.logistic import logit
from wardcast.features.batches import FeatureBatch
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.slice_runs import find_slice_runs
from wardcast.predictors.credible_intervals import predict_with_intervals
from wardcast.predictors.forecast import predict_horizons
from wardcast.records.times import ALWAYS, HOUR, NEVER
from wardcast.scoring.scored_runs import score_runs
from wardcast.scoring.status import RiskStatusCode
from wardcast.shipped import load_model_source
from wardcast.studies.fit import LabelledRows, fit_interval
from wardcast.versions.version import ModelVersion

FITS = 20
_LATER = NEVER // 2


def findings_of(version: ModelVersion, hours: Hours) -> States:
    return np.concatenate([own.findings for own in score_runs(version, hours.runs)])


def refitted(version: ModelVersion, hours: Hours, findings: States, copies: Ints) -> ModelVersion:
    """Fit on so many `copies` of each stay."""
    shares, patients, learned = hours.each(copies), hours.each(np.arange(len(copies))), dict(version.learned)
    for interval in version.model.intervals:
        rows = np.flatnonzero((shares > 0) & (hours.waits > interval.after / HOUR))
        cases = LabelledRows(
            rows, (hours.waits[rows] <= interval.until / HOUR).astype(np.int8), shares[rows].astype(float)
        )
        learned[interval.name] = fit_interval(version.model, interval, findings[rows], cases, patients[rows])
    return replace(version, learned=learned)


def widths(stays: Sequence[Stay]) -> Iterator[str]:
    """Yield, for each horizon, the stated width over the bootstrap's in log odds: median, 1st and 99th percentiles."""
    training, random = Hours(in_folds(stays, (2, 3))), np.random.default_rng(0)
    version, count = fitted(training.stays).version, len(training.stays)
    known, unseen = findings_of(version, training), findings_of(version, Hours(in_folds(stays, (4,))[:1000]))
    moments = FeatureBatch(unseen, np.zeros(len(unseen)), [{}] * len(unseen))
    stated = np.diff(logit(predict_with_intervals(version.readouts, moments)[2]))[..., 0]
    draws = random.multinomial(count, np.full(count, 1 / count), FITS)
    refits = [logit(predict_horizons(refitted(version, training, known, own).readouts, moments)[1]) for own in draws]
    resampled = 2 * NormalDist().inv_cdf(0.95) * np.std(refits, axis=0, ddof=1)
    percentiles = np.percentile(stated / resampled, [50, 1, 99], axis=0)
    return (f"{median:.2f} ({low:.2f} to {high:.2f})" for median, low, high in percentiles.T)


def extremes(name: str, stays: Sequence[Stay]) -> tuple[str, int, str, int]:
    """Return a shipped model's `ok` slices, its highest bound on a risk below 5%, and how many have a bound fall."""
    version = load_model_source(name).first_version()
    layout, runs = version.model.layout, []
    for stay in stays:
        facts = facts_to_array(layout, [fact for fact in stay.facts() if fact.variable in layout.variable_numbers])
        runs += find_slice_runs(layout, facts, find_episodes(layout, facts, _LATER), ALWAYS, _LATER)
    scores = list(score_runs(version, runs))
    is_ok = np.concatenate([scored.statuses for scored in scores]) == RiskStatusCode.OK
    risks = np.concatenate([scored.risks for scored in scores])[is_ok]
    bounds = np.concatenate([scored.intervals for scored in scores])[is_ok].reshape(*risks.shape, 2)
    falls = (np.diff(bounds, axis=1) < 0).any(axis=(1, 2))
    return name, len(risks), f"{bounds[risks < 0.05, 1].max():.0%}", int(falls.sum())


if __name__ == "__main__":
    hospitals = {name: read(from_arguments(), name) for name in "AB"}
    print(table(("hospital", "6 hours", "12 hours"), [(name, *widths(stays)) for name, stays in hospitals.items()]))
    held_out = in_folds(hospitals["A"] + hospitals["B"], (1,))
    headings = ("model", "`ok` slices", "highest bound on a risk below 5%", "slices where a bound falls")
    print(f"\n{table(headings, [extremes(name, held_out) for name in ('icu-sepsis', 'icu-kidney')])}")
