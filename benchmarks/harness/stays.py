"""The PhysioNet 2019 ICU stays as Wardcast reads them, hour by hour, with the challenge's own sepsis labels.

The challenge labels a stay from six hours before its onset. A stay's *fold* is its number modulo 5, and the benchmarks
use folds 1 to 4.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from benchmarks.harness.workspace import Workspace
from wardcast.app.workflows.study_data import open_study_data
from wardcast.arrays import Floats, Ints, Mask
from wardcast.features.episodes import find_episodes
from wardcast.features.fact_window import facts_to_array
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.features.run_batch import group_runs
from wardcast.features.slice_runs import SliceRun
from wardcast.ingest.files.physionet import PhysioNetStay, find_stays
from wardcast.records.facts import Fact
from wardcast.records.times import HOUR, NEVER
from wardcast.scoring.scored_runs import score_runs
from wardcast.shipped import ModelSource, load_model_source
from wardcast.spec.variable_schema import ClinicalMeaning
from wardcast.studies.fit import fit
from wardcast.versions.fitted_folder import FittedModel
from wardcast.versions.version import ModelVersion

LAST_HOUR = 48
"""Of a stay, the last that is used. Later ones are a sampling artefact: nearly all stays without sepsis stop by 60."""
AFTER_ALL_STAYS = NEVER // 2
"""A time by which every stay has ended and every label is known."""
TRAINING_FOLDS = (2, 3, 4)
TEST_FOLDS = (1,)
SEPSIS_MODEL = load_model_source("icu-sepsis", with_parameters=False)

_LAYOUT = Layout(SEPSIS_MODEL.spec)
_HOURS_FROM_LABEL_TO_ONSET = 5.5
"""The label leads by six hours, and the converter dates each event in the middle of its hour."""


class LabelledStay(msgspec.Struct, frozen=True, array_like=True):
    """One stay: the facts that Wardcast read from its events, beside what the challenge's file says of it."""

    name: str
    packed_facts: bytes  # as msgpack, so that a whole hospital fits in memory
    hours: list[int]  # those that have a row in the challenge's file
    first_labelled_hour: float  # infinite if there is no sepsis

    @property
    def fold(self) -> int:
        """The number in its name, modulo 5."""
        return int(self.name[1:]) % 5

    def unpack_facts(self) -> list[Fact]:
        """Return its facts."""
        return msgspec.msgpack.decode(self.packed_facts, type=list[Fact])


def load_stays(workspace: Workspace, hospital: str) -> list[LabelledStay]:
    """Return the stays of hospital "A" or "B". They are cached in a file until the model reads other facts."""
    cache_file = workspace.work / f"{hospital}-{_digest_variables()}.stays"
    if not cache_file.exists():
        files = find_stays([workspace.hospital_archive(hospital)], TEST_FOLDS + TRAINING_FOLDS)
        cache_file.write_bytes(msgspec.msgpack.encode(read_stays(workspace.events_file(hospital), files)))
    return msgspec.msgpack.decode(cache_file.read_bytes(), type=list[LabelledStay])


def _digest_variables() -> str:
    """Return a short hash of the model's variables, without their clinical meaning, which changes no fact."""
    clinical_keys = {"variables": {"__all__": set(ClinicalMeaning.model_fields)}}
    variables = SEPSIS_MODEL.spec.model_dump_json(include={"variables"}, exclude=clinical_keys)
    return sha256(variables.encode()).hexdigest()[:8]


def read_stays(events_file: Path, files: Sequence[PhysioNetStay]) -> list[LabelledStay]:
    """Read the facts from some stays' FHIR events, and the labels from the challenge's files."""
    with open_study_data(SEPSIS_MODEL, [events_file], None, None) as study_data:
        patient_facts = study_data.spool.facts_by_patient(SEPSIS_MODEL.spec)
        packed_facts = {name: msgspec.msgpack.encode(list(facts)) for name, facts in patient_facts}
    stays = []
    for stay in files:
        rows = stay.parse_rows()
        hours = [int(row["ICULOS"]) for row in rows]
        first_labelled_hour = next((row["ICULOS"] for row in rows if row["SepsisLabel"]), inf)
        stays.append(LabelledStay(stay.name, packed_facts[stay.name], hours, first_labelled_hour))
    return stays


def select_folds(stays: Sequence[LabelledStay], folds: Collection[int]) -> list[LabelledStay]:
    """Return the stays that are in some folds."""
    return [stay for stay in stays if stay.fold in folds]


def fit_on_stays(
    stays: Sequence[LabelledStay], source: ModelSource = SEPSIS_MODEL, first: int = LAST_HOUR * HOUR
) -> FittedModel:
    """Fit a model as `wardcast fit --first` does, on the `first` milliseconds of each stay."""
    patients = ((stay.name, stay.unpack_facts()) for stay in stays)
    return fit(source.text, source.name, source.spec, patients, AFTER_ALL_STAYS, first)


@dataclass(frozen=True, eq=False)
class StayHours:
    """The hours of some stays, from hour 1 on. Every array has a row for each hour, stay after stay.

    Attributes:
        stays: The stays, in the order of the rows.
        last_hour: The last hour of a stay that is included.
        after_onset: Whether a septic stay's hours go on after its onset.

    """

    stays: Sequence[LabelledStay]
    last_hour: float = LAST_HOUR
    after_onset: bool = False

    @cached_property
    def runs(self) -> list[SliceRun]:
        """Each stay's hours as a run of slices, which is the form that Wardcast scores."""
        runs = []
        for stay in self.stays:
            facts = facts_to_array(_LAYOUT, stay.unpack_facts())
            [episode] = find_episodes(_LAYOUT, facts, AFTER_ALL_STAYS)
            stops_at_onset = stay.first_labelled_hour != inf and not self.after_onset
            end = stay.first_labelled_hour + _HOURS_FROM_LABEL_TO_ONSET if stops_at_onset else stay.hours[-1]
            runs.append(SliceRun(facts, episode.start, range(1, int(min(end, self.last_hour)) + 1)))
        return runs

    def repeat_by_stay(self, stay_values: ArrayLike) -> NDArray[Any]:
        """Return a value for each hour, given one for each stay."""
        return np.repeat(stay_values, [len(run.closed) for run in self.runs])

    @cached_property
    def stay_numbers(self) -> Ints:
        """The place of each hour's stay in `stays`."""
        return self.repeat_by_stay(np.arange(len(self.stays)))

    @cached_property
    def hour_numbers(self) -> Ints:
        """The hours since admission."""
        return np.concatenate([run.closed for run in self.runs])

    @cached_property
    def times(self) -> Ints:
        """When each hour ended, in ms since the epoch."""
        admission_times: Ints = self.repeat_by_stay([run.start for run in self.runs])
        return admission_times + self.hour_numbers * HOUR

    @cached_property
    def hours_to_onset(self) -> Floats:
        """The hours until sepsis: infinite if it never comes, and negative after it."""
        label_hours: Floats = self.repeat_by_stay([stay.first_labelled_hour for stay in self.stays])
        return label_hours + _HOURS_FROM_LABEL_TO_ONSET - self.hour_numbers

    @cached_property
    def labels(self) -> Mask:
        """Whether sepsis begins within six hours, or has begun."""
        return self.hours_to_onset <= 6

    @cached_property
    def is_judged(self) -> Mask:
        """Whether each hour is an adult's and has a row in the challenge's file. Only those count in any figure."""
        calculator = NodeValueCalculator(_LAYOUT)
        age_column = list(SEPSIS_MODEL.spec.nodes).index("age")
        ages = [calculator.compute([run._replace(closed=range(1))]).nodes[0, age_column] for run in self.runs]
        has_row = [np.isin(run.closed, stay.hours) for run, stay in zip(self.runs, self.stays, strict=True)]
        is_judged: Mask = np.concatenate(has_row) & (self.repeat_by_stay(ages) >= 18)
        return is_judged

    def list_keys(self) -> Iterator[tuple[str, int]]:
        """Yield each hour's patient and slice number, as a replay's predictions file has them."""
        for run, stay in zip(self.runs, self.stays, strict=True):
            for number in run.closed:
                yield stay.name, number

    def compute_peer_inputs(self, version: ModelVersion) -> NDArray[np.float32]:
        """Return the values of the nodes that a version's risk reads, before they are cut into states."""
        calculator = version.model.extractor.node_values
        columns = version.model.intervals[0].finding_columns[1:]  # the first is the outcome
        groups = [calculator.compute(runs).nodes[:, columns].astype(np.float32) for runs in group_runs(self.runs)]
        return np.concatenate(groups)

    def predict_risks(self, version: ModelVersion) -> Floats:
        """Return a version's risks, as hour x horizon."""
        return np.concatenate([scored.risks for scored in score_runs(version, self.runs)])
