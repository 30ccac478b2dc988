"""Applies *amendments*: the HL7 v2 messages that change resources which other messages gave.

There are two kinds. One cancels an order, and so takes back its results. The other gives a visit or an account new
numbers, and perhaps moves it to another patient. Neither can list the resources that it changes, so each resource
carries the `FilingNumbers` (visit, account and order) by which it is found.

The result depends only on which amendments are current, and not on whether they arrived before or after the resource.
The updater applies them to the database, and the spool (the temporary store for input files) to what it has read.

A patient may go by several ids, of which `identities` picks one as the *main id*. A *tombstone* is a resource emptied
of its content, so that it no longer counts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from wardcast.records.deferred_references import (
    AdtMovement,
    CodedList,
    DeferredReference,
    FilingNumbers,
    LinkType,
    OrderCancellation,
    OrderIdentifiers,
    UndatedDiagnosis,
    VisitRenumbering,
)
from wardcast.records.resources import Resource


class _VisitMove(NamedTuple):
    """A renumbering, with the patient's id before and after it, as the message gave them. The two may be the same."""

    renumbering: VisitRenumbering
    old_patient_id: str
    new_patient_id: str


def is_amendment(resource: Resource) -> bool:
    """Return whether a resource holds an order's cancellation or a visit's renumbering."""
    return bool(resource.links) and resource.links[0].link_type == LinkType.AMENDS


class Amendments:
    """A set of amendments, indexed by patient, that can be applied to any resource."""

    def __init__(self, resources: Iterable[Resource], patient_of: Callable[[str], str]) -> None:
        """Pick the amendments out of `resources`. `patient_of` turns an id as sent into its patient's main id."""
        self._patient_of = patient_of
        self._cancellations_by_patient = defaultdict[str, list[OrderCancellation]](list)
        self._moves_by_patient = defaultdict[str, list[_VisitMove]](list)
        # For each patient whom an amendment names: themselves, and all who are connected to them by moved visits.
        self._related_by_patient: dict[str, set[str]] = {}
        for resource in sorted(filter(is_amendment, resources), key=lambda resource: resource.key):
            link = resource.links[0]
            amendment = resource.deferred[0]
            patient = patient_of(link.source)
            related = self.related_patients(link.source) | self.related_patients(link.target)
            self._related_by_patient |= dict.fromkeys(related, related)
            if isinstance(amendment, OrderCancellation):
                self._cancellations_by_patient[patient].append(amendment)
            elif isinstance(amendment, VisitRenumbering):
                self._moves_by_patient[patient].append(_VisitMove(amendment, link.source, link.target))

    def names_patient(self, patient_id: str) -> bool:
        """Return whether any amendment names a patient, under any of their ids."""
        return self._patient_of(patient_id) in self._related_by_patient

    def related_patients(self, patient_id: str) -> set[str]:
        """Return the main ids of a patient and of all others to or from whom visits have moved, directly or not."""
        patient = self._patient_of(patient_id)
        return self._related_by_patient.get(patient) or {patient}

    def apply(self, resource: Resource) -> Resource:
        """Return a resource as the amendments leave it: unchanged, renumbered, moved, or cancelled to a tombstone."""
        if resource.patient is None or not self.names_patient(resource.patient):
            return resource
        filing = _filing_of(resource)
        if filing is None:
            return resource
        # Look under every related patient. A laboratory may cancel an order under the patient whose it was, or under
        # the one whose it has become.
        patients = sorted(self.related_patients(resource.patient))
        # For a result or a prescription, `version.number` is when its message was sent.
        if filing.order and self._is_cancelled(filing.order, resource.version.number, patients):
            return replace(resource, patient=None, facts=(), deferred=(), links=(), filing=None)
        moves = [move for patient in patients for move in self._moves_by_patient.get(patient, ())]
        for move in sorted(moves, key=lambda move: move.renumbering.time):
            resource = self._apply_move(resource, move)
        return resource

    def apply_by_patient(self, as_sent: Iterable[tuple[str, list[Resource]]]) -> Iterator[tuple[str, list[Resource]]]:
        """Amend each patient's resources, and yield them by patient again.

        Most patients are yielded at once. Those who may gain or lose a visit are held back, and come last.
        """
        held_back = defaultdict[str, list[Resource]](list)
        for patient, resources in as_sent:
            related = self._related_by_patient.get(patient, ())
            amended = list(map(self.apply, resources)) if related else resources
            if len(related) < 2:
                yield patient, amended
                continue
            for resource in amended:
                held_back[self._patient_of(resource.patient or patient)].append(resource)
        yield from sorted(held_back.items())

    def _is_cancelled(self, order: OrderIdentifiers, sent_at: int | None, patients: Iterable[str]) -> bool:
        return any(
            _cancels(cancellation, order, sent_at)
            for patient in patients
            for cancellation in self._cancellations_by_patient.get(patient, ())
        )

    def _apply_move(self, resource: Resource, move: _VisitMove) -> Resource:
        """Return a resource under its new numbers and patient, or unchanged if the move does not concern it."""
        filing = _filing_of(resource) or FilingNumbers()
        renumbering = move.renumbering
        patient = self._patient_of(resource.patient or "")
        if patient != self._patient_of(move.old_patient_id) or renumbering.time < filing.renumbered_at:
            return resource
        visit = _visit_number_after(renumbering, filing)
        if visit is None:
            return resource
        is_same_patient = patient == self._patient_of(move.new_patient_id)
        return replace(
            resource,
            patient=resource.patient if is_same_patient else move.new_patient_id,
            deferred=tuple(_with_visit_number(reference, visit) for reference in resource.deferred),
            filing=FilingNumbers(
                visit=visit,
                account=renumbering.new_account or filing.account,
                order=filing.order,
                renumbered_at=renumbering.time,
            ),
        )


def _filing_of(resource: Resource) -> FilingNumbers | None:
    """Return a resource's filing numbers. A movement or diagnosis stored without any is still found by its visit."""
    if resource.filing is None and resource.deferred:
        reference = resource.deferred[0]
        if isinstance(reference, AdtMovement | UndatedDiagnosis):
            return FilingNumbers(reference.visit)
    return resource.filing


def _visit_number_after(renumbering: VisitRenumbering, filing: FilingNumbers) -> str | None:
    """Return a resource's visit number after a renumbering, or None if that is of some other visit or account."""
    if renumbering.old_visit:
        return renumbering.new_visit if filing.visit == renumbering.old_visit else None
    if filing.visit == renumbering.old_account:  # the visit had no number of its own, and went by its account's
        return renumbering.new_account
    return filing.visit if filing.account == renumbering.old_account else None


def _with_visit_number(reference: DeferredReference, visit: str) -> DeferredReference:
    """Return a deferred reference under a new visit number, if it is of a kind that has one."""
    if isinstance(reference, AdtMovement) and reference.visit != visit:
        return replace(reference, visit=visit, former_visit=reference.former_visit or reference.visit)
    if isinstance(reference, CodedList | UndatedDiagnosis):
        return replace(reference, visit=visit)
    return reference


def _cancels(cancellation: OrderCancellation, order: OrderIdentifiers, sent_at: int | None) -> bool:
    """Return whether a cancellation covers a resource that was sent under `order` at the time `sent_at`.

    The filler's or else the placer's number must match. The test and the time of collection must also match where both
    sides give them. What is sent after the cancellation is not covered.
    """
    cancelled = cancellation.order
    if sent_at is not None and sent_at > cancellation.time:
        return False
    if cancelled.service and order.service and cancelled.service != order.service:
        return False
    if None not in (cancelled.collected, order.collected) and cancelled.collected != order.collected:
        return False
    if cancelled.filler_number and order.filler_number:
        return cancelled.filler_number == order.filler_number
    return bool(cancelled.placer_number) and cancelled.placer_number == order.placer_number
