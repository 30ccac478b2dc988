"""`icu-sepsis` beside LightGBM, both fitted on folds 2 to 4 of the two hospitals and tested on fold 1."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from benchmarks.accuracy import HEADINGS, Judged, boosted, judged, predicted
from benchmarks.bench import Bench, table, verdict
from benchmarks.stays import SEPSIS, Hours, Stay, fitted, in_folds, read
from wardcast.arrays import Floats, Mask
from wardcast.records.times import NEVER
from wardcast.spec.loading import parse_spec
from wardcast.versions.version import ModelVersion

WHO = ("Wardcast", "LightGBM")
_BANDS = "band: {elapsed: slices, cuts: [3, 6, 12, 24, 36"
_FALSE_ALARM = 0.05


def gains(waits: Floats) -> Floats:
    """Return what an alarm in each hour adds to the challenge's utility (Reyna et al. 2020), against silence.

    The challenge counts the onset six hours from the first label, which is half an hour after the event's.
    """
    since = -waits - 0.5
    alarm = np.maximum(np.minimum((since + 12) / 6, (3 - since) / 9), -_FALSE_ALARM)
    found: Floats = np.where(since > 3, 0, alarm + 2 * np.maximum(since + 6, 0) / 9)
    return found


def utility(alarms: Mask, waits: Floats) -> float:
    """Silence scores 0, and the best possible alarms 1."""
    return float(gains(waits)[alarms].sum() / gains(waits).clip(0).sum())


def break_even() -> float:
    """Return the 6-hour risk at which an alarm pays, if an onset's whole reward is spread over its six hours."""
    reward = gains(np.arange(-3.5, 12)).sum() / 6
    return float(_FALSE_ALARM / (_FALSE_ALARM + reward))


def _both(version: ModelVersion, training: Hours, tests: Mapping[str, Hours]) -> dict[tuple[str, str], Floats]:
    """Return the 6-hour risks of each side at each hospital."""
    peer, found = boosted(training.inputs(version), training.labels), {}
    for name, hours in tests.items():
        found[name, WHO[0]], found[name, WHO[1]] = hours.risks(version)[:, 0], predicted(peer, hours.inputs(version))
    return found


def _auroc_gap_error(tests: Mapping[str, Hours], risks: Mapping[tuple[str, str], Floats]) -> float:
    """Return the standard error of the gap in mean AUROC, by a jackknife over 20 groups of stays."""
    gaps = np.zeros(20)
    for name, hours in tests.items():
        groups = hours.each(np.arange(len(hours.stays)) % len(gaps))
        for group in range(len(gaps)):
            ours, theirs = (judged(risks[name, who], hours.labels, hours.filed & (groups != group)) for who in WHO)
            gaps[group] += (ours.auroc - theirs.auroc) / len(tests)
    return float(gaps.std() * np.sqrt(len(gaps) - 1))


def first_hours(training: Sequence[Stay], held_out: Mapping[str, Sequence[Stay]]) -> str:
    tests = {name: Hours(stays) for name, stays in held_out.items()}
    risks = _both(fitted(training).version, Hours(training), tests)
    found = {(name, who): judged(own, tests[name].labels, tests[name].filed) for (name, who), own in risks.items()}
    each = {who: np.array([found[name, who] for name in tests]) for who in WHO}
    ours, theirs = (Judged(*each[who].mean(axis=0)) for who in WHO)
    slopes, levels = zip(*(np.abs(each[who][:, 1:3] - 1).mean(axis=0) for who in WHO), strict=True)
    gap, error = ours.auroc - theirs.auroc, _auroc_gap_error(tests, risks)
    figures = table(("hospital", "", *HEADINGS), [(*key, *own.cells()) for key, own in found.items()])
    targets = [
        ("AUROC", f"{ours.auroc:.3f}", f"{theirs.auroc:.3f}", verdict("within 0.01", gap >= -0.01)),
        ("the slope's distance from 1", *(f"{own:.3f}" for own in slopes), verdict("less", slopes[0] < slopes[1])),
        ("that of observed/expected", *(f"{own:.3f}" for own in levels), verdict("less", levels[0] < levels[1])),
    ]
    means = table(("mean of the two hospitals", *WHO, "target"), targets)
    return f"{figures}\n\n{means}\n\nThe difference in AUROC is {gap:+.4f}, with a standard error of {error:.4f}."


def all_hours(training: Sequence[Stay], held_out: Mapping[str, Sequence[Stay]]) -> str:
    assert _BANDS in SEPSIS.text
    text = SEPSIS.text.replace(_BANDS, f"{_BANDS}, 48, 60, 96")
    version = fitted(training, replace(SEPSIS, text=text, spec=parse_spec(text, "variant")), NEVER).version
    tests, rows = {name: Hours(stays, inf, after_onset=True) for name, stays in held_out.items()}, []
    for (name, who), risks in _both(version, Hours(training, inf), tests).items():
        hours = tests[name]
        aurocs = (judged(risks, hours.labels, hours.filed & own).auroc for own in (hours.waits > 0, np.True_))
        score = utility(risks[hours.filed] > break_even(), hours.waits[hours.filed])
        rows.append((name, who, *(f"{own:.3f}" for own in (*aurocs, score))))
    return table(("all hours, not shipped", "", "AUROC before onset", "AUROC, every row", "utility"), rows)


def measure(bench: Bench) -> str:
    hospitals = {name: read(bench, name) for name in "AB"}
    training = [stay for stays in hospitals.values() for stay in in_folds(stays, (2, 3, 4))]
    held_out = {name: in_folds(stays, (1,)) for name, stays in hospitals.items()}
    return f"{first_hours(training, held_out)}\n\n{all_hours(training, held_out)}"
