"""Who a patient is and where they lie, for people to read. No risk depends on it."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from wardcast.features.derivation.adt_movements import resolve_movements_by_visit
from wardcast.features.derivation.derived_facts import MAX_DEFINITION_DEPTH, ResourceLookup
from wardcast.records.deferred_references import (
    AdtMovement,
    CurrentLocation,
    LocationReference,
    MovementType,
    NameAndRecordNumber,
    ResourceDefinition,
)
from wardcast.records.resources import Resource
from wardcast.records.times import ALWAYS

_LONGEST = 200
_WITHIN_A_UNIT = re.compile(r"\b(bed|room|bay|cubicle)\b", re.IGNORECASE)


class PatientBanner(NamedTuple):
    name: str | None = None
    number: str | None = None
    unit: str | None = None
    bed: str | None = None


def join_display_text(*parts: str | None) -> str | None:
    """Join a sender's texts into one short line.

    >>> join_display_text("Room\\n4", None, " B ")
    'Room 4 B'
    """
    text = " ".join(part[: 2 * _LONGEST] for part in parts if part)
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:_LONGEST] or None


def is_bed_or_room(name: str | None, form: str | None) -> bool:
    return form in ("bd", "ro") if form else bool(name and _WITHIN_A_UNIT.search(name))


def build_patient_banner(noted: Sequence[Resource], replaced: Collection[str], find: ResourceLookup) -> PatientBanner:
    """A record that was `replaced` in a merge often has a made-up name, so only its place counts."""
    latest = sorted(noted, key=lambda one: (one.version.updated or ALWAYS, one.key), reverse=True)
    people = [
        note
        for one in latest
        if one.patient not in replaced
        for note in one.deferred
        if isinstance(note, NameAndRecordNumber)
    ]
    notes = [note for one in latest for note in one.deferred]
    places = [
        (bool(note.locations), note.since, *_located(note, find)) for note in notes if isinstance(note, CurrentLocation)
    ]
    places = [place for place in places if any(place[2:])]
    for movements in resolve_movements_by_visit(note for note in notes if isinstance(note, AdtMovement)).values():
        if movements and movements[-1].movement_type != MovementType.DISCHARGE:
            places += [(True, one.time, *one.unit_and_bed) for one in movements if one.unit_and_bed][-1:]
    *_, unit, bed = max(places, default=("", ""))
    name = next((one.name for one in people if one.name), None)
    return PatientBanner(name, next((one.number for one in people if one.number), None), unit or None, bed or None)


def _located(place: CurrentLocation, find: ResourceLookup) -> tuple[str, str]:
    around = [one for spot in place.locations for one in _outwards(spot, find) if one.name]
    units = [
        one.name for form in ("wa", None, "wi") for one in around if one.physical_type == form and not _is_bed(one)
    ]
    beds = sorted(filter(_is_bed, around), key=lambda one: one.physical_type != "ro")
    return next(iter(units), place.service) or "", join_display_text(*dict.fromkeys(one.name for one in beds)) or ""


def _is_bed(spot: LocationReference) -> bool:
    return is_bed_or_room(spot.name, spot.physical_type)


def _outwards(spot: LocationReference, find: ResourceLookup) -> Iterator[LocationReference]:
    """Yield a location, then each that it is part of."""
    for _ in range(MAX_DEFINITION_DEPTH):
        notes = [note for one in find([spot.key]) for note in one.deferred] if spot.key else []
        own = next((note for note in notes if isinstance(note, ResourceDefinition)), ResourceDefinition({}))
        yield LocationReference(spot.key, own.name or spot.name, spot.physical_type or own.physical_type)
        if not own.related_keys:
            return
        spot = LocationReference(own.related_keys[0], None, None)
