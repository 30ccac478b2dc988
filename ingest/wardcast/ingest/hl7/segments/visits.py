"""Reads PV1, and the MRG that gives a visit or an account a new number or patient."""

from wardcast.errors import WardcastError
from wardcast.ingest.hl7.context import Hl7MessageContext
from wardcast.ingest.hl7.parser import HL7_NULL, Segment
from wardcast.ingest.hl7.segments.patients import identify_patient
from wardcast.ingest.items import content_id
from wardcast.ingest.mapping.codes import SystemAndCode
from wardcast.records.deferred_references import (
    AdtMovement,
    FilingNumbers,
    LinkType,
    MovementType,
    ResourceLink,
    VisitRenumbering,
)
from wardcast.records.resources import Resource
from wardcast.records.times import NEVER
from wardcast.scoring.patient_banner import join_display_text

_CLASSES = {"I": "IMP", "E": "EMER", "O": "AMB"}
_LONGEST_NUMBER = 200
_OF_AN_ACCOUNT = ("A35", "A36", "A41", "A44", "A49")


def read_visit_numbers(pid: Segment, pv1: Segment) -> FilingNumbers:
    account = pid.first_text(18)[:_LONGEST_NUMBER]
    return FilingNumbers(pv1.first_text(19)[:_LONGEST_NUMBER] or account, account)


def read_movement(
    context: Hl7MessageContext, patient: str, filing: FilingNumbers, move: MovementType, pv1: Segment
) -> None:
    patient_class = pv1.first_text(2)
    if patient_class.upper() == "P" and move == MovementType.UPDATE:  # not admitted yet
        return
    admitted = context.read_exact_time(pv1, 44)
    discharged = context.read_exact_time(pv1, 45)
    occurred = (discharged if move == MovementType.DISCHARGE else None) or context.read_exact_time(context.evn, 6)
    recorded, order = context.read_recorded_time_and_order(
        fallback_time=occurred or (admitted if move == MovementType.ADMIT else None)
    )
    # An update says how things stand as it is recorded.
    time = recorded if move == MovementType.UPDATE else occurred or recorded

    rough_discharge = None if discharged else _rough_discharge(context, pv1, time)
    if move == MovementType.UPDATE:
        discharged = NEVER if pv1.raw_field(45) == HL7_NULL else discharged or rough_discharge
    elif move == MovementType.DISCHARGE:
        time = occurred or rough_discharge or recorded

    elements: dict[str, list[SystemAndCode]] = {
        "class": [(None, patient_class), (None, _CLASSES.get(patient_class.upper()))],
        "serviceType": [(None, pv1.first_text(10))],
    }
    movement = AdtMovement(
        filing.visit,
        move,
        time,
        order,
        admitted,
        discharged,
        class_values=context.terms.codes.map_encounter(elements) if patient_class else None,
        location_values=_place(context, pv1, 3),
        prior_location_values=_place(context, pv1, 6),
        unit_and_bed=_where(pv1),
        is_discharge_date_only=move == MovementType.UPDATE and rough_discharge is not None,
    )
    key = f"Encounter/{content_id('v2', patient, filing.visit, move, time, recorded, pv1.raw_field(3))}"
    context.add_resource(Resource(key, context.make_version(), patient, deferred=(movement,), filing=filing))


def _rough_discharge(context: Hl7MessageContext, pv1: Segment, recorded: int) -> int | None:
    """Return the time by which a patient had left, if PV1-45 gives only a day that had begun when it was `recorded`."""
    if not (text := context.read_optional_time(pv1, 45)):
        return None
    day = context.terms.timestamps.parse(text)
    return min(recorded, day.latest) if day.start <= recorded else None


def _where(pv1: Segment) -> tuple[str, str] | None:
    unit, room, bed, *_ = pv1.first_subcomponents(3)
    return (join_display_text(unit) or "", join_display_text(room, bed) or "") if unit or room or bed else None


def _place(context: Hl7MessageContext, pv1: Segment, number: int) -> dict[str, float] | None:
    """A location is named by its unit, alone or with its room, bed or facility."""
    unit, room, bed, facility, *_ = pv1.first_subcomponents(number)
    if not (unit or room or bed):
        return None
    values = context.terms.codes.map_location([unit, f"{unit}^{room}", f"{unit}^{room}^{bed}", f"{unit}^^^{facility}"])
    if context.terms.survey and number == 3 and not values:
        context.terms.survey.location_counts[unit[:200] or f"^{room[:200]}"] += 1
    return values


def read_visit_reassignment(
    context: Hl7MessageContext, patient: str, filing: FilingNumbers, mrg: Segment, *, required: bool
) -> None:
    """Give what is filed under the patient and numbers in MRG the `patient` and `filing` of PID and PV1."""
    old_account = mrg.first_text(3)[:_LONGEST_NUMBER]
    old_visit = "" if context.trigger in _OF_AN_ACCOUNT else mrg.first_text(5)[:_LONGEST_NUMBER]
    if not (old_visit or old_account):
        if required:
            wanted = "account number in MRG-3" if context.trigger in _OF_AN_ACCOUNT else "visit number in MRG-5"
            raise WardcastError(f"has no {wanted}, so it does not say what has changed.")
        return
    old_patient = identify_patient(context, mrg, 1, 4).patient_id if mrg.raw_field(1) else patient
    has_own_number = filing.visit != filing.account
    if not old_visit and has_own_number and context.trigger in ("A42", "A45", "A50"):
        raise WardcastError("has no visit number in MRG-5, so it does not say which of the account's visits is meant.")
    new_visit = filing.visit if has_own_number else old_visit
    new_account = filing.account or old_account
    if not required and (new_visit if old_visit else "", new_account if old_account else "") == (
        old_visit,
        old_account,
    ):
        return

    _, (_, time) = context.read_recorded_time_and_order()
    refiling = VisitRenumbering(time, old_visit, new_visit if old_visit else "", old_account, new_account)
    key = f"Encounter/{content_id('v2 refiling', old_patient, patient, refiling)}"
    link = ResourceLink(LinkType.AMENDS, old_patient, patient)
    context.add_resource(Resource(key, context.make_version(), old_patient, deferred=(refiling,), links=(link,)))
