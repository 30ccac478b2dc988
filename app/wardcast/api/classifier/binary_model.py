"""Drafts, fits and revises a Wardcast model of one class against the rest, straight from arrays.

The draft makes the choices that `wardcast model init` makes for a table with no follow-up: the *cuts* (bin edges),
whether an empty cell is evidence, and the *read-out* (the method of prediction). A *lesson* is a labelled training row.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from wardcast.api.classifier.column_coding import ColumnCoding
from wardcast.api.classifier.training_rows import TrainingRows
from wardcast.app.workflows.drafting import choose_readout
from wardcast.arrays import Floats, Mask, States
from wardcast.evaluation.fit_check import MIN_PATIENTS_PER_CLASS
from wardcast.features.batches import FeatureBatch, LessonBatch
from wardcast.ingest.tables.sheets import discretisation
from wardcast.ingest.tables.sheets.draft_cohort import DraftCohort, find_trial_limit
from wardcast.ingest.tables.sheets.draft_inputs import Missingness, judge_missingness
from wardcast.ingest.tables.sheets.draft_readouts import DraftReadout, list_classifiers, list_regressions
from wardcast.learning.revision import revise
from wardcast.predictors.held_out import estimate_hazards
from wardcast.predictors.regression.gaussian_weights import chunk_rows
from wardcast.spec.schema import ModelSpec
from wardcast.studies.fitting.readout_choice import TrialResult, try_model
from wardcast.versions.model import Model
from wardcast.versions.serialisation import dump_version, load_version
from wardcast.versions.version import ModelVersion

_OUTCOME = "outcome"
_LARGEST = float(np.finfo(np.float64).max)
_FEWEST_ROWS_FOR_INTERACTIONS = 400
"""With fewer, the search for interaction tables takes nearly all of a fit's time, and has little to go on."""


@dataclass(frozen=True, eq=False)
class BinaryModel:
    """A fitted model of whether a row is of one class. It is immutable, and is pickled as a fitted folder is saved."""

    version: ModelVersion
    readout: str  # in words

    @classmethod
    def fit(
        cls,
        rows: TrainingRows,
        class_index: int,
        codings: Sequence[ColumnCoding],
        bins: int | None,
        worse: Mapping[int, str],
    ) -> Self:
        """Draft a model, choose its read-out by cross-validation, and fit it. `worse` is by column number."""
        labels = rows.classes == class_index
        draft = _ArrayDraft(rows.values, labels, codings, bins, worse)

        def try_readout(readout: DraftReadout) -> TrialResult | None:
            model = draft.compile(readout)
            sample = slice(find_trial_limit(model))
            return try_model(model, [_build_lessons(model, rows.values[sample], labels[sample], rows.weights[sample])])

        readouts = draft.list_readouts()
        readout = choose_readout(readouts, try_readout)[0] if len(readouts) > 1 else readouts[0]
        model = draft.compile(readout)
        [interval] = model.intervals
        lessons = _build_lessons(model, rows.values, labels, rows.weights)
        predictor = model.predictor_type(interval).fit(interval, lessons)
        return cls(ModelVersion.from_networks(model, [predictor]), readout.description)

    def revise(self, values: Floats, labels: Mask, weights: Floats) -> Self:
        """Return the model that has also learned some rows, by the revision that a served model makes."""
        lessons = _build_lessons(self.version.model, values, labels, weights)
        return replace(self, version=revise(self.version, [(lessons, lessons)], 0, lambda _: self.version))

    def predict(self, values: Floats) -> Floats:
        """Return each row's probability of the class, as the cross-validation that chose the read-out did."""
        [predictor] = self.version.predictors
        risks = np.empty(len(values))
        for rows in chunk_rows(len(values)):
            findings = _discretise(self.version.model, values[rows])
            risks[rows] = estimate_hazards(predictor, FeatureBatch.from_findings(findings))
        return risks

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.version.model.text, dump_version(self.version), self.readout)


class _ArrayDraft:
    """The model files that suit some training rows: one for each read-out."""

    def __init__(
        self, values: Floats, labels: Mask, codings: Sequence[ColumnCoding], bins: int | None, worse: Mapping[int, str]
    ) -> None:
        self._labels = labels
        self._is_ordered = bool(worse)
        self._variables: dict[str, Any] = {}
        self._nodes: dict[str, Any] = {}
        self._fine_nodes: dict[str, Any] = {}
        row_numbers = np.arange(len(labels))
        cohort = DraftCohort(row_numbers, row_numbers, {_OUTCOME: labels}, follow_ups=None)
        for position, (coding, column) in enumerate(zip(codings, values.T, strict=True)):
            name = f"x{position}"
            is_filled = ~np.isnan(column)
            is_gap_evidence = judge_missingness(cohort, is_filled) != Missingness.NOTHING
            node = {"last": name, "missing": "state" if is_gap_evidence else "unknown"}
            self._variables[name] = {"codes": name}
            if not coding.is_ordered:
                states = _name_states(max(coding.category_count, 2))
                self._variables[name]["categories"] = {state: [state] for state in states}
                self._nodes[name] = self._fine_nodes[name] = node
                continue
            self._variables[name] |= {"unit": "1", "range": [-_LARGEST, _LARGEST], "worse": worse.get(position)}
            known_values = np.sort(column[is_filled])
            probabilities = discretisation.list_cut_probabilities(bins or discretisation.DEFAULT_BINS)
            fine_probabilities = None if bins else discretisation.list_fine_cut_probabilities(len(known_values))
            most_distinct = bins or discretisation.MAX_NUMERIC_CODES
            self._nodes[name] = node | _write_cuts(known_values, probabilities, most_distinct)
            self._fine_nodes[name] = node | _write_cuts(
                known_values, fine_probabilities or probabilities, most_distinct
            )

    def list_readouts(self) -> list[DraftReadout]:
        """Return the read-outs to compare. Too few rows of a class get only a regression, which needs no folds."""
        if min(self._labels.sum(), (~self._labels).sum()) < MIN_PATIENTS_PER_CLASS:
            return list_regressions(len(self._nodes), has_treatment=False)[:1]
        readouts = list_classifiers(len(self._nodes), has_treatment=False)
        return [readout for readout in readouts if readout.keeps_order or not self._is_ordered]

    def compile(self, readout: DraftReadout) -> Model:
        """Return the model with a read-out. Its episode and horizon are only what every model file must have."""
        conditions = {name: {"resource": "Condition", "codes": name} for name in ("start", _OUTCOME)}
        outcome: dict[str, Any] = {"variable": _OUTCOME, "horizons": ["1d"], "label_lag": "1d"}
        has_interactions = len(self._labels) >= _FEWEST_ROWS_FOR_INTERACTIONS
        outcome |= readout.write_outcome_keys(len(self._nodes), has_interactions=has_interactions)
        content = {
            "name": "classifier",
            "variables": conditions | self._variables,
            "episode": {"starts": "start", "end": "censors"},
            "nodes": self._fine_nodes if readout.has_fine_cuts else self._nodes,
            "outcomes": {_OUTCOME: outcome},
            "arcs": readout.write_arcs([_OUTCOME], self._nodes),
            "priors": {_OUTCOME: {"regression": readout.write_regression()}} if readout.is_regression else {},
            "learning": {"inherit": 1},  # later rows count no more than the first ones
        }
        return _compile(json.dumps(content))


def _write_cuts(sorted_values: Floats, probabilities: Sequence[float], most_distinct: int) -> dict[str, Any]:
    """Return a node's cuts and states: at some quantiles or, with few distinct values, between all of them.

    A cut lies midway to the next value, and is not rounded, so that scaling a column changes nothing.
    """
    distinct = np.unique(sorted_values)
    if len(distinct) <= most_distinct:
        places = np.arange(len(distinct) - 1)
    else:
        quantiles = np.quantile(sorted_values, probabilities, method="lower")
        places = np.unique(distinct.searchsorted(quantiles).clip(max=len(distinct) - 2))
    # A constant column still needs a cut. No value is above this one, so none can move a prediction.
    cuts = np.unique(distinct[places] / 2 + distinct[places + 1] / 2).tolist() or [_LARGEST]
    return {"cuts": cuts, "states": _name_states(len(cuts) + 1)}


def _name_states(count: int) -> list[str]:
    return [f"s{number}" for number in range(count)]


def _compile(text: str) -> Model:
    """Compile a model file that is written as JSON, which is far quicker to read than other YAML."""
    return Model(text, "the classifier", spec=ModelSpec.model_validate(json.loads(text)))


def _unpickle(text: str, parameters: bytes, readout: str) -> BinaryModel:
    return BinaryModel(load_version(_compile(text), parameters), readout)


def _discretise(model: Model, values: Floats) -> States:
    return np.concatenate([model.discretiser.discretise(values[rows]) for rows in chunk_rows(len(values))])


def _build_lessons(model: Model, values: Floats, labels: Mask, weights: Floats) -> LessonBatch:
    lessons = LessonBatch.from_labels(_discretise(model, values), labels.astype(np.int8), weights)
    return replace(lessons, patient_checksums=np.arange(len(lessons)))
