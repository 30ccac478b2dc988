"""Who a patient is and where they lie, for people to read. No risk depends on it."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from wardcast.model.derivation import DEEPEST, Find
from wardcast.model.movements import by_visit
from wardcast.model.notes import Definition, Move, Movement, Person, Place, Spot
from wardcast.model.resource import Resource
from wardcast.model.times import ALWAYS

_LONGEST = 200
_WITHIN_A_UNIT = re.compile(r"\b(bed|room|bay|cubicle)\b", re.IGNORECASE)


class Card(NamedTuple):
    name: str | None = None
    number: str | None = None
    unit: str | None = None
    bed: str | None = None


def shown(*parts: str | None) -> str | None:
    """Join a sender's texts into one short line.

    >>> shown("Room\\n4", None, " B ")
    'Room 4 B'
    """
    text = " ".join(part[: 2 * _LONGEST] for part in parts if part)
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:_LONGEST] or None


def is_within_a_unit(name: str | None, form: str | None) -> bool:
    return form in ("bd", "ro") if form else bool(name and _WITHIN_A_UNIT.search(name))


def card_of(noted: Sequence[Resource], replaced: Collection[str], find: Find) -> Card:
    """A record that was `replaced` in a merge often has a made-up name, so only its place counts."""
    latest = sorted(noted, key=lambda one: (one.version.updated or ALWAYS, one.key), reverse=True)
    people = [note for one in latest if one.patient not in replaced for note in one.notes if isinstance(note, Person)]
    notes = [note for one in latest for note in one.notes]
    places = [(bool(note.spots), note.since, *_located(note, find)) for note in notes if isinstance(note, Place)]
    places = [place for place in places if any(place[2:])]
    for movements in by_visit(note for note in notes if isinstance(note, Movement)).values():
        if movements and movements[-1].move != Move.DISCHARGE:
            places += [(True, one.time, *one.where) for one in movements if one.where][-1:]
    *_, unit, bed = max(places, default=("", ""))
    name = next((one.name for one in people if one.name), None)
    return Card(name, next((one.number for one in people if one.number), None), unit or None, bed or None)


def _located(place: Place, find: Find) -> tuple[str, str]:
    around = [one for spot in place.spots for one in _outwards(spot, find) if one.name]
    units = [one.name for form in ("wa", None, "wi") for one in around if one.form == form and not _is_bed(one)]
    beds = sorted(filter(_is_bed, around), key=lambda one: one.form != "ro")
    return next(iter(units), place.service) or "", shown(*dict.fromkeys(one.name for one in beds)) or ""


def _is_bed(spot: Spot) -> bool:
    return is_within_a_unit(spot.name, spot.form)


def _outwards(spot: Spot, find: Find) -> Iterator[Spot]:
    """Yield a location, then each that it is part of."""
    for _ in range(DEEPEST):
        notes = [note for one in find([spot.key]) for note in one.notes] if spot.key else []
        own = next((note for note in notes if isinstance(note, Definition)), Definition({}))
        yield Spot(spot.key, own.name or spot.name, spot.form or own.form)
        if not own.parts:
            return
        spot = Spot(own.parts[0], None, None)
