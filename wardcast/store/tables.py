"""The store's tables. Times are milliseconds since 1970; `content` columns are MessagePack.

A change here needs a migration in `migrations/versions`, and a test compares the two.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    text,
)

metadata = MetaData()
_SERIAL = BigInteger().with_variant(Integer, "sqlite")
_ID = Text().with_variant(Text(collation="C"), "postgresql")


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


models = Table(
    "models",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("name", Text),
    _required("text", Text),
    _required("cuts", JSON),
    _required("origin", JSON),
    _required("fit_digest", Text),
    _required("teaches_from", BigInteger),
    _required("clock", BigInteger),
    _required("token", Text),  # random, so that no other store's model is taken for this one
    _required("wall", Boolean),  # which clock its services last ran on
    _required("applied", BigInteger),  # every event that Kafka received before this time is in the risks
    _required("watched", BigInteger),  # the feeds have been judged up to this time
    Column("outage", Text),  # which feeds are broken, while any is
    _required("paused", Boolean),
    _required("baseline", Integer),  # the version that is monitored as the frozen copy
    _required("role", Text),  # in service, a candidate beside that one, or a dropped candidate
    _required("alerting", Boolean),
    _required("erasures", Integer),  # how often the list of erased patients has changed
    _required("kept_from", BigInteger),  # retention has taken the episodes that ended before this time
)
versions = Table(
    "versions",
    metadata,
    _key("model", Integer),
    _key("number", Integer),
    Column("time", BigInteger),
    _required("created", BigInteger),
    _required("revisions", JSON),  # the first and last of each run of revisions in its counts
    _required("revision", Integer),  # the latest that there was
    _required("line", Integer),  # the first, promoted or restored version from which it came by revisions alone
    _required("parameters", LargeBinary),
)
revisions = Table(
    "revisions",
    metadata,
    _key("model", Integer),
    _key("number", Integer),
    _required("version", Integer),
    _required("lessons", BigInteger),
    _required("time", BigInteger),
    _required("first", BigInteger),  # of its lessons' ids
    _required("last", BigInteger),
    Column("excluded", Integer),  # the first version that leaves it out
    Column("onset_weights", JSON),  # for each outcome, how many onsets each dated one stood for; null means 1
)
resources = Table(  # says which parcel holds each. Its primary key stops two workers from adding the same one
    "resources",
    metadata,
    _key("model", Integer),
    _key("key", LargeBinary),  # a digest, since a tombstone belongs to nobody and its id may hold a patient's
    _required("parcel", BigInteger),
    sqlite_with_rowid=False,
)
parcels = Table(
    "parcels",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    Column("patient", _ID),  # as the events named them
    Column("buried", BigInteger),  # the clock when it was written, if its resources say nothing at all
    _required("noted", Boolean),
    _required("content", LargeBinary),
    Index("parcels_by_patient", "model", "patient", "noted"),
    Index(
        "parcels_by_burial",
        "model",
        "buried",
        sqlite_where=text("buried IS NOT NULL"),
        postgresql_where=text("buried IS NOT NULL"),
    ),
)
links = Table(
    "links",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    _required("key", _ID),  # of the resource that says so
    _required("tie", SmallInteger),
    _required("name", _ID),
    _required("other", _ID),
    _required("time", BigInteger),
    Index("links_by_key", "model", "key"),
    Index("links_by_name", "model", "name", "tie"),
    Index("links_by_other", "model", "other"),
)
aliases = Table(
    "aliases",
    metadata,
    _key("model", Integer),
    _key("name", _ID),
    _required("patient", _ID),
    _required("replaced", Boolean),
    Index("aliases_by_patient", "model", "patient"),
)
patients = Table(
    "patients",
    metadata,
    _key("model", Integer),
    _key("patient", _ID),
    _required("checksum", Integer),  # of the patient's id. It decides their partition
    _required("commit", BigInteger),  # how many times the row has been written
    _required("clock", BigInteger),  # its reading then
    _required("in_care", Boolean),
    _required("wake", BigInteger),
    _required("content", LargeBinary),
    _required("filled", BigInteger),  # the clock when a slice of theirs was last back-filled
    _required("review", BigInteger),  # retention has work here once it passes this time
    Column("unit", Text),
    _required("card", LargeBinary),
    Column("diagnosed", BigInteger),  # the clock when their latest outcome was first seen; null if they have none
    Index("patients_by_diagnosis", "model", "diagnosed"),
    Index("patients_by_wake", "model", "wake"),
    Index("patients_by_review", "model", "review"),
    Index("patients_in_care", "model", "in_care"),
)
slices = Table(
    "slices",
    metadata,
    _key("model", Integer),
    _key("patient", _ID),
    _key("time", BigInteger),
    _required("content", LargeBinary),
    Index("slices_by_time", "model", "time"),
)
lessons = Table(
    "lessons",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    _required("patient", _ID),
    _required("time", BigInteger),
    _required("interval", SmallInteger),
    _required("findings", LargeBinary),
    _required("label", SmallInteger),
    _required("weight", Double),
    _required("hazard", Double),
    _required("served", Boolean),
    _required("late", Boolean),
    _required("state", SmallInteger),
    Column("revision", Integer),
    Column("node_values", LargeBinary),  # each node's value as float64, if a predictor reads them
    Index("lessons_by_slice", "model", "patient", "time"),
    Index("lessons_by_state", "model", "state"),
    Index(
        "lessons_with_onset",
        "model",
        "interval",
        "id",
        sqlite_where=text("label = 1"),
        postgresql_where=text("label = 1"),
    ),
)
holds = Table(
    "holds",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("model", Integer),
    _required("outcome", Text),
    _required("reason", Text),
    _required("raised", BigInteger),
    Column("decision", Text),
    Column("decided", BigInteger),
    Column("decided_by", Text),
    Column("last_lesson", BigInteger),
    Column("clock", BigInteger),
)
dead_letters = Table(
    "dead_letters",
    metadata,
    _key("model", Integer),
    _key("digest", _ID),
    _required("received", BigInteger),
    _required("resend", Boolean),
    _required("content", LargeBinary),
    Index("dead_letters_by_time", "model", "resend", "received"),
)
positions = Table(
    "positions",
    metadata,
    _key("model", Integer),
    _key("source", Text),
    _required("position", BigInteger),
)
partitions = Table(
    "partitions",
    metadata,
    _key("model", Integer),
    _key("topic", Text),
    _key("number", Integer),
    _required("identity", Text),
    _required("epoch", Text),
    _required("position", BigInteger),
    _required("messages", BigInteger),
    _required("time", BigInteger),
    _required("received", BigInteger),
    _required("settled", BigInteger),
    _required("applied", BigInteger),
    _required("sources", LargeBinary),
)
tallies = Table(
    "tallies", metadata, _key("model", Integer), _key("hour", BigInteger), _required("content", LargeBinary)
)
outages = Table(
    "outages",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("model", Integer),
    _required("variable", Text),
    _required("kind", Text),
    _required("since", BigInteger),
    _required("raised", BigInteger),
    _required("usual", JSON),
    _required("until", BigInteger),
    _required("accepted", Boolean),
    _required("released", Boolean),
    Column("found", BigInteger),  # the clock from which risks allowed for it; null if an earlier release recorded it
)
calibration = Table(
    "calibration",
    metadata,
    _key("model", Integer),
    _key("outcome", Text),
    _required("step", BigInteger),
    _required("figures", LargeBinary),
    _required("content", LargeBinary),
)
jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("model", Integer),
    _required("stage", Text),
    _required("step", BigInteger),
    _required("lease", BigInteger),
    _required("content", LargeBinary),
    Column("challengers", LargeBinary),
    Index("jobs_by_model", "model", "stage"),
)
decisions = Table(  # triggers refuse any change but an insert
    "decisions",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    _required("created", BigInteger),
    _required("clock", BigInteger),
    _required("kind", Text),
    _required("by", Text),
    _required("details", JSON),
    Index("decisions_by_kind", "model", "kind"),
)
alerts = Table(
    "alerts",
    metadata,
    _key("id", _ID),
    _required("name", Text),  # of the model, so that an alert outlives a change of model
    Column("patient", _ID),
    _required("standing", Boolean),
    _required("raised", BigInteger),
    _required("wake", BigInteger),  # when a snooze ends
    _required("content", LargeBinary),
    Index("alerts_by_patient", "patient", "name", "raised"),
    Index("alerts_standing", "name", "standing", "raised"),
)
alert_changes = Table(
    "alert_changes",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("alert", _ID),
    _required("name", Text),
    _required("content", LargeBinary),
    Index("alert_changes_by_alert", "alert"),
    sqlite_autoincrement=True,  # readers keep their place by the id, so none may be given twice
)
undelivered = Table(  # the changes to alerts that a destination has yet to take
    "undelivered",
    metadata,
    _key("destination", Text),
    _key("change", BigInteger),  # its id in alert_changes
    _required("label", Text),
    _required("attempts", Integer),
    _required("due", BigInteger),
    _required("problem", Text),
)
budgets = Table("budgets", metadata, _key("model", Integer), _key("outcome", Text), _required("content", LargeBinary))
audit = Table(  # a trigger refuses updates
    "audit",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("time", BigInteger),
    _required("who", Text),
    _required("action", Text),
    _required("what", Text),
    Column("model", Text),
    Column("patient", _ID),
    Index("audit_by_patient", "patient"),
    Index("audit_by_time", "time"),
    sqlite_autoincrement=True,
)
passes = Table(  # sign-ins, and the one-time tokens that have been spent
    "passes",
    metadata,
    _key("digest", LargeBinary),
    _required("expires", BigInteger),
    _required("content", LargeBinary),
    Index("passes_by_expiry", "expires"),
)
erased = Table(
    "erased",
    metadata,
    _key("digest", LargeBinary),
    _key("erasure", Text),  # random, and the same for all of one patient's names
)
keys = Table("keys", metadata, _key("name", Text), _required("value", LargeBinary))
intake = Table(
    "intake",
    metadata,
    _key("name", Text),  # of the model
    _key("time", BigInteger),
    _key("kind", Text),
    _key("what", Text),
    _required("count", BigInteger),
)
