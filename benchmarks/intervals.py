"""The width of `icu-sepsis`'s credible intervals, beside a bootstrap over stays.

    python -m benchmarks.intervals --data FOLDER --work FOLDER

At each hospital it fits on folds 2 and 3, again on resamples of their stays, and compares on slices of fold 4.
Cuts are held fixed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from benchmarks.bench import table
from benchmarks.stays import Hours, Stay, fitted, from_arguments, in_folds, read
from wardcast.arrays import Ints, States
from wardcast.evaluation.logistic import logit
from wardcast.model.credible import assess
from wardcast.model.readouts import Moments, score
from wardcast.model.scoring import score_runs
from wardcast.model.times import HOUR
from wardcast.model.version import ModelVersion
from wardcast.studies.fit import Cases, fit_interval

FITS = 20


def findings_of(version: ModelVersion, hours: Hours) -> States:
    return np.concatenate([own.findings for own in score_runs(version, hours.runs)])


def refitted(version: ModelVersion, hours: Hours, findings: States, copies: Ints) -> ModelVersion:
    """Fit on so many `copies` of each stay."""
    shares, patients, learned = hours.each(copies), hours.each(np.arange(len(copies))), dict(version.learned)
    for interval in version.model.intervals:
        rows = np.flatnonzero((shares > 0) & (hours.waits > interval.after / HOUR))
        cases = Cases(rows, (hours.waits[rows] <= interval.until / HOUR).astype(np.int8), shares[rows].astype(float))
        learned[interval.name] = fit_interval(version.model, interval, findings[rows], cases, patients[rows])
    return replace(version, learned=learned)


def widths(stays: Sequence[Stay]) -> Iterator[str]:
    """Yield, for each horizon, the median of the stated width over the bootstrap's, in log odds."""
    training, random = Hours(in_folds(stays, (2, 3))), np.random.default_rng(0)
    version, count = fitted(training.stays).version, len(training.stays)
    known, unseen = findings_of(version, training), findings_of(version, Hours(in_folds(stays, (4,))[:1000]))
    moments = Moments(unseen, np.zeros(len(unseen)), [{}] * len(unseen))
    stated = np.diff(logit(assess(version.readouts, moments)[2]))[..., 0]
    draws = random.multinomial(count, np.full(count, 1 / count), FITS)
    refits = [logit(score(refitted(version, training, known, own).readouts, moments)[1]) for own in draws]
    resampled = 2 * NormalDist().inv_cdf(0.95) * np.std(refits, axis=0, ddof=1)
    return (f"{ratio:.2f}" for ratio in np.median(stated / resampled, axis=0))


if __name__ == "__main__":
    print(table(("hospital", "6 hours", "12 hours"), [(name, *widths(read(from_arguments(), name))) for name in "AB"]))
