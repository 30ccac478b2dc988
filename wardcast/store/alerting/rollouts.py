"""Stores which hospital units get a model's alerts, and the rollouts that turn them on unit by unit.

A *rollout* gives each unit a start. While it runs, each episode is *enrolled* in the first of its units in which the
patient is seen to be at risk, for the report that compares the periods. All this is kept under the model's name, so it
outlives a change of model. A unit goes by the name that the feed gives it, and `NO_UNIT` stands for none. Times are ms
since the epoch on the model's clock, and `NEVER` is plus infinity.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, delete, func, select

from wardcast.records.times import NEVER
from wardcast.store.registry import models
from wardcast.store.registry.models import StoredModel
from wardcast.store.sql.bulk import upsert_rows
from wardcast.store.sql.driver import PreparedStatement
from wardcast.store.tables import enrolments, unit_switches

NO_UNIT = ""

_enrolment = enrolments.c
_SELECT_SWITCHES = PreparedStatement(
    select(unit_switches.c.content).where(unit_switches.c.name == bindparam("model_name"))
)


class ManualSwitch(Struct, frozen=True):
    """A time at which a person turned alerts on or off during a rollout."""

    time: int
    unit: str | None  # None for the whole model
    is_on: bool


class Rollout(Struct, frozen=True):
    """A schedule that turns alerts on unit by unit. It is stored by field name."""

    number: int  # from 1
    starts: dict[str, int]  # by unit
    began: int  # when it was planned, from which episodes are enrolled
    seed: int | None = None  # from which the order was drawn; None if the operator gave the order
    is_randomised: bool = False  # drawn here, or declared by the operator to have been drawn elsewhere
    changed_units: list[str] = []  # those that were moved, added or dropped after it was planned
    manual_switches: list[ManualSwitch] = []
    ended: int = NEVER


class UnitSwitches(Struct, frozen=True):
    """Which units get alerts while the model's own switch is on. The defaults give them to all. Stored by name."""

    by_hand: dict[str, bool] = {}  # units that a person has turned on or off, whatever the rollout says
    elsewhere: bool = True  # for the units that neither `by_hand` nor a running rollout names
    rollouts: list[Rollout] = []  # oldest first; only the last can be running

    @property
    def running_rollout(self) -> Rollout | None:
        """The rollout that has not been ended, if there is one."""
        return self.rollouts[-1] if self.rollouts and self.rollouts[-1].ended == NEVER else None


class AlertCoverage(NamedTuple):
    """Where a model's alerts are on. The defaults describe a model whose alerts are off."""

    is_enabled: bool = False  # the model's own switch, without which no unit gets any
    switches: UnitSwitches = UnitSwitches()

    @property
    def is_recording(self) -> bool:
        """Whether alerts are worked out at all. In a unit that is not on, they are then recorded silently."""
        return self.is_enabled or self.switches.running_rollout is not None

    @property
    def is_by_unit(self) -> bool:
        """Whether units may differ."""
        return bool(self.switches.by_hand) or not self.switches.elsewhere

    @property
    def records_silent_alerts(self) -> bool:
        """Whether alerts are worked out for some unit that may not get them."""
        return self.switches.running_rollout is not None or (self.is_enabled and self.is_by_unit)

    @property
    def named_units(self) -> list[str]:
        """The units that have a switch or a start of their own, sorted."""
        rollout = self.switches.running_rollout
        return sorted({*self.switches.by_hand, *(rollout.starts if rollout else ())})

    def is_on(self, unit: str | None, now: int) -> bool:
        """Return whether a unit gets alerts at a time. None is the same as `NO_UNIT`."""
        unit = unit or NO_UNIT
        rollout = self.switches.running_rollout
        if not self.is_enabled:
            return False
        if unit in self.switches.by_hand:
            return self.switches.by_hand[unit]
        if rollout and unit in rollout.starts:
            return now >= rollout.starts[unit]
        return self.switches.elsewhere

    def is_on_anywhere(self, now: int) -> bool:
        """Return whether any unit gets alerts at a time. Before a rollout's first start, usually none does."""
        is_on_elsewhere = self.is_enabled and self.switches.elsewhere
        return is_on_elsewhere or any(self.is_on(unit, now) for unit in self.named_units)


class Enrolment(NamedTuple):
    """Where and when an episode was first seen at risk in one of a rollout's units."""

    patient: str
    episode_start: int  # as it was known then
    unit: str
    entered: int


def load_switches(connection: Connection, model_name: str) -> UnitSwitches:
    """Return which units get a model's alerts, with its rollouts."""
    contents = _SELECT_SWITCHES.load_column(connection, model_name=model_name)
    return msgspec.msgpack.decode(contents[0], type=UnitSwitches) if contents else UnitSwitches()


def save_switches(connection: Connection, model_name: str, switches: UnitSwitches) -> None:
    """Store a model's switches over the old ones."""
    upsert_rows(connection, unit_switches, [(model_name, msgspec.msgpack.encode(switches))])


def load_coverage(connection: Connection, stored: StoredModel, is_enabled: bool | None = None) -> AlertCoverage:
    """Return where a model's alerts are on. Give its own switch as `is_enabled`, if that has just been read.

    A candidate, or a model that has been replaced, shares its name with the one in service, and has no alerts.
    """
    if is_enabled is None:
        is_enabled = models.load_progress(connection, stored.id).alerting
    switches = load_switches(connection, stored.model.name)
    may_be_out_of_service = not is_enabled and switches.running_rollout is not None
    if may_be_out_of_service and stored.id != models.load_lineage(connection, stored.model.name)[-1]:
        return AlertCoverage()
    return AlertCoverage(is_enabled, switches)


def enrol(connection: Connection, model_name: str, rollout_number: int, entries: Sequence[Enrolment]) -> None:
    """Store enrolments. An episode that already has one keeps it."""
    rows = [
        (entry.patient, model_name, rollout_number, entry.episode_start, entry.unit, entry.entered) for entry in entries
    ]
    upsert_rows(connection, enrolments, rows, only_if=None)


def list_enrolments(connection: Connection, model_name: str, rollout_number: int) -> list[Enrolment]:
    """Return a rollout's enrolments, earliest first."""
    query = select(_enrolment.patient, _enrolment.episode_start, _enrolment.unit, _enrolment.entered)
    query = query.where(_enrolment.name == model_name, _enrolment.rollout == rollout_number)
    return list(map(Enrolment._make, connection.execute(query.order_by(_enrolment.entered, _enrolment.patient))))


def count_enrolments_by_unit(connection: Connection, model_name: str, rollout_number: int) -> dict[str, int]:
    """Return how many episodes each unit has enrolled in a rollout."""
    query = select(_enrolment.unit, func.count())
    query = query.where(_enrolment.name == model_name, _enrolment.rollout == rollout_number)
    return dict(connection.execute(query.group_by(_enrolment.unit)).all())


def remove_patient(connection: Connection, patient_ids: Collection[str]) -> None:
    """Delete every model's enrolments under any of a patient's ids."""
    connection.execute(delete(enrolments).where(_enrolment.patient.in_(patient_ids)))


def remove_enrolments_outside(connection: Connection, model_name: str, first: int, last: int) -> None:
    """Delete the enrolments that were made before the time `first`, or after `last`."""
    is_outside = ~_enrolment.entered.between(first, last)
    connection.execute(delete(enrolments).where(_enrolment.name == model_name, is_outside))
