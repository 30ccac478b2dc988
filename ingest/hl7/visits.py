"""Reads PV1, DG1 and PR1."""

from ingest.codes import Code
from ingest.fhir.content import Content
from ingest.fhir.elements import Condition, Procedure
from ingest.fhir.observations import Observations
from ingest.fhir.occurrences import read_condition, read_treatment
from ingest.fhir.references import NO_REFERENCES
from ingest.hl7.context import Context, concept
from ingest.hl7.message import NULL, Segment
from ingest.items import digest
from wardcast.model.cards import shown
from wardcast.model.notes import Move, Movement
from wardcast.model.resource import Resource, ResourceVersion, Stage
from wardcast.model.times import NEVER

MOVES = {
    **dict.fromkeys(["A01", "A04"], Move.ADMIT),
    **dict.fromkeys(["A02", "A06", "A07", "A17"], Move.TRANSFER),
    "A03": Move.DISCHARGE,
    "A08": Move.UPDATE,
    **dict.fromkeys(["A11", "A23"], Move.CANCEL_ADMIT),
    "A12": Move.CANCEL_TRANSFER,
    "A13": Move.CANCEL_DISCHARGE,
}
_CLASSES = {"I": "IMP", "E": "EMER", "O": "AMB"}


def visit_of(pid: Segment, pv1: Segment | None) -> str:
    return ((pv1 and pv1.first(19)) or pid.first(18))[:200]


def read_movement(context: Context, patient: str, visit: str, move: Move, evn: Segment | None, pv1: Segment) -> None:
    terms, kind = context.terms, pv1.first(2)
    if kind.upper() == "P" and move == Move.UPDATE:  # not admitted yet
        return

    def exact(segment: Segment | None, number: int) -> int | None:
        text = context.time(segment, number)
        return terms.stamps.read(text).middle if text and terms.stamps.is_fine(text) else None

    admitted, discharged = exact(pv1, 44), exact(pv1, 45)
    recorded = exact(evn, 2) or terms.stamps.instant(context.time(context.header, 7), "time in EVN-2 or MSH-7")
    time = (discharged if move == Move.DISCHARGE else None) or exact(evn, 6) or recorded
    if move == Move.UPDATE:  # it says how things stand as it is recorded
        time, discharged = recorded, NEVER if pv1.raw(45) == NULL else discharged
    elements: dict[str, list[Code]] = {
        "class": [(None, kind), (None, _CLASSES.get(kind.upper()))],
        "serviceType": [(None, pv1.first(10))],
    }
    given = terms.codes.visit(elements) if kind else None
    movement = Movement(
        visit, move, time, (recorded, context.sent or recorded), admitted, discharged, given,
        _place(context, pv1, 3), _place(context, pv1, 6), _where(pv1),
    )  # fmt: skip
    version = ResourceVersion(context.sent, None, None, Stage.FINAL)
    context.add(
        Resource(
            f"Encounter/{digest('v2', patient, visit, move, time, recorded, pv1.raw(3))}",
            version,
            patient,
            notes=(movement,),
        )
    )


def _where(pv1: Segment) -> tuple[str, str] | None:
    unit, room, bed, *_ = (one.partition(pv1.marks.part)[0] for one in pv1.components(3))
    return (shown(unit) or "", shown(room, bed) or "") if unit or room or bed else None


def _place(context: Context, pv1: Segment, number: int) -> dict[str, float] | None:
    """A location is named by its unit, alone or with its room, bed or facility."""
    unit, room, bed, facility, *_ = (one.partition(pv1.marks.part)[0] for one in pv1.components(number))
    if not (unit or room or bed):
        return None
    values = context.terms.codes.place([unit, f"{unit}^{room}", f"{unit}^{room}^{bed}", f"{unit}^^^{facility}"])
    if context.terms.survey and number == 3 and not values:
        context.terms.survey.locations[unit[:200] or f"^{room[:200]}"] += 1
    return values


def read_diagnosis(context: Context, observations: Observations, patient: str, visit: str, dg1: Segment) -> None:
    """A final diagnosis is dated when it was coded, so only another kind gives an onset."""
    code = concept(dg1, 3, dg1.first(2))
    onset = None if dg1.first(6).upper() == "F" else context.time(dg1, 5)
    condition = Condition(code=code, onset_date_time=onset, recorded_date=context.time(dg1, 19) if onset else None)
    content = read_condition(context.terms, observations, condition, visit)
    _add(
        context, "Condition", patient, (visit, dg1.first(3), not onset), content, withdrawn=dg1.first(21).upper() == "D"
    )


def read_procedure(context: Context, patient: str, pr1: Segment) -> None:
    procedure = Procedure(code=concept(pr1, 3, pr1.first(2)), performed_date_time=context.time(pr1, 5))
    content = read_treatment(context.terms, procedure, NO_REFERENCES)
    _add(context, "Procedure", patient, (pr1.first(3), pr1.first(5)), content, withdrawn=pr1.first(20).upper() == "D")


def _add(
    context: Context, kind: str, patient: str, own: tuple[object, ...], content: Content, *, withdrawn: bool
) -> None:
    if not content.ignored:
        key = f"{kind}/{digest('v2', patient, own)}"
        version = ResourceVersion(context.sent, None, None, Stage.WITHDRAWN if withdrawn else Stage.FINAL)
        context.add(
            Resource(key, version) if withdrawn else Resource(key, version, patient, content.facts, content.notes)
        )
