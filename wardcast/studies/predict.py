"""Risks for the rows of a cohort's table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats
from wardcast.errors import WardcastError
from wardcast.model.facts import EFFECTIVE, KNOWN, VARIABLE
from wardcast.model.readouts import Moments
from wardcast.model.runs import Run
from wardcast.model.states import INELIGIBLE
from wardcast.model.status import Status, statuses
from wardcast.model.times import format_duration
from wardcast.model.version import ModelVersion
from wardcast.reasoning.curves import Point, points
from wardcast.reasoning.subject import Subject, horizon_column
from wardcast.reasoning.treatments import Treated, check_treatments
from wardcast.studies.cohort import reading, values_of


class Visit(NamedTuple):
    where: str
    facts: Floats  # all of its patient's
    time: int | None  # None for the start of the episode
    unknown: Collection[str] = ()  # the occurrences of which the row says neither yes nor no


class Prediction(NamedTuple):
    row: int
    outcome: str
    horizon: str
    point: Point | None  # None for one whom the model does not cover
    unsupported: str


def moments_of(version: ModelVersion, visits: Sequence[Visit], absent: Collection[str]) -> tuple[Moments, list[bool]]:
    """Each row sees what was known by its time. Also say whether the model covers it.

    To an exact model, a column that is `absent` is unknown. It does not say "no", or "not ordered".
    """
    model, runs = version.model, []
    for where, facts, time, _ in visits:
        starts = facts[facts[:, VARIABLE] == model.layout.numbers[model.spec.episode.starts], EFFECTIVE]
        if not len(starts := starts if time is None else starts[starts <= time]):
            raise WardcastError(
                f"{where}: no episode has begun. Add a column {model.spec.episode.starts}, with its date."
            )
        start = int(starts.max())
        time = start if time is None else time
        number = -((start - time) // model.layout.step)
        runs.append(Run(facts[facts[:, KNOWN] <= time], start, range(number, number), time))
    values = values_of(model, runs)
    findings = model.state_map.findings(values.nodes)
    covered = model.state_map.eligible(values.nodes, findings) != INELIGIBLE
    covered &= [run.closed.stop * model.layout.step <= model.layout.longest for run in runs]
    covered &= [
        own == Status.OK for own in statuses(model.spec, values.required, np.array([run.as_of for run in runs]))
    ]
    if all(outcome.readout == "exact" for outcome in model.spec.outcomes.values()):
        for row, visit in zip(findings, visits, strict=True):
            row[reading(model, {*absent, *visit.unknown})] = UNOBSERVED
    return Moments(findings, values.elapsed, values.soft), covered.tolist()


def predict(
    version: ModelVersion,
    visits: Sequence[Visit],
    absent: Collection[str],
    do: Mapping[str, str],
    *,
    every_step: bool = False,
) -> Iterator[Prediction]:
    model = version.model
    check_treatments(model, do)
    moments, covered = moments_of(version, visits, absent)
    for row, own in enumerate(zip(*moments, strict=True)):
        for name, outcome in model.spec.outcomes.items():
            horizons = list(map(format_duration, outcome.horizons))
            if not covered[row]:
                yield from (Prediction(row, name, horizon, None, "") for horizon in horizons)
                continue
            subject = Subject(version, horizon_column(model, name) + len(horizons) - 1, *own)
            if do:
                treated = Treated.of(subject, do)
                found = points(treated.subject, treated.readouts, every_step=every_step)
                gaps = " ".join(treated.unsupported())
            else:
                found, gaps = points(subject, subject.readouts, every_step=every_step), ""
            yield from (Prediction(row, name, point.after, point, gaps) for point in found)
