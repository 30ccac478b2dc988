"""The two batches that every predictor takes: features to predict from, and lessons to learn from.

A *slice* is one time step of a patient's episode, a *finding* is the state of one node in a slice, and a *lesson* is
a labelled training example: one slice, with whether the outcome began in one interval after it. A *node* is
one feature. A slice was *served* if it was given a risk when it ended, and not filled in later.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wardcast.arrays import Floats, Ints, Mask, States

SoftFindings = Mapping[str, Mapping[str, float]]
"""For each node that a classifier reports on, the likelihood of each of its states."""


@dataclass(frozen=True, eq=False)
class FeatureBatch:
    """What risks are predicted from. Each slice has a row, and each of the model's nodes a column.

    Attributes:
        findings: Each node's state number, or `UNOBSERVED`.
        values: Each node's value before it was cut into states, in the model's units, or NaN if there is none.
        elapsed: How many steps have passed since the episode began.
        soft_evidence: For each slice, what classifiers say of the nodes that are unobserved.
        histories: What earlier slices say of the outcomes' hidden parents: see `wardcast.model.hidden.filtering`. If it
            is None, nothing was measured before.

    """

    findings: States
    values: Floats
    elapsed: Floats
    soft_evidence: Sequence[SoftFindings]
    histories: Floats | None = None

    def __len__(self) -> int:
        return len(self.findings)

    @classmethod
    def from_findings(cls, findings: States) -> Self:
        """Return slices at the start of their episodes, of which only the states are known."""
        count = len(findings)
        return cls(findings, np.broadcast_to(np.nan, findings.shape), np.zeros(count), [{}] * count)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join one or more batches end to end. Either all have histories, or none has."""
        histories = [batch.histories for batch in batches if batch.histories is not None]
        return cls(
            findings=np.concatenate([batch.findings for batch in batches]),
            values=np.concatenate([batch.values for batch in batches]),
            elapsed=np.concatenate([batch.elapsed for batch in batches]),
            soft_evidence=[reports for batch in batches for reports in batch.soft_evidence],
            histories=np.concatenate(histories) if histories else None,
        )

    def select(self, rows: Ints) -> Self:
        """Return a copy of the slices with these row numbers."""
        soft_evidence = [self.soft_evidence[row] for row in rows.tolist()]
        histories = None if self.histories is None else self.histories[rows]
        return type(self)(self.findings[rows], self.values[rows], self.elapsed[rows], soft_evidence, histories)

    def after_beliefs(self, beliefs: Floats) -> Self:
        """Return the slices with the hidden nodes' belief one step before each as its history, if it has columns."""
        return replace(self, histories=np.column_stack([beliefs, np.ones(len(self))])) if beliefs.shape[1] else self


@dataclass(frozen=True, eq=False)
class LessonBatch:
    """Lessons as columns, one lesson to a row.

    Every batch fills the first three columns. Each source fills those of the others that it knows, and leaves zeros.

    Attributes:
        findings: The slice's state for each of the model's nodes.
        labels: 1 if the outcome began in the interval, and otherwise 0.
        weights: The sample weight. It is a fraction if follow-up was censored, and negative to take a lesson back.
        fading: What a half-life has multiplied that weight by, or 1.
        values: The nodes' values before they were cut. It has no columns unless a predictor `reads_values`.
        intervals: Which of the model's intervals (an outcome, and a stretch ahead such as 6 to 12 hours) is labelled.
        times: When the slice ended.
        slice_numbers: The slice's place in its episode.
        patient_ids: Whose slice it is.
        patient_checksums: A checksum of that id, by which patients are split into folds.
        origin_revisions: The revision (incremental update) that learned the lesson. For a lesson of negative weight,
            it is the revision that learned the one which it takes back.
        served_versions: The model version that gave the slice's recorded risk.
        served_hazards: That version's probability of an onset in the interval, whatever the label.
        served_beliefs: The distribution of the hidden nodes before the slice, as that version had it.
        state_beliefs: The probability of each combination of states of the outcomes' hidden parents, as it was worked
            out for the slice. It has no columns unless there are such nodes.
        state_hazards: The probability of an onset in the interval in each of those, as it was worked out then.

    """

    findings: States
    labels: States
    weights: Floats
    fading: Floats
    values: Floats
    intervals: Ints
    times: Ints
    slice_numbers: Ints
    patient_ids: NDArray[np.object_]
    patient_checksums: Ints
    origin_revisions: Ints
    served_versions: Ints
    served_hazards: Floats
    served_beliefs: Floats
    state_beliefs: Floats
    state_hazards: Floats

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def from_labels(cls, findings: States, labels: States, weights: Floats) -> Self:
        """Return a batch with only the three columns that all have. Fill in others with `dataclasses.replace`."""
        count = len(labels)
        zeros = np.zeros(count, np.int64)
        no_columns = np.empty((count, 0))
        return cls(
            findings=findings,
            labels=labels,
            weights=weights,
            fading=np.ones(count),
            values=no_columns,
            intervals=zeros,
            times=zeros,
            slice_numbers=zeros,
            patient_ids=np.zeros(count, np.object_),
            patient_checksums=zeros,
            origin_revisions=zeros,
            served_versions=zeros,
            served_hazards=np.zeros(count),
            served_beliefs=no_columns,
            state_beliefs=no_columns,
            state_hazards=no_columns,
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join one or more batches end to end."""
        batches = [batch for batch in batches if len(batch)] or batches[:1]  # an empty one may have other widths
        return cls(*(np.concatenate([getattr(batch, column.name) for batch in batches]) for column in fields(cls)))

    @property
    def features(self) -> FeatureBatch:
        """The lessons' slices, as a predictor takes them. Soft evidence is not stored with a lesson."""
        features = replace(FeatureBatch.from_findings(self.findings), elapsed=self.slice_numbers.astype(np.float64))
        features = features.after_beliefs(self.served_beliefs)
        return replace(features, values=self.values) if self.values.shape[1] else features

    @property
    def slice_weights(self) -> Floats:
        """The weights as if no follow-up had been censored. Censoring hides a label, and not the findings before it."""
        slice_weights: Floats = np.sign(self.weights) * np.maximum(np.abs(self.weights), self.fading)
        return slice_weights

    def select(self, rows: Mask | Ints) -> Self:
        """Return a copy of the lessons that a mask or some row numbers pick."""
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def for_interval(self, interval_number: int) -> Self:
        """Return the lessons of one of the model's intervals."""
        return self.select(self.intervals == interval_number)

    def originating_in(self, revisions: Collection[int]) -> Self:
        """Return the lessons that belong to some revisions. One of negative weight belongs to its original's."""
        return self.select(np.isin(self.origin_revisions, list(revisions)))
