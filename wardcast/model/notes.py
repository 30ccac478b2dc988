"""What a resource says that becomes a fact only beside other resources, which may come in any order."""

from collections.abc import Collection
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from wardcast.model.facts import Fact


class Tie(IntEnum):
    REPLACED_BY = 0  # a merge
    SAME_AS = 1  # a patient, and an identifier that is known to name one patient
    HAS = 2  # a patient, and an identifier that others may share
    NEEDS = 3  # a patient or a definition, and the key of a definition that it refers to


class Link(Struct, frozen=True, array_like=True, gc=False):
    tie: Tie
    name: str
    other: str
    time: int = 0  # of a merge


class _Note(Struct, frozen=True, array_like=True, gc=False):
    pass


class Definition(_Note, frozen=True, tag=0):
    """A Medication or a Location: the variables that it gives, and the keys of its ingredients or surroundings."""

    values: dict[str, float]
    parts: tuple[str, ...] = ()
    name: str | None = None
    form: str | None = None  # a Location's physical type, such as "bd"


class Referred(_Note, frozen=True, tag=1):
    """Every fact that a reference could give. Those stand whose variable and value its definition has."""

    definition: str
    facts: tuple[Fact, ...]


class Visit(_Note, frozen=True, tag=2):
    """An Encounter's extent, and the key of the one that it is part of."""

    parent: str | None
    start: int
    end: int


class Undated(_Note, frozen=True, tag=3):
    """A diagnosis that has a visit and no time."""

    variable: str
    visit: str


class Move(IntEnum):
    ADMIT = 0
    TRANSFER = 1
    UPDATE = 2
    DISCHARGE = 3
    CANCEL_ADMIT = 4
    CANCEL_TRANSFER = 5
    CANCEL_DISCHARGE = 6


class Movement(_Note, frozen=True, tag=4):
    """One ADT message: where a patient is from now on, and what it says of the visit as a whole."""

    visit: str
    move: Move
    time: int
    order: tuple[int, int]  # when it was recorded, and sent
    admitted: int | None = None
    discharged: int | None = None  # NEVER takes back the time that earlier updates gave
    kind: dict[str, float] | None = None  # the variables that its class and service give; None if it says nothing
    place: dict[str, float] | None = None  # and its location
    prior: dict[str, float] | None = None  # and the location before
    where: tuple[str, str] | None = None  # its unit and bed, as people know them


class Person(_Note, frozen=True, tag=5):
    name: str | None
    number: str | None  # on their record


class Spot(_Note, frozen=True):
    key: str | None
    name: str | None
    form: str | None


class Place(_Note, frozen=True, tag=6):
    """Where an open Encounter has the patient now."""

    since: int
    service: str | None
    spots: tuple[Spot, ...]


Note = Definition | Referred | Visit | Undated | Movement | Person | Place


def note_times(note: Note) -> list[int]:
    """Return when the facts that may follow from a note become known."""
    if isinstance(note, Movement):
        return [note.time] if note.move != Move.ADMIT or note.admitted is None else [note.admitted, note.time]
    return [fact.known for fact in note.facts] if isinstance(note, Referred) else []


def narrowed(note: Note, variables: Collection[str]) -> Note | None:
    def kept(values: dict[str, float] | None) -> dict[str, float] | None:
        return values and {name: value for name, value in values.items() if name in variables}

    match note:
        case Definition():
            return replace(note, values=kept(note.values))
        case Referred():
            return replace(note, facts=tuple(fact for fact in note.facts if fact.variable in variables))
        case Movement():
            return replace(note, kind=kept(note.kind), place=kept(note.place), prior=kept(note.prior))
    return None if isinstance(note, Undated) and note.variable not in variables else note
