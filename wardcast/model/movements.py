"""Admissions, transfers, discharges and their cancellations, to the facts that Encounters would give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from wardcast.model.facts import DATED, UNDATED, Fact, end_of
from wardcast.model.notes import Move, Movement
from wardcast.model.spec import ModelSpec
from wardcast.model.times import HOUR

_JUST_ADMITTED = HOUR
"""A patient who is first seen in a unit this soon after admission was admitted to it."""
_CANCELS = {Move.CANCEL_TRANSFER: Move.TRANSFER, Move.CANCEL_DISCHARGE: Move.DISCHARGE}


def by_visit(movements: Iterable[Movement]) -> dict[str, list[Movement]]:
    """Return each visit's movements that stand, in order of time. One with no visit number joins the latest."""
    visits, latest = defaultdict[str, list[Movement]](list), ""
    for one in sorted(movements, key=lambda one: (one.order, one.move, one.time, one.visit, repr(one.place))):
        latest = one.visit or latest
        visits[latest].append(one)
    return {visit: sorted(_corrected(_uncancelled(own)), key=lambda one: one.time) for visit, own in visits.items()}


def _uncancelled(sent: list[Movement]) -> list[Movement]:
    standing, cancelled = list[Movement](), False
    for one in sent:
        if one.move == Move.CANCEL_ADMIT:
            ended = [i + 1 for i, m in enumerate(standing[:-1]) if m.move == Move.DISCHARGE and not m.visit]
            standing, cancelled = standing[: max(ended, default=0)], True
        elif kind := _CANCELS.get(one.move):
            if targets := [m for m in standing if m.move == kind]:
                time = one.time if any(m.time == one.time for m in targets) else targets[-1].time
                first = next(i for i, m in enumerate(standing) if m.move == kind and m.time == time)
                # The updates that were sent since repeat what is cancelled.
                later = [m for m in standing[first:] if m.move != Move.UPDATE and (m.move, m.time) != (kind, time)]
                standing = standing[:first] + later
            elif kind == Move.DISCHARGE:
                standing = [replace(m, discharged=None) for m in standing]
        elif one.move == Move.ADMIT or not cancelled:
            standing.append(one)
            cancelled = False
    return standing


def _corrected(sent: list[Movement]) -> list[Movement]:
    """Date each admission and discharge by the last message that gives its time."""
    result: list[Movement] = []
    admission = discharge = None
    for one in sent:
        if one.move == Move.ADMIT and (admission is None or discharge is not None):
            admission, discharge = len(result), None
            one = replace(one, time=one.time if one.admitted is None else one.admitted)
        elif one.move == Move.DISCHARGE:
            if discharge is not None:
                result[discharge] = one
                continue
            discharge = len(result)
        elif one.move == Move.UPDATE:
            following = [m.time for m in result[(admission or 0) + 1 :] if m.move != Move.UPDATE]
            if admission is not None and one.admitted is not None and one.admitted <= min(following, default=one.time):
                result[admission] = replace(result[admission], time=one.admitted)
            if discharge is not None and one.discharged is not None:
                result[discharge] = replace(result[discharge], time=one.discharged)
            elif one.discharged is not None and one.discharged <= one.time:
                discharge = len(result)
                one = replace(one, move=Move.DISCHARGE, time=one.discharged)
        result.append(one)
    return result


def visit_facts(spec: ModelSpec, movements: list[Movement]) -> Iterator[Fact]:
    """Walk through one visit. A stay lasts while the class or the location gives its variable."""
    kind, place = dict[str, float](), dict[str, float]()
    since, shown, watched, over = dict[str, int](), dict[str, float](), False, False
    for one in movements:
        if over and one.move != Move.ADMIT:
            continue
        over, entered = one.move == Move.DISCHARGE, one.move == Move.ADMIT or watched
        if over:
            kind, place = {}, {}
        else:
            kind, place = kind if one.kind is None else one.kind, place if one.place is None else one.place
        current = kind | place
        for name in [name for name in since if name not in current]:
            yield Fact(end_of(name), float(since.pop(name)), one.time, one.time)
        begun = [name for name in current if name not in since and spec.variables[name].is_stay]
        for name in begun:
            start, dated = (one.time, True) if entered else _start(one, name, name in place)
            since[name] = start
            yield Fact(name, DATED if dated else UNDATED, start, start)
        for name, value in current.items():
            if not spec.variables[name].is_stay and (begun or shown.get(name) != value):
                time = max((since[stay] for stay in begun), default=one.time)
                yield Fact(name, value, time, time)
        shown, watched = current, not over and (watched or one.place is not None or one.move == Move.ADMIT)


def _start(one: Movement, name: str, by_place: bool) -> tuple[int, bool]:
    """Return the start of a stay whose admission was never seen, and whether that really is its start."""
    if by_place and one.move == Move.TRANSFER:
        return one.time, name not in (one.prior or ())
    if one.admitted is not None and one.admitted <= one.time <= (
        one.admitted + _JUST_ADMITTED if by_place else one.time
    ):
        return one.admitted, True
    return one.time, False
