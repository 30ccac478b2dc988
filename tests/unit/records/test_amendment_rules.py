"""What a cancelled order, or a renumbered or moved visit, does to the resources that were sent under it."""

import pytest

from wardcast.records.amendments import Amendments
from wardcast.records.deferred_references import (
    FilingNumbers,
    LinkType,
    OrderCancellation,
    OrderIdentifiers,
    ResourceLink,
    VisitRenumbering,
)
from wardcast.records.facts import Fact
from wardcast.records.resources import Resource, ResourceStatus, ResourceVersion

LACTATE_ORDER = OrderIdentifiers(placer_number="P1", filler_number="F1", service="LACT")


def result(sent_at=10, visit="V1"):
    """Return a lactate for the patient "ann", under account A1."""
    version = ResourceVersion(None, None, sent_at, ResourceStatus.FINAL)
    filing = FilingNumbers(visit, "A1", LACTATE_ORDER)
    return Resource("Observation/1", version, "ann", (Fact("lactate", 2.0, 5, 5),), filing=filing)


def amendment(content, old_patient="ann", new_patient="ann"):
    version = ResourceVersion(None, None, None, ResourceStatus.FINAL)
    link = ResourceLink(LinkType.AMENDS, old_patient, new_patient)
    return Resource(repr(content), version, old_patient, deferred=(content,), links=(link,))


def amendments(*resources):
    return Amendments(resources, patient_of=lambda patient_id: patient_id)


@pytest.mark.parametrize(
    ("order", "is_cancelled"),
    [
        (OrderIdentifiers(placer_number="P1"), True),
        (OrderIdentifiers(filler_number="F1", service="LACT"), True),
        (OrderIdentifiers(placer_number="P1", filler_number="F2"), False),
        (OrderIdentifiers(placer_number="P1", service="GLUC"), False),
        (OrderIdentifiers(), False),
    ],
)
def test_a_cancellation_takes_back_only_its_own_order(order, is_cancelled):
    amended = amendments(amendment(OrderCancellation(20, order))).apply(result())
    assert (amended.facts == ()) == is_cancelled


def test_a_result_sent_after_the_cancellation_is_kept():
    late_result = result(sent_at=30)
    assert amendments(amendment(OrderCancellation(20, LACTATE_ORDER))).apply(late_result) == late_result


def test_a_visit_follows_its_moves_in_order_of_time():
    first = amendment(VisitRenumbering(20, "V1", "V2", "", ""), "ann", "bob")
    second = amendment(VisitRenumbering(30, "V2", "V3", "", ""), "bob", "cat")
    moved = amendments(second, first).apply(result())
    assert (moved.patient, moved.filing.visit) == ("cat", "V3")


def test_a_move_leaves_the_patients_other_visits_alone():
    moves = amendments(amendment(VisitRenumbering(20, "V1", "V1", "", ""), "ann", "bob"))
    regrouped = moves.apply_by_patient([("ann", [result(visit="V1"), result(visit="V9")])])
    visits = {patient: [resource.filing.visit for resource in resources] for patient, resources in regrouped}
    assert visits == {"ann": ["V9"], "bob": ["V1"]}


def test_a_new_account_number_renames_only_a_visit_that_went_by_the_old_one():
    renumbering = amendments(amendment(VisitRenumbering(20, "", "", "A1", "A2")))
    assert renumbering.apply(result(visit="V1")).filing == FilingNumbers("V1", "A2", LACTATE_ORDER, 20)
    assert renumbering.apply(result(visit="A1")).filing == FilingNumbers("A2", "A2", LACTATE_ORDER, 20)
