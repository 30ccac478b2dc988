"""Admissions, transfers, discharges and their cancellations, to the facts that Encounters would give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec.structs import replace

from wardcast.records.deferred_references import AdtMovement, MovementType
from wardcast.records.facts import DATED, UNDATED, Fact, end_fact_name, trip_fact_name
from wardcast.records.times import HOUR, NEVER
from wardcast.spec.schema import ModelSpec

_JUST_ADMITTED = HOUR
"""A patient who is first seen in a unit this soon after admission was admitted to it."""
_CANCELS = {MovementType.CANCEL_TRANSFER: MovementType.TRANSFER, MovementType.CANCEL_DISCHARGE: MovementType.DISCHARGE}


def resolve_movements_by_visit(movements: Iterable[AdtMovement]) -> dict[str, list[AdtMovement]]:
    """Return each visit's movements that stand, in order of time. One with no visit number joins the latest."""
    visits, latest = defaultdict[str, list[AdtMovement]](list), ""
    for one in sorted(
        movements,
        key=lambda one: (one.message_times, one.movement_type, one.time, one.visit, repr(one.location_values)),
    ):
        latest = one.visit or latest
        visits[latest].append(one)
    standing = {
        visit: list(_current(_corrected(_without_merged_endings(_uncancelled(own)))))[::-1]
        for visit, own in visits.items()
    }
    return {visit: sorted(own, key=lambda one: one.time) for visit, own in standing.items()}


def _uncancelled(sent: list[AdtMovement]) -> list[AdtMovement]:
    standing, cancelled, is_void = list[AdtMovement](), set[tuple[MovementType, int]](), False
    for one in sent:
        if one.movement_type == MovementType.CANCEL_ADMIT:
            standing, is_void = standing[: _last_admission(standing)], True
        elif kind := _CANCELS.get(one.movement_type):
            if (kind, one.time) not in cancelled:
                standing = _without(standing, kind, one)
            cancelled.add((kind, one.time))
        elif one.movement_type == MovementType.ADMIT or not is_void:
            if one.discharged == NEVER:
                standing, one = _undischarged(standing), replace(one, discharged=None)
            standing.append(one)
            cancelled.discard((one.movement_type, one.time))
            is_void = False
    return standing


def _last_admission(standing: list[AdtMovement]) -> int:
    """Return where the latest stay begins, for a sender may use one visit number again."""
    moves = [
        (i, one.movement_type)
        for i, one in enumerate(standing)
        if one.movement_type in (MovementType.ADMIT, MovementType.DISCHARGE)
    ]
    return max(
        (i for (_, was), (i, now) in pairwise(moves) if (was, now) == (MovementType.DISCHARGE, MovementType.ADMIT)),
        default=0,
    )


def _without(standing: list[AdtMovement], kind: MovementType, cancellation: AdtMovement) -> list[AdtMovement]:
    """Take out a transfer or a discharge, and the updates that have repeated it since."""
    if times := [one.time for one in standing if one.movement_type == kind]:
        gone = kind, cancellation.time if cancellation.time in times else times[-1]
        first = next(i for i, one in enumerate(standing) if (one.movement_type, one.time) == gone)
        return standing[:first] + [
            m for m in standing[first:] if m.movement_type != MovementType.UPDATE and (m.movement_type, m.time) != gone
        ]
    if kind == MovementType.DISCHARGE:
        return _undischarged(standing)
    while (
        standing
        and standing[-1].movement_type == MovementType.UPDATE
        and cancellation.location_values not in (None, standing[-1].location_values)
    ):
        standing.pop()  # the move came as an update
    return standing


def _undischarged(standing: list[AdtMovement]) -> list[AdtMovement]:
    return [replace(one, discharged=None) if one.discharged else one for one in standing]


def _without_merged_endings(sent: list[AdtMovement]) -> list[AdtMovement]:
    """Keep a merged visit of another class from ending this one, as an emergency visit that overlaps it would."""
    admissions = (
        movement for movement in sent if movement.movement_type == MovementType.ADMIT and movement.former_visit is None
    )
    if (admission := next(admissions, None)) is None:
        return sent

    def is_other_visits(movement: AdtMovement) -> bool:
        return movement.former_visit is not None and movement.class_values not in (None, admission.class_values)

    return [movement for movement in sent if not (is_other_visits(movement) and movement.time >= admission.time)]


def _corrected(sent: list[AdtMovement]) -> list[AdtMovement]:
    """Date each admission and discharge by the last message that gives its time."""
    result: list[AdtMovement] = []
    admission: int | None = None
    discharge: int | None = None
    first_move = NEVER
    for one in sent:
        if one.movement_type == MovementType.ADMIT and (admission is None or discharge is not None):
            admission, discharge, first_move = len(result), None, NEVER
            result.append(replace(one, time=one.time if one.admitted is None else one.admitted))
            continue
        if one.movement_type != MovementType.UPDATE:
            first_move = min(first_move, one.time)
        elif admission is not None and one.admitted is not None and one.admitted <= min(first_move, one.time):
            result[admission] = replace(result[admission], time=one.admitted)
        if one.movement_type == MovementType.UPDATE and one.discharged is not None and one.discharged <= one.time:
            one = replace(one, movement_type=MovementType.DISCHARGE, time=one.discharged)
        if (
            one.movement_type == MovementType.DISCHARGE
            and admission is not None
            and 0 < result[admission].time - one.time < HOUR
        ):
            one = replace(one, time=result[admission].time)  # the clocks went back between the two
        if one.movement_type == MovementType.DISCHARGE and discharge is not None:
            result[discharge] = result[discharge] if one.is_discharge_date_only else one
            continue
        discharge = len(result) if one.movement_type == MovementType.DISCHARGE else discharge
        result.append(one)
    return result


def _current(sent: list[AdtMovement]) -> Iterator[AdtMovement]:
    """Leave out each update that a later message shows to have been out of date, as when a transfer is entered late."""
    moved = NEVER
    for one in reversed(sent):
        if one.movement_type != MovementType.UPDATE or one.time < moved:
            yield one
        if one.movement_type != MovementType.UPDATE:
            moved = min(moved, one.time)


def derive_visit_facts(spec: ModelSpec, movements: list[AdtMovement]) -> Iterator[Fact]:
    """Walk through one visit. A stay lasts while the class or the location gives its variable."""
    kind, place = dict[str, float](), dict[str, float]()
    since, shown, watched, over = dict[str, int](), dict[str, float](), False, False
    for one in movements:
        if over and one.movement_type != MovementType.ADMIT:
            continue
        over, entered = one.movement_type == MovementType.DISCHARGE, one.movement_type == MovementType.ADMIT or watched
        if over:
            kind, place = {}, {}
        else:
            kind, place = (
                kind if one.class_values is None else one.class_values,
                place if one.location_values is None else one.location_values,
            )
        current = kind | place
        for name in one.prior_location_values or ():
            if (
                one.movement_type == MovementType.TRANSFER
                and trip_fact_name(name) in current
                and not since.keys() & {name, trip_fact_name(name)}
            ):
                # Only the prior location shows the stay that this trip belongs to, so its start is unknown.
                since[name] = one.time
                yield Fact(name, UNDATED, one.time, one.time)
        for name in [name for name in since if name not in current]:
            yield Fact(end_fact_name(name), float(since.pop(name)), one.time, one.time)
        begun = [name for name in current if name not in since and spec.starts_period(name)]
        for name in begun:
            start, dated = (one.time, True) if entered else _start(one, name, name in place)
            since[name] = start
            yield Fact(name, DATED if dated else UNDATED, start, start)
        for name, value in current.items():
            if not spec.starts_period(name) and (begun or shown.get(name) != value):
                time = max((since[stay] for stay in begun), default=one.time)
                yield Fact(name, value, time, time)
        shown, watched = (
            current,
            not over and (watched or one.location_values is not None or one.movement_type == MovementType.ADMIT),
        )


def _start(one: AdtMovement, name: str, by_place: bool) -> tuple[int, bool]:
    """Return the start of a stay whose admission was never seen, and whether that really is its start."""
    if by_place and one.movement_type == MovementType.TRANSFER:
        return one.time, name not in (one.prior_location_values or ())
    if one.admitted is not None and one.admitted <= one.time <= (
        one.admitted + _JUST_ADMITTED if by_place else one.time
    ):
        return one.admitted, True
    return one.time, False
