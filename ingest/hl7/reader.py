"""One HL7 v2 message to what is read and refused in it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ingest.fhir.observations import Observations
from ingest.hl7.context import Context
from ingest.hl7.message import Segment, parse
from ingest.hl7.people import read_merge, read_person
from ingest.hl7.results import read_results
from ingest.hl7.visits import MOVES, read_diagnosis, read_movement, read_procedure, visit_of
from ingest.items import Ignored, Item, parts
from ingest.terms import Terms
from wardcast.errors import WardcastError
from wardcast.model.events import Refusal

_MERGES = ("A18", "A30", "A34", "A36", "A39", "A40", "A47")
_REGISTRATIONS = ("A05", "A28", "A31")
_RESULTS = ("R01", "R30", "R31", "R32", "")


class Hl7Reader:
    def __init__(self, terms: Terms) -> None:
        self._terms, self._observations = terms, Observations(terms)

    def read(self, event: bytes, where: str, now: int) -> Item:
        try:
            header, *segments = parse(event, self._terms.site.encoding)
            evn = _first(segments, "EVN")
            kind, trigger, *_ = (part.upper() for part in header.components(9))
            trigger = trigger or (evn.first(1).upper() if evn and kind == "ADT" else "")
            if not kind:
                raise WardcastError("has no type in MSH-9.")
            if trigger not in {"ADT": (*MOVES, *_MERGES, *_REGISTRATIONS), "ORU": _RESULTS}.get(kind, ()):
                return Ignored("a kind of HL7 v2 message that is not read")
            if not _first(segments, "PID"):
                raise WardcastError("has no PID segment, so it names no patient.")
            context = Context(self._terms, header, now)
        except WardcastError as error:
            return Refusal(where, f"This HL7 v2 message {error}")
        for group in _groups(segments, "PID"):
            if group[0].name == "PID":
                with context.part("PID"):
                    self._patient(context, trigger if kind == "ADT" else None, evn, group)
        return parts(
            where,
            context.resources,
            context.refused,
            None if context.is_read else "results with no value that the model binds",
        )

    def _patient(self, context: Context, trigger: str | None, evn: Segment | None, group: Sequence[Segment]) -> None:
        pid, pv1 = group[0], _first(group, "PV1")
        patient, visit = read_person(context, pid, is_registry=trigger is not None), visit_of(pid, pv1)
        if trigger in _MERGES:
            with context.part("The merge"):
                if not (mrg := _first(group, "MRG")):
                    raise WardcastError("has no MRG segment.")
                read_merge(context, mrg, patient)
        if trigger in MOVES:
            with context.part("The visit"):
                read_movement(context, patient, visit, MOVES[trigger], evn, pv1 or Segment(["PV1"], pid.marks))
            for segment in group:
                with context.part(segment.name):
                    if segment.name == "DG1":
                        read_diagnosis(context, self._observations, patient, visit, segment)
                    elif segment.name == "PR1" and self._terms.codes.reads("Procedure"):
                        read_procedure(context, patient, segment)
        for order in _groups(group, "OBR"):
            read_results(context, self._observations, patient, order)


def _first(segments: Sequence[Segment], name: str) -> Segment | None:
    return next((one for one in segments if one.name == name), None)


def _groups(segments: Sequence[Segment], leader: str) -> Iterator[Sequence[Segment]]:
    starts = sorted({0, len(segments), *(i for i, one in enumerate(segments) if one.name == leader)})
    return (segments[start:stop] for start, stop in pairwise(starts))
