"""The PhysioNet 2019 stays as Wardcast reads them, hour by hour, with the organisers' labels."""

from argparse import ArgumentParser
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import Bench
from wardcast.app.workflows.study_data import open_study_data
from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.features.slice_runs import SliceRun, group_runs
from wardcast.ingest.files.physionet import find_stays
from wardcast.records.facts import Fact
from wardcast.records.times import HOUR, NEVER
from wardcast.scoring.scored_runs import score_runs
from wardcast.shipped import ModelSource, load_model_source
from wardcast.studies.fit import fit
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.version import ModelVersion

FIRST = 48
"""Later hours are a sampling artefact: nearly all stays without sepsis stop by hour 60."""
SEPSIS = load_model_source("icu-sepsis", with_parameters=False)
_LAYOUT, _LATER = Layout(SEPSIS.spec), NEVER // 2


class Stay(msgspec.Struct, frozen=True, array_like=True):
    name: str
    packed: bytes  # its facts
    hours: list[int]  # those that have a row in the challenge's file
    labelled: float  # the first of them that is labelled, six hours before the onset; or infinite

    @property
    def fold(self) -> int:
        return int(self.name[1:]) % 5

    def facts(self) -> list[Fact]:
        return msgspec.msgpack.decode(self.packed, type=list[Fact])


def from_arguments() -> Bench:
    """Read the command line of a script that is no section."""
    parser = ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    (asked := parser.parse_args()).work.mkdir(parents=True, exist_ok=True)
    return Bench(asked.data, asked.work)


def read(bench: Bench, hospital: str) -> list[Stay]:
    """Read a hospital's FHIR events. What comes of it is kept until the model's variables change."""
    variables = sha256(SEPSIS.spec.model_dump_json(include={"variables"}).encode()).hexdigest()[:8]
    if not (path := bench.work / f"{hospital}-{variables}.stays").exists():
        with open_study_data(SEPSIS, [bench.events(hospital)], None, None, lambda *_: None) as events:
            packed = {name: msgspec.msgpack.encode(facts) for name, facts in events.spool.facts_by_patient(SEPSIS.spec)}
        stays = []
        for stay in find_stays([bench.hospital(hospital)], (1, 2, 3, 4)):
            rows = stay.parse_rows()
            labelled = next((row["ICULOS"] for row in rows if row["SepsisLabel"]), inf)
            stays.append(Stay(stay.name, packed[stay.name], [int(row["ICULOS"]) for row in rows], labelled))
        path.write_bytes(msgspec.msgpack.encode(stays))
    return msgspec.msgpack.decode(path.read_bytes(), type=list[Stay])


def in_folds(stays: Sequence[Stay], folds: Collection[int]) -> list[Stay]:
    return [stay for stay in stays if stay.fold in folds]


def fitted(stays: Sequence[Stay], source: ModelSource = SEPSIS, first: int = FIRST * HOUR) -> FittedModel:
    """Fit as `wardcast fit` does."""
    return fit(source.text, source.name, source.spec, ((stay.name, stay.facts()) for stay in stays), _LATER, first)


@dataclass(frozen=True, eq=False)
class Hours:
    """Every hour of some stays from the first on, one to a row."""

    stays: Sequence[Stay]
    last: float = FIRST
    after_onset: bool = False

    @cached_property
    def runs(self) -> list[SliceRun]:
        found = []
        for stay in self.stays:
            [episode] = find_episodes(_LAYOUT, facts := facts_to_array(_LAYOUT, stay.facts()), _LATER)
            end = stay.hours[-1] if self.after_onset or stay.labelled == inf else stay.labelled + 5
            found.append(SliceRun(facts, episode.start, range(1, int(min(end, self.last)) + 1)))
        return found

    def each(self, values: Sequence[Any]) -> NDArray[Any]:
        """Repeat a value for each stay over its hours."""
        return np.repeat(values, [len(run.closed) for run in self.runs])

    @cached_property
    def numbers(self) -> Ints:
        return np.concatenate([run.closed for run in self.runs])

    @cached_property
    def times(self) -> Ints:
        return self.each([run.start for run in self.runs]) + self.numbers * HOUR

    @cached_property
    def waits(self) -> Floats:
        """Hours to the onset."""
        return self.each([stay.labelled + 5.5 for stay in self.stays]) - self.numbers

    @cached_property
    def labels(self) -> Mask:
        return self.waits <= 6

    @cached_property
    def filed(self) -> Mask:
        """Whether each hour is an adult's, with a row in the challenge's file. Only those are judged."""
        features, age = NodeValueCalculator(_LAYOUT), list(SEPSIS.spec.nodes).index("age")
        adults = [features.compute([run._replace(closed=range(1))]).nodes[0, age] >= 18 for run in self.runs]
        rows = [np.isin(run.closed, own.hours) for run, own in zip(self.runs, self.stays, strict=True)]
        return np.concatenate(rows) & self.each(adults)

    def named(self) -> Iterator[tuple[str, int]]:
        return ((own.name, number) for run, own in zip(self.runs, self.stays, strict=True) for number in run.closed)

    def inputs(self, version: ModelVersion) -> NDArray[np.float32]:
        """Return the values of the nodes that a version's risk reads, before they are cut into states."""
        features, columns = version.model.node_values, version.model.intervals[0].finding_columns[1:]
        return np.concatenate(
            [features.compute(own).nodes[:, columns].astype(np.float32) for own in group_runs(self.runs)]
        )

    def risks(self, version: ModelVersion) -> Floats:
        """Return a frozen version's risks, with a column for each horizon."""
        return np.concatenate([scored.risks for scored in score_runs(version, self.runs)])
