"""What a resource says that becomes a fact only beside other resources, which may come in any order."""

from collections.abc import Collection
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from wardcast.records.facts import Fact
from wardcast.records.times import ALWAYS


class LinkType(IntEnum):
    REPLACED_BY = 0  # a merge
    SAME_AS = 1  # a patient, and an identifier that is known to name one patient
    HAS_IDENTIFIER = 2  # a patient, and an identifier that others may share
    NEEDS_DEFINITION = 3  # a patient or a definition, and the key of a definition that it refers to
    AMENDS = 4  # the patient whose resources an `Amendment` changes, and the patient whose they become


class ResourceLink(Struct, frozen=True, array_like=True, gc=False):
    link_type: LinkType
    source: str
    target: str
    time: int = 0  # of a merge


class OrderIdentifiers(Struct, frozen=True, array_like=True, gc=False):
    """What names an HL7 v2 order. One number can cover several tests, or be used again at another time."""

    placer_number: str = ""
    filler_number: str = ""
    service: str = ""  # the code of the test
    collected: int | None = None


class FilingNumbers(Struct, frozen=True, array_like=True, gc=False):
    """The numbers under which an HL7 v2 message filed a resource, by which an `Amendment` finds it."""

    visit: str = ""  # the account's number, if the visit has none
    account: str = ""
    order: OrderIdentifiers | None = None
    renumbered_at: int = ALWAYS  # the time of the last `VisitRenumbering` that changed it


class _Note(Struct, frozen=True, array_like=True, gc=False):
    pass


class ResourceDefinition(_Note, frozen=True, tag=0):
    """A Medication or a Location: the variables that it gives, and the keys of its ingredients or surroundings."""

    values: dict[str, float]
    related_keys: tuple[str, ...] = ()
    name: str | None = None
    physical_type: str | None = None  # a Location's physical type, such as "bd"


class ConditionalFacts(_Note, frozen=True, tag=1):
    """Every fact that a reference could give. Those stand whose variable and value its definition has."""

    definition_key: str
    facts: tuple[Fact, ...]


class EncounterPeriod(_Note, frozen=True, tag=2):
    """An Encounter's extent, and the key of the one that it is part of."""

    parent: str | None
    start: int
    end: int


class UndatedDiagnosis(_Note, frozen=True, tag=3):
    """A diagnosis that has a visit and no time."""

    variable: str
    visit: str


class MovementType(IntEnum):
    ADMIT = 0
    TRANSFER = 1
    UPDATE = 2
    DISCHARGE = 3
    CANCEL_ADMIT = 4
    CANCEL_TRANSFER = 5
    CANCEL_DISCHARGE = 6


class AdtMovement(_Note, frozen=True, tag=4):
    """One ADT message: where a patient is from now on, and what it says of the visit as a whole."""

    visit: str
    movement_type: MovementType
    time: int
    message_times: tuple[int, int]  # when it was recorded, and sent
    admitted: int | None = None
    discharged: int | None = None  # NEVER takes back the time that earlier updates gave
    class_values: dict[str, float] | None = (
        None  # the variables that its class and service give; None if it says nothing
    )
    location_values: dict[str, float] | None = None  # and its location
    prior_location_values: dict[str, float] | None = None  # and the location before
    unit_and_bed: tuple[str, str] | None = None  # its unit and bed, as people know them
    former_visit: str | None = None  # the number that it was sent under, if the visit has been merged or renumbered
    is_discharge_date_only: bool = False  # only the day of discharge was sent, so an exact time stands over it


class NameAndRecordNumber(_Note, frozen=True, tag=5):
    name: str | None
    number: str | None  # on their record


class LocationReference(_Note, frozen=True):
    key: str | None
    name: str | None
    physical_type: str | None


class CurrentLocation(_Note, frozen=True, tag=6):
    """Where an open Encounter has the patient now."""

    since: int
    service: str | None
    locations: tuple[LocationReference, ...]


class OrderCancellation(_Note, frozen=True, tag=7):
    """Takes back all that was sent under an order up to `time`."""

    time: int
    order: OrderIdentifiers


class VisitRenumbering(_Note, frozen=True, tag=8):
    """Gives a visit, or with no `old_visit` a whole account, new numbers. Its link may name a new patient too."""

    time: int
    old_visit: str
    new_visit: str
    old_account: str
    new_account: str


class DiagnosisCertainty(IntEnum):
    WORKING = 0  # counts only once a final diagnosis confirms it
    STATED = 1  # an admitting diagnosis, one of no type, or a procedure
    FINAL = 2  # its time is when it was coded, and no onset


class CodedEntry(Struct, frozen=True, array_like=True, gc=False):
    """One diagnosis or procedure in a `CodedList`."""

    code: str
    identifier: str = ""  # the sender's own, if it has one
    variable: str | None = None  # None deletes the entry with this identifier or code
    certainty: DiagnosisCertainty = DiagnosisCertainty.STATED
    time: int | None = None
    is_time_exact: bool = False  # if not, `time` is the earliest that the date can mean
    attested: int | None = None
    present_on_admission: bool = False


class CodedList(_Note, frozen=True, tag=9):
    """The diagnoses or the procedures in one message. A snapshot replaces the earlier ones; any other edits them."""

    visit: str
    segment: str  # "DG1" or "PR1"
    source: str  # the type of message, such as "ADT" or "BAR"
    time: int
    message_times: tuple[int, int]  # when it was recorded, and sent
    control_id: str
    is_snapshot: bool
    has_final: bool  # even one that the model does not bind
    entries: tuple[CodedEntry, ...]


class LocationSnapshot(_Note, frozen=True, tag=10):
    """Where one version of an Encounter had the patient, with no period. It outlives that version."""

    encounter: str  # its key
    time: int
    values: dict[str, float]  # the variables that the locations give by their names
    locations: tuple[str, ...]  # and the keys of their definitions
    admitted: int
    discharged: int | None = None


Amendment = OrderCancellation | VisitRenumbering
"""A note that changes other resources. `wardcast.model.amendments` applies it."""

DeferredReference = (
    ResourceDefinition
    | ConditionalFacts
    | EncounterPeriod
    | UndatedDiagnosis
    | AdtMovement
    | NameAndRecordNumber
    | CurrentLocation
    | OrderCancellation
    | VisitRenumbering
    | CodedList
    | LocationSnapshot
)


def deferred_known_times(note: DeferredReference) -> list[int]:
    """Return when the facts that may follow from a note become known."""
    if isinstance(note, AdtMovement):
        return (
            [note.time]
            if note.movement_type != MovementType.ADMIT or note.admitted is None
            else [note.admitted, note.time]
        )
    if isinstance(note, CodedList):
        stated = [entry for entry in note.entries if entry.certainty == DiagnosisCertainty.STATED]
        return [note.time, *(max(entry.time, entry.attested or ALWAYS) for entry in stated if entry.time is not None)]
    if isinstance(note, LocationSnapshot):
        return [note.admitted] if note.discharged is None else [note.admitted, note.discharged]
    if isinstance(note, Amendment):
        return [note.time]
    return [fact.known for fact in note.facts] if isinstance(note, ConditionalFacts) else []


def restrict_to_variables(note: DeferredReference, variables: Collection[str]) -> DeferredReference | None:
    def kept(values: dict[str, float] | None) -> dict[str, float] | None:
        return values and {name: value for name, value in values.items() if name in variables}

    match note:
        case ResourceDefinition() | LocationSnapshot():
            return replace(note, values=kept(note.values))
        case ConditionalFacts():
            return replace(note, facts=tuple(fact for fact in note.facts if fact.variable in variables))
        case AdtMovement():
            return replace(
                note,
                class_values=kept(note.class_values),
                location_values=kept(note.location_values),
                prior_location_values=kept(note.prior_location_values),
            )
        case CodedList():
            entries = (
                entry if entry.variable in variables else replace(entry, variable=None) for entry in note.entries
            )
            return replace(note, entries=tuple(entries))
    return None if isinstance(note, UndatedDiagnosis) and note.variable not in variables else note
