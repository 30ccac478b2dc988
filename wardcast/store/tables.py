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
    _required("commits", BigInteger),
)
versions = Table(
    "versions",
    metadata,
    _key("model", Integer),
    _key("number", Integer),
    Column("time", BigInteger),
    _required("created", BigInteger),
    _required("revisions", JSON),
    _required("parameters", LargeBinary),
)
revisions = Table(
    "revisions",
    metadata,
    _key("model", Integer),
    _key("number", Integer),
    _required("version", Integer),
    _required("lessons", BigInteger),
)
resources = Table(
    "resources",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    # Real ids are long and random. An index of their checksums is a fifth of the size, and stays in memory.
    _required("checksum", Integer),
    _required("key", Text),
    Column("patient", Text),
    _required("content", LargeBinary),
    Index("resources_by_checksum", "model", "checksum"),
    Index("resources_by_patient", "model", "patient"),
)
patients = Table(
    "patients",
    metadata,
    _key("model", Integer),
    _key("patient", Text),
    _required("commit", BigInteger),
    _required("in_care", Boolean),
    _required("wake", BigInteger),
    _required("content", LargeBinary),
    Index("patients_by_wake", "model", "wake"),
    Index("patients_in_care", "model", "in_care"),
)
slices = Table(
    "slices",
    metadata,
    _key("model", Integer),
    _key("patient", Text),
    _key("time", BigInteger),
    _required("content", LargeBinary),
)
lessons = Table(
    "lessons",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    _required("patient", Text),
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
    Index("lessons_by_slice", "model", "patient", "time"),
    Index("lessons_by_state", "model", "state"),
    Index(
        "lessons_with_onset",
        "model",
        "interval",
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
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    _required("digest", Text),
    _required("received", BigInteger),
    _required("source", Text),
    _required("reason", Text),
    _required("body", LargeBinary),
    Index("dead_letters_once", "model", "digest", unique=True),
)
positions = Table(
    "positions",
    metadata,
    _key("model", Integer),
    _key("source", Text),
    _required("position", BigInteger),
)
