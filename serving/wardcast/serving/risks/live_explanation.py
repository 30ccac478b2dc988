"""Explains a live patient's risk with what only the store knows: their reports' sentences and earlier time steps.

A *finding* is one of the model's inputs as it was observed, and a *slice* is one time step of the patient's stay.
"""

import numpy as np
from msgspec import Struct

from wardcast.arrays import Floats, States
from wardcast.errors import WardcastError
from wardcast.features.slice_runs import SliceRun
from wardcast.reasoning import explanation
from wardcast.reasoning.details.quotes import add_quotes
from wardcast.reasoning.details.recent_changes import RiskChange
from wardcast.reasoning.subject import Subject
from wardcast.records.times import NEVER, format_instant
from wardcast.serving.risks.live_patient import LivePatient
from wardcast.store.records import patient_records, slices
from wardcast.store.records.recent_facts import load_recent_facts


class EarlierSliceComparison(Struct):
    """How the findings have changed since an earlier slice (time step).

    `probability` is that slice's risk under today's version, so that only findings differ.
    """

    slice: int
    time: str
    probability: float
    changes: list[RiskChange]


def explain_with_quotes(live: LivePatient, subject: Subject) -> explanation.RiskExplanation:
    """Return a patient's explanation, with the sentence behind each finding that was read from a report."""
    explained = explanation.explain(subject)
    spec = subject.model.spec
    if not any(variable.text for variable in spec.variables.values()):
        return explained
    service = live.risk_service
    with service.store.read() as connection:
        quotes = patient_records.load_quotes(connection, service.stored_model.id, live.patient_risk.patient)
    return add_quotes(explained, spec, quotes, live.episode_start, live.as_of or NEVER)


def choose_earlier_slice(live: LivePatient, subject: Subject) -> int:
    """Return the slice to compare with by default: one shortest horizon ago, or the first of a shorter stay."""
    interval = subject.predictor.interval
    steps_back = max(1, min(interval.until, interval.outcome_spec.timed_horizons[0]) // subject.model.layout.step)
    return max(0, live.slice_number - steps_back)


def compare_with_earlier_slice(
    live: LivePatient, subject: Subject, requested_number: int | None
) -> EarlierSliceComparison | None:
    """Compare the current findings with those of a slice that has ended.

    If there is no such slice, return None for the default one, and refuse a number that the caller gave.
    """
    layout = subject.model.layout
    slice_number = choose_earlier_slice(live, subject) if requested_number is None else requested_number
    time = live.episode_start + slice_number * layout.step

    earlier_slice = None
    if slice_number < live.slice_number:
        service = live.risk_service
        with service.store.read() as connection:
            earlier_slice = slices.find_at(connection, service.stored_model.id, live.patient_risk.patient, time)
    if not (earlier_slice and earlier_slice.findings):
        if requested_number is None:
            return None
        raise WardcastError(f"This episode has no closed slice {slice_number}. Its trajectory lists those it has.")

    # A slice records that a feed outage withheld some of its findings, but not which variables, so any may be unknown.
    had_outage = bool(earlier_slice.unmasked_findings)
    findings = np.frombuffer(earlier_slice.findings, np.int8)
    stored_values = earlier_slice.values
    earlier = Subject(
        version=subject.version,
        horizon_column=subject.horizon_column,
        findings=findings,
        elapsed=float(slice_number),
        soft_evidence=earlier_slice.soft_evidence,
        withheld_variables=tuple(layout.watched_variables) if had_outage else (),
        values=np.frombuffer(stored_values) if stored_values else _recompute_values(live, slice_number, findings),
        history=np.frombuffer(earlier_slice.hidden.history) if earlier_slice.hidden else None,
    )
    return EarlierSliceComparison(
        slice=slice_number,
        time=format_instant(time),
        probability=float(earlier.predict_risks(earlier.build_feature_batch())[0]),
        changes=explanation.changes(subject, earlier),
    )


def _recompute_values(live: LivePatient, slice_number: int, findings: States) -> Floats:
    """Work out from the facts the values behind a closed slice's findings. One that is not in its stored bin is NaN."""
    run = SliceRun(_load_facts(live, slice_number), live.episode_start, range(slice_number, slice_number + 1), None)
    features = live.risk_service.stored_model.model.extractor.extract([run]).features
    return np.where(features.findings[0] == findings, features.values[0], np.nan)


def load_current_slice_run(live: LivePatient) -> SliceRun:
    """Load the patient's facts (timed values), so that the current slice's features can be computed with new ones."""
    return SliceRun(
        facts=_load_facts(live, live.slice_number),
        start=live.episode_start,
        closed=range(live.slice_number, live.slice_number),  # empty, so the run holds only the current slice
        as_of=live.as_of,
    )


def _load_facts(live: LivePatient, slice_number: int) -> Floats:
    """Return enough of the patient's facts for one slice and all that follow it."""
    slices_from = live.find_slice_start(slice_number)
    if live.recent_facts and live.recent_facts.slices_from <= slices_from:
        return live.recent_facts.facts
    stored = live.risk_service.stored_model
    with live.risk_service.store.read() as connection:
        return load_recent_facts(
            connection, stored.id, stored.model.layout, live.patient_risk.patient, slices_from
        ).facts
