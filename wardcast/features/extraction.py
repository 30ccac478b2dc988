"""The one path from facts to features. Fitting, validation, `predict` and the updater all take it.

Each node's value is worked out for each slice (`node_values.py`), cut into a state (`discretisation.py`), and hidden
again if a broken feed makes it untrustworthy (`withheld_findings.py`).

*Facts* are a patient's timed values, a *node* is one feature, and a *slice* is one time step of an episode. A node's
state in a slice is a *finding*, and a *run* is consecutive slices of one patient.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wardcast.arrays import UNOBSERVED, Floats, Ints, Mask
from wardcast.features.batches import FeatureBatch
from wardcast.features.discretisation import Cuts, Discretiser
from wardcast.features.layout import Layout
from wardcast.features.node_values import NodeValueCalculator
from wardcast.features.nodes.previous_findings import fill_previous_nodes, list_earlier_runs
from wardcast.features.outages import Outage, affected_span, is_within_spans, spans_excluded_from_learning
from wardcast.features.run_batch import RunBatch, group_runs
from wardcast.features.slice_runs import SliceRun
from wardcast.features.withheld_findings import WithheldFindings, WithheldSlices, find_withheld_findings
from wardcast.spec.schema import ModelSpec


@dataclass(frozen=True, eq=False)
class ExtractedSlices:
    """The features of some runs of slices, with what decides whether each slice gets a risk. Each slice has a row.

    Attributes:
        runs: The runs, in the order of the rows.
        run_batch: The same runs as columns, which also give each row's slice number and times.
        features: What a predictor is given. Findings that an outage withholds are unobserved.
        unmasked_features: The features as the facts alone give them.
        requirement_times: Slice x requirement: the effective time of the latest value that meets it, or NaN.
        is_measured: Slice x variable whose feed is watched for outages: whether a new value became known.
        eligibility: `ELIGIBLE`, `UNDECIDED` or `INELIGIBLE`, by the model file's rules.
        is_spoiled: Whether a finished slice must not be learned from: an outage spoils it or, under
            `learning.only_with_risk`, it lacks a required input.
        withheld: For each run, what the outages withhold from it, or None if none bears on it.

    """

    runs: Sequence[SliceRun]
    run_batch: RunBatch
    features: FeatureBatch
    unmasked_features: FeatureBatch
    requirement_times: Floats
    is_measured: Mask
    eligibility: Ints
    is_spoiled: Mask
    withheld: Sequence[WithheldFindings | None]


def measure_freshness(spec: ModelSpec, requirement_times: Floats, slice_ends: Floats) -> Floats:
    """Return how long after each slice's end its required inputs all stay recent enough, or NaN if one is absent."""
    expiries = requirement_times + [requirement.within or np.inf for requirement in spec.requires]
    times_left: Floats = expiries.min(axis=1, initial=np.inf) - slice_ends
    return times_left


class FeatureExtractor:
    """Turns runs of slices into features, under one model file and one set of cuts (bin edges)."""

    def __init__(self, layout: Layout, fitted_cuts: Cuts) -> None:
        self._layout = layout
        self.node_values = NodeValueCalculator(layout)
        self.discretiser = Discretiser(layout.spec, fitted_cuts)

    def extract(self, runs: Sequence[SliceRun], outages: Sequence[Outage] = ()) -> ExtractedSlices:
        """Return the features of every slice of one or more runs, without what the `outages` leave unknown.

        `runs` may be a `RunBatch`, and then no Python object is made for any run.
        """
        slices = self._extract_own_slices(runs, outages)
        spec = self._layout.spec
        if not spec.previous_nodes:
            return slices
        earlier = self._extract_own_slices(list_earlier_runs(spec, slices.run_batch), outages)
        fill = partial(fill_previous_nodes, spec, self.discretiser, slices.run_batch, earlier.run_batch)
        return replace(
            slices,
            features=fill(slices.features, earlier.features),
            unmasked_features=fill(slices.unmasked_features, earlier.unmasked_features),
        )

    def _extract_own_slices(self, runs: Sequence[SliceRun], outages: Sequence[Outage]) -> ExtractedSlices:
        """Return what `extract` does, but for the nodes that repeat an earlier slice, whose columns mean nothing."""
        run_batch = RunBatch.from_runs(runs)
        values = self.node_values.compute(run_batch)
        findings = self.discretiser.discretise(values.nodes)
        features = FeatureBatch(findings, values.nodes, values.elapsed, values.soft_evidence)
        slices = ExtractedSlices(
            runs=runs,
            run_batch=run_batch,
            features=features,
            unmasked_features=features,
            requirement_times=values.required,
            is_measured=values.measured,
            eligibility=self.discretiser.judge_eligibility(values.nodes, findings),
            is_spoiled=np.zeros(len(findings), np.bool_),
            withheld=[None] * len(runs),
        )
        withheld = outages and find_withheld_findings(self._layout, run_batch, values.nodes, values.required, outages)
        if withheld:
            slices = self._withhold_findings(slices, withheld)
        if outages or self._layout.spec.learning.only_with_risk:
            slices = self._mark_spoiled(slices, outages)
        return slices

    def extract_in_groups(self, runs: Sequence[SliceRun], outages: Sequence[Outage] = ()) -> Iterator[ExtractedSlices]:
        """Yield what `extract` returns, a few thousand slices at a time, so that the arrays stay small."""
        for group in group_runs(runs):
            yield self.extract(group, outages)

    def _withhold_findings(self, slices: ExtractedSlices, withheld: WithheldSlices) -> ExtractedSlices:
        """Return the slices with every finding, value and requirement that an outage puts in doubt made unknown."""
        unmasked = slices.unmasked_features
        is_withheld = withheld.nodes
        node_names = list(self._layout.spec.nodes)
        soft_evidence = [
            {node: likelihoods for node, likelihoods in reports.items() if not is_withheld[row, node_names.index(node)]}
            if reports
            else reports
            for row, reports in enumerate(unmasked.soft_evidence)
        ]
        features = FeatureBatch(
            findings=np.where(is_withheld, np.int8(UNOBSERVED), unmasked.findings),
            values=np.where(is_withheld, np.nan, unmasked.values),
            elapsed=unmasked.elapsed,
            soft_evidence=soft_evidence,
        )
        return replace(
            slices,
            features=features,
            requirement_times=withheld.required,
            is_spoiled=withheld.blocked,
            withheld=withheld.by_run,
        )

    def _mark_spoiled(self, slices: ExtractedSlices, outages: Sequence[Outage]) -> ExtractedSlices:
        """Mark the closed slices that must not be learned from: see `ExtractedSlices.is_spoiled`."""
        times = slices.run_batch.find_read_times(self._layout.step).astype(np.float64)
        earliest_time = float(times.min(initial=np.inf))
        # A store keeps every outage that it has had, and most are long past.
        recent = [outage for outage in outages if affected_span(self._layout, outage)[1] >= earliest_time]
        is_spoiled = slices.is_spoiled | is_within_spans(times, spans_excluded_from_learning(self._layout, recent))
        if self._layout.spec.learning.only_with_risk:
            is_spoiled |= ~(measure_freshness(self._layout.spec, slices.requirement_times, times) >= 0)
        return replace(slices, is_spoiled=is_spoiled & slices.run_batch.is_closed)
