"""Applies the messages that change other resources: an order's cancellation, and a visit's new number or patient.

Such a message cannot name the resources that it changes, so each resource carries a `FilingNumbers` by which it is found.
The result depends on which amendments stand, and not on whether they came before or after the resource.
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
    refiling: VisitRenumbering
    old_name: str
    new_name: str


def is_amendment(resource: Resource) -> bool:
    return bool(resource.links) and resource.links[0].link_type == LinkType.AMENDS


class Amendments:
    """The amendments among some resources. `patient_of` gives the patient for whom a name stands."""

    def __init__(self, resources: Iterable[Resource], patient_of: Callable[[str], str]) -> None:
        self._patient_of = patient_of
        self._cancellations = defaultdict[str, list[OrderCancellation]](list)
        self._moves = defaultdict[str, list[_VisitMove]](list)
        self._circles: dict[str, set[str]] = {}
        for resource in sorted(filter(is_amendment, resources), key=lambda resource: resource.key):
            link, note = resource.links[0], resource.deferred[0]
            patient = patient_of(link.source)
            circle = self.related_patients(link.source) | self.related_patients(link.target)
            self._circles |= dict.fromkeys(circle, circle)
            if isinstance(note, OrderCancellation):
                self._cancellations[patient].append(note)
            elif isinstance(note, VisitRenumbering):
                self._moves[patient].append(_VisitMove(note, link.source, link.target))

    def related_patients(self, name: str) -> set[str]:
        """Return a name's patient, and the others to or from whom visits have been moved, directly or not."""
        patient = self._patient_of(name)
        return self._circles.get(patient) or {patient}

    def apply(self, resource: Resource) -> Resource:
        """Return a resource as the amendments leave it: unchanged, filed anew, or as a tombstone."""
        if resource.patient is None or self._patient_of(resource.patient) not in self._circles:
            return resource
        if (filing := _filing_of(resource)) is None:
            return resource
        circle = sorted(self.related_patients(resource.patient))
        # A laboratory may cancel an order under the patient whose it was, or the one whose it has become.
        cancellations = (cancellation for patient in circle for cancellation in self._cancellations.get(patient, ()))
        if filing.order and any(_cancels(note, filing.order, resource.version.number) for note in cancellations):
            return replace(resource, patient=None, facts=(), deferred=(), links=(), filing=None)
        moves = [move for patient in circle for move in self._moves.get(patient, ())]
        for move in sorted(moves, key=lambda move: move.refiling.time):
            resource = self._refile(resource, move)
        return resource

    def apply_by_patient(self, as_sent: Iterable[tuple[str, list[Resource]]]) -> Iterator[tuple[str, list[Resource]]]:
        """Yield each patient's resources once amended. Those who may gain or lose a visit come last."""
        regrouped = defaultdict[str, list[Resource]](list)
        for patient, resources in as_sent:
            amended = list(map(self.apply, resources)) if patient in self._circles else resources
            if len(self._circles.get(patient, ())) < 2:
                yield patient, amended
                continue
            for resource in amended:
                regrouped[self._patient_of(resource.patient or patient)].append(resource)
        yield from sorted(regrouped.items())

    def _refile(self, resource: Resource, move: _VisitMove) -> Resource:
        filing, refiling = _filing_of(resource) or FilingNumbers(), move.refiling
        patient = self._patient_of(resource.patient or "")
        if patient != self._patient_of(move.old_name) or refiling.time < filing.renumbered_at:
            return resource
        if refiling.old_visit:
            if filing.visit != refiling.old_visit:
                return resource
            visit = refiling.new_visit
        elif refiling.old_account in (filing.account, filing.visit):
            visit = refiling.new_account if filing.visit == refiling.old_account else filing.visit
        else:
            return resource
        return replace(
            resource,
            patient=resource.patient if patient == self._patient_of(move.new_name) else move.new_name,
            deferred=tuple(_renumber(note, visit) for note in resource.deferred),
            filing=FilingNumbers(visit, refiling.new_account or filing.account, filing.order, refiling.time),
        )


def _filing_of(resource: Resource) -> FilingNumbers | None:
    """Return a resource's filing. A movement that was stored without one is still found by its visit."""
    if (
        resource.filing is None
        and resource.deferred
        and isinstance(note := resource.deferred[0], AdtMovement | UndatedDiagnosis)
    ):
        return FilingNumbers(note.visit)
    return resource.filing


def _renumber(note: DeferredReference, visit: str) -> DeferredReference:
    if isinstance(note, AdtMovement) and note.visit != visit:
        return replace(note, visit=visit, former_visit=note.former_visit or note.visit)
    return replace(note, visit=visit) if isinstance(note, CodedList | UndatedDiagnosis) else note


def _cancels(cancellation: OrderCancellation, order: OrderIdentifiers, sent: int | None) -> bool:
    """Whether a cancellation reaches what was `sent` under an order. What only one of them gives is not compared."""
    cancelled = cancellation.order
    if sent is not None and sent > cancellation.time:
        return False
    if cancelled.service and order.service and cancelled.service != order.service:
        return False
    if None not in (cancelled.collected, order.collected) and cancelled.collected != order.collected:
        return False
    if cancelled.filler_number and order.filler_number:
        return cancelled.filler_number == order.filler_number
    return bool(cancelled.placer_number) and cancelled.placer_number == order.placer_number
