"""The store's tables, and what each one holds.

Stores written by earlier releases must still open, so some SQL names are older than the code's. A change here needs a
migration in `migrations/versions`, and a test compares the two. These conventions hold throughout:

- A `model` column holds an id from the `models` table, unless its comment says otherwise.
- A `content` column holds MessagePack.
- Times are ms since the epoch. "The clock" is a model's own, which follows either real time or its events' times.
  `ALWAYS` and `NEVER` stand for minus and plus infinity.
- `sql.bulk.upsert_rows` writes by position, so the order of the columns matters.

A *fact* is one timed value, and an *episode* is a patient's period at risk. A *slice* is one time step of an episode,
and its *findings* are its discretised features. A *lesson* is a slice with a label, to train on.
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
_SERIAL = BigInteger().with_variant(Integer, "sqlite")  # SQLite generates ids only for a column of type INTEGER
_ID = Text().with_variant(Text(collation="C"), "postgresql")  # compared byte by byte, as SQLite does


def _key(name: str, column_type: Any) -> Column[Any]:
    """Return a column that is part of the primary key, and whose value is not generated."""
    return Column(name, column_type, primary_key=True, autoincrement=False)


def _required(name: str, column_type: Any) -> Column[Any]:
    return Column(name, column_type, nullable=False)


# Models and their versions: see `registry`.

models = Table(
    "models",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("name", Text),  # shared with the models that it replaced, and with its candidate
    _required("text", Text),  # the model file
    _required("cuts", JSON),  # the bin edges of its measurements
    _required("origin", JSON),  # a description of the fit that it came from
    _required("fit_digest", Text),  # a hash of the fitted parameters that it, or a model it replaced, started from
    _required("teaches_from", BigInteger),  # lessons due before this time taught the model that it replaced
    _required("clock", BigInteger),  # every patient has been processed up to this time
    _required("token", Text),  # random, so that no other store's model is taken for this one in a shared cache
    _required("wall", Boolean),  # whether its services last ran on the wall clock, and not on the events' times
    _required("applied", BigInteger),  # every event that Kafka received before this time is in the risks
    _required("watched", BigInteger),  # the input feeds have been checked for outages up to this time
    Column("outage", Text),  # a sentence that says which feeds are broken, while any is
    _required("paused", Boolean),  # whether a person has stopped its revisions
    _required("baseline", Integer),  # the version that monitoring keeps frozen, to compare with the one that learns
    _required("role", Text),  # a `ModelRole`
    _required("alerting", Boolean),  # whether it raises bedside alerts
    _required("erasures", Integer),  # how many times the list of erased patients has changed
    _required("kept_from", BigInteger),  # retention has deleted the episodes that ended before this time
    Column("labels", JSON),  # a `LabelState`; null in a row of the first release
)
"""One row for each model that the store has held: what it is, and how far it has run."""

versions = Table(
    "versions",
    metadata,
    _key("model", Integer),
    _key("number", Integer),
    Column("time", BigInteger),  # the clock when it was made, if that had started
    _required("created", BigInteger),  # the real time when it was stored, plus 1 for each erasure that rewrote it
    _required("revisions", JSON),  # those that it has learned from, as [first, last] ranges
    _required("revision", Integer),  # the model's latest revision when it was made
    _required("line", Integer),  # the first, promoted or restored version from which it came by revisions alone
    _required("parameters", LargeBinary),  # `serialisation.dump_version`, compressed with zstd
)
"""A model's parameters at one moment. Every risk cites the version that gave it."""

revisions = Table(
    "revisions",
    metadata,
    _key("model", Integer),
    _key("number", Integer),
    _required("version", Integer),  # the version that it made
    _required("lessons", BigInteger),  # how many it took
    _required("time", BigInteger),
    _required("first", BigInteger),  # the lowest id of its lessons
    _required("last", BigInteger),  # and the highest
    Column("excluded", Integer),  # the first version that leaves it out, if a person has excluded it
    Column("onset_weights", JSON),  # each outcome's weight on positives, for diagnoses that came undated; null means 1
)
"""An incremental update: a numbered batch of lessons, which makes the next version."""

decisions = Table(
    "decisions",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    _required("created", BigInteger),  # real time
    _required("clock", BigInteger),
    _required("kind", Text),  # a `DecisionKind`
    _required("by", Text),
    _required("details", JSON),
    Index("decisions_by_kind", "model", "kind"),
)
"""The log of why a model changed, and who decided. Triggers refuse any change but an insert."""

# Patients' records: see `records`.

resources = Table(
    "resources",
    metadata,
    _key("model", Integer),
    _key("key", LargeBinary),  # a hash, since the key may name a patient, and a deleted resource's row outlives them
    _required("parcel", BigInteger),  # an id in `parcels`
    sqlite_with_rowid=False,
)
"""Leads from a resource's key to its block. The primary key stops two workers from adding the same resource."""

key_runs = Table(
    "key_runs",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    _required("node", BigInteger),
    _required("key_count", Integer),
    _required("first_block", BigInteger),
    _required("last_block", BigInteger),
    Index("key_runs_by_node", "model", "node"),
    Index("key_runs_by_age", "model", "id"),
)
"""In SQLite, all but the latest rows of `resources` are kept as sorted runs instead. See `records.key_runs`."""

key_pages = Table(
    "key_pages",
    metadata,
    _key("id", _SERIAL),  # its run's id, and then its number in the run
    _required("model", Integer),
    _required("content", LargeBinary),  # pairs of 64-bit integers: a key's hash, and an id in `parcels`
)
"""The entries of those runs, a few dozen to a row."""

parcels = Table(
    "parcels",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    Column("patient", _ID),  # the id as the events gave it, before any merge
    Column("buried", BigInteger),  # for a block of tombstones (deleted resources), the clock when written; else null
    _required("noted", Boolean),  # whether its resources have deferred references: facts that need other resources
    _required("content", LargeBinary),  # see `records.resource_blocks`
    # Its label, for `records.recent_facts`. It is null if the block was stored by the first release.
    Column("variables", BigInteger),  # a digest of the names of its facts' variables
    Column("time", BigInteger),  # the latest effective time of its facts
    Index("parcels_by_patient", "model", "patient", "noted", "variables", "time"),
    Index(
        "parcels_by_burial",
        "model",
        "buried",
        sqlite_where=text("buried IS NOT NULL"),
        postgresql_where=text("buried IS NOT NULL"),
    ),
)
"""Resource blocks. Each holds current resources, with their facts, of one patient id."""

links = Table(
    "links",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("model", Integer),
    _required("key", _ID),  # of the resource that states the link
    _required("tie", SmallInteger),  # its `LinkType`
    _required("name", _ID),  # its source
    _required("other", _ID),  # its target
    _required("time", BigInteger),  # for a merge, when it was made
    Index("links_by_key", "model", "key"),
    Index("links_by_name", "model", "name", "tie"),
    Index("links_by_other", "model", "other"),
)
"""Each `ResourceLink` of the current resources, such as a merge of two patients, so that either end can find it."""

aliases = Table(
    "aliases",
    metadata,
    _key("model", Integer),
    _key("name", _ID),  # the other id
    _required("patient", _ID),  # the patient's main id
    _required("replaced", Boolean),  # whether the other id's record was merged away
    Index("aliases_by_patient", "model", "patient"),
)
"""The other ids of each patient, as worked out from `links`."""

patients = Table(
    "patients",
    metadata,
    _key("model", Integer),
    _key("patient", _ID),
    _required("checksum", Integer),  # of the patient's id. It decides their Kafka partition
    _required("commit", BigInteger),  # how many times the row has been written
    _required("clock", BigInteger),  # the clock when they were last processed
    _required("in_care", Boolean),
    _required("wake", BigInteger),  # their timer: when the clock next changes something for them
    _required("content", LargeBinary),  # their `CurrentRisk`
    _required("filled", BigInteger),  # the clock when old history of theirs last arrived, which mutes alerts
    _required("review", BigInteger),  # retention looks at them once its cutoff passes this time
    Column("unit", Text),  # the hospital unit that they are on
    _required("card", LargeBinary),  # their `PatientBanner`: who and where they are
    Column("diagnosed", BigInteger),  # when their latest outcome was first seen, rounded up to a revision; or null
    Column("label_changes", Integer),  # the model's `LabelState.changes` when they were last processed; null means 0
    Index("patients_by_diagnosis", "model", "diagnosed"),
    Index("patients_by_wake", "model", "wake"),
    Index("patients_by_review", "model", "review"),
    Index("patients_in_care", "model", "in_care"),
)
"""Each patient's current risk, and when they next need work."""

slice_blocks = Table(
    "slice_blocks",
    metadata,
    _key("model", Integer),
    _key("patient", _ID),
    _key("time", BigInteger),  # the end of its last slice
    _required("content", LargeBinary),  # see `records.slice_blocks`
    _required("first_time", BigInteger),  # the end of its first slice
    _required("slice_count", Integer),
    Index("slice_blocks_by_time", "model", "time", "first_time", "slice_count"),
)
"""The closed time steps of patients' episodes, with their findings and the risks that were given."""

# Learning: see `learning`.

lesson_blocks = Table(
    "lesson_blocks",
    metadata,
    Column("id", _SERIAL, primary_key=True),  # that of its last lesson
    _required("model", Integer),
    _required("patient", _ID),
    _required("interval", SmallInteger),  # which stretch between two of an outcome's horizons the labels are for
    _required("revision", Integer),  # the one that has claimed it, or `DISCARDED` or `UNCLAIMED`
    _required("released", Boolean),  # whether a person has released it, after a hold
    _required("served", Boolean),  # whether each lesson is the first of a slice that had a recorded risk
    _required("lessons", Integer),  # how many it holds
    _required("first_time", BigInteger),  # the end of its first slice
    _required("time", BigInteger),  # and of its last
    _required("weight", Double),  # the sum of the sample weights
    _required("positives", Double),  # the weighted sum of the labels
    _required("expected", Double),  # the weighted sum of the probabilities of an onset that the model gave
    _required("has_onset", Boolean),  # whether any label is 1
    _required("takes_back", Boolean),  # whether any weight is negative
    _required("entries", LargeBinary),  # each lesson's time, label and weight: see `learning.lesson_blocks`
    _required("inputs", LargeBinary),  # for each, a byte for each node's state, and then its values as float64
    Column("served_beliefs", LargeBinary),  # as float64; null unless the lessons are served and their slices are kept
    Column("served_inputs", LargeBinary),  # those that the risks were given on, if a correction has changed any
    Index("lesson_blocks_by_patient", "model", "patient", "time"),
    Index("lesson_blocks_by_revision", "model", "revision", "id", "released", "lessons"),
    Index("lesson_blocks_by_time", "model", "interval", "time", "first_time"),
    Index(
        "lesson_blocks_with_onset",
        "model",
        "interval",
        "id",
        sqlite_where=text("has_onset"),
        postgresql_where=text("has_onset"),
    ),
)
"""The log of labelled training examples. A correction appends lessons, and edits none."""

revision_leases = Table(
    "revision_leases",
    metadata,
    _key("model", Integer),
    _required("worker", Text),  # random
    _required("expires", BigInteger),  # see `RevisionLease`
)
"""Each revision that a live service has begun and not yet ended."""

holds = Table(
    "holds",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("model", Integer),
    _required("outcome", Text),
    _required("reason", Text),
    _required("raised", BigInteger),  # the clock when it began
    Column("decision", Text),  # "release", "discard" or "relabel". This and the rest are null while the hold lasts
    Column("decided", BigInteger),  # real time
    Column("decided_by", Text),
    Column("last_lesson", BigInteger),  # the highest lesson id at the decision
    Column("clock", BigInteger),  # the clock at the decision
    Column("kind", Text),  # a `HoldKind`; null means "feed"
)
"""Each stop on learning from an outcome whose labels look wrong, and how a person ended it."""

calibration = Table(
    "calibration",
    metadata,
    _key("model", Integer),
    _key("outcome", Text),
    _required("step", BigInteger),  # how many times the row has been written
    _required("figures", LargeBinary),  # the metrics that users see, as MessagePack
    _required("content", LargeBinary),  # the state from which the monitor carries on
)
"""What the calibration monitor knows of each outcome."""

jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("model", Integer),
    _required("stage", Text),  # a `RelearningStage`
    _required("step", BigInteger),  # how many times the row has been updated
    _required("lease", BigInteger),  # until this real time, one updater is working on it
    _required("content", LargeBinary),  # a `ChallengerTrial`
    Column("challengers", LargeBinary),  # each challenger's serialised version, by name
    Index("jobs_by_model", "model", "stage"),
)
"""Relearning jobs, which fit challengers and compare them with the version in service."""

# The feeds: see `feeds`.

dead_letters = Table(
    "dead_letters",
    metadata,
    _key("model", Integer),
    _key("digest", _ID),  # of the event. Users see it as the letter's id
    _required("received", BigInteger),
    _required("resend", Boolean),  # whether a person has asked for it to be read again
    _required("content", LargeBinary),  # a `DeadLetter`
    Column("causes", Text),  # the ids of its `RefusalCause`s, parted by spaces
    Index("dead_letters_by_time", "model", "resend", "received"),
    Index("dead_letters_by_event", "digest", "model", "received", "causes"),  # so that grouping reads no event
)
"""The events that were refused, with the reasons."""

unmapped_events = Table(
    "unmapped_events",
    metadata,
    Column("id", _SERIAL, primary_key=True),  # never used twice
    _required("key", LargeBinary),  # the event's arrival, and then `mapping`
    _required("mapping", _ID),
    _required("codes", LargeBinary),  # this and `mapping` are copies from `content`
    _required("content", LargeBinary),  # an `UnmappedEvent`
    Index("unmapped_events_by_key", "key", unique=True),
    sqlite_autoincrement=True,
)
"""The recent events that hold a code which no model binds. They belong to no one model."""

unmapped_counts = Table(
    "unmapped_counts",
    metadata,
    _key("kind", Text),  # a `CountKind`
    _key("hour", BigInteger),  # its start, in real time
    _key("code", _ID),  # JSON: an `UnmappedCode`, or null
    _required("total", BigInteger),
)
"""How many of those events are kept, and how many have lately been recovered or dropped."""

site_states = Table(
    "site_states",
    metadata,
    _key("process", _ID),  # random
    _required("seen", BigInteger),  # real time
    _required("content", LargeBinary),  # a `ProcessSiteState`
)
"""How the site file stands in each running process that reads it."""

positions = Table(
    "positions",
    metadata,
    _key("model", Integer),  # 0 for the rows of deliveries, which belong to no model
    _key("source", Text),
    _required("position", BigInteger),
)
"""Named numbers: how far a replay has got, and each alert destination's place in the log and its lease."""

partitions = Table(
    "partitions",
    metadata,
    _key("model", Integer),
    _key("topic", Text),  # a `TopicKind`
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
"""Each Kafka partition's offset and watermarks. `feeds.partitions.PartitionProgress` explains the columns."""

tallies = Table(
    "tallies",
    metadata,
    _key("model", Integer),
    _key("hour", BigInteger),  # hours since the epoch
    _required("content", LargeBinary),  # its `HourlyFeedCounts`
)
"""How often each variable was measured across the ward, by the hour. Outages are detected from these."""

outages = Table(
    "outages",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("model", Integer),
    _required("variable", Text),
    _required("kind", Text),  # an `OutageKind`
    _required("since", BigInteger),
    _required("raised", BigInteger),  # the end of the hour that showed it
    _required("usual", JSON),  # the share of slices in which the variable was measured before, by state
    _required("until", BigInteger),  # NEVER while it lasts
    _required("accepted", Boolean),  # by a person, as the new normal
    _required("released", Boolean),  # its missing events have been sent
    Column("in_force_from", BigInteger),  # the clock from which risks allowed for it; null from an earlier release
)
"""The stretches of time in which a variable's feed was broken or had a gap."""

intake = Table(
    "intake",
    metadata,
    _key("name", Text),  # of the model
    _key("time", BigInteger),  # the start of the minute or hour
    _key("kind", Text),  # an `IntakeCountKind`
    _key("what", Text),  # which result, code or unit
    _required("count", BigInteger),
)
"""The last day's counts of what became of the events, and of the codes and units that the model does not know."""

arrivals = Table(
    "arrivals",
    metadata,
    _key("name", Text),  # of the model
    _key("variable", Text),
    _key("hour", BigInteger),  # in which the results became known, in hours since the epoch
    _required("count", BigInteger),
)
"""How many results have arrived live for each variable, over its latest week or so."""

# Alerts: see `alerting`.

alerts = Table(
    "alerts",
    metadata,
    _key("id", _ID),
    _required("name", Text),  # of the model, so that an alert outlives a change of model
    Column("patient", _ID),  # null for an alert about a whole unit
    _required("standing", Boolean),  # whether it is active: it has not been cleared
    _required("raised", BigInteger),
    _required("wake", BigInteger),  # when its snooze ends, or NEVER
    _required("content", LargeBinary),  # an `Alert`
    Index("alerts_by_patient", "patient", "name", "raised"),
    Index("alerts_standing", "name", "standing", "raised"),
)
"""Each alert in its latest state."""

alert_changes = Table(
    "alert_changes",
    metadata,
    Column("id", _SERIAL, primary_key=True),  # the change's number
    _required("alert", _ID),
    _required("name", Text),  # of the model
    _required("content", LargeBinary),  # an `AlertChange`
    Index("alert_changes_by_alert", "alert"),
    sqlite_autoincrement=True,  # readers keep their place by the id, so none may be given twice
)
"""The numbered log of changes to alerts, which polling, Kafka and webhooks all read."""

alert_baselines = Table(
    "alert_baselines",
    metadata,
    _key("alert", _ID),
    _required("content", LargeBinary),  # an `AlertBaseline`
)
"""For each active alert about a patient, the risk from which a further rise is measured."""

undelivered = Table(
    "undelivered",
    metadata,
    _key("destination", Text),
    _key("change", BigInteger),  # an id in `alert_changes`
    _required("label", Text),  # the destination as an operator sees it
    _required("attempts", Integer),  # how many have failed
    _required("due", BigInteger),  # the real time of the next attempt
    _required("problem", Text),  # why the last one failed
)
"""The outbox: the changes to alerts that a destination has yet to take."""

budgets = Table(
    "budgets",
    metadata,
    _key("model", Integer),
    _key("outcome", Text),
    _required("content", LargeBinary),  # a `BudgetThreshold`
)
"""The risk threshold at which each outcome's alerts keep to their budget."""

unit_switches = Table(
    "unit_switches",
    metadata,
    _key("name", Text),  # of the model
    _required("content", LargeBinary),  # a `UnitSwitches`
)
"""Which hospital units get a model's alerts, and the rollouts that turn them on unit by unit."""

silent_alerts = Table(
    "silent_alerts",
    metadata,
    _key("id", _ID),
    _required("name", Text),  # of the model
    _required("patient", _ID),
    _required("raised", BigInteger),
    _required("content", LargeBinary),  # an `Alert`
    Index("silent_alerts_by_patient", "patient"),
)
"""The alerts that would have been raised in a unit whose alerts are off. Nothing that reaches the bedside reads it."""

enrolments = Table(
    "enrolments",
    metadata,
    _key("patient", _ID),
    _key("name", Text),  # of the model
    _key("rollout", Integer),  # its number, from 1
    _key("episode_start", BigInteger),
    _required("unit", Text),
    _required("entered", BigInteger),  # the clock
)
"""Where and when each episode was first seen at risk in one of a rollout's units."""

# Writing risks back: see `delivery`.

chart_rows = Table(
    "chart_rows",
    metadata,
    _key("destination", Text),
    _key("name", Text),  # of the model
    _key("patient", _ID),
    _key("code", Text),  # the hospital's, for this score
    _required("entry", Text),  # the id of the latest entry
    _required("expires", BigInteger),  # when its score runs out or, if it has none, when it was made
    _required("content", LargeBinary),  # a `ChartEntry`
    _required("waiting_since", BigInteger),  # real time
    _required("may_show_score", Boolean),  # whether the chart may hold a score that no statement has ended
    _required("due", BigInteger),  # the real time of the next attempt, or NEVER once the entry is delivered
    _required("attempts", Integer),  # how many have failed
    _required("problem", Text),  # why the last one failed
    Index("chart_rows_by_due", "destination", "due"),
)
"""The outbox of risks: the latest entry for each patient's row in the chart, and whether it has been delivered."""

# Privacy: see `privacy`.

audit = Table(
    "audit",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    _required("time", BigInteger),  # real time
    _required("who", Text),
    _required("action", Text),  # an `AuditAction`
    _required("what", Text),
    Column("model", Text),  # its name
    Column("patient", _ID),
    Index("audit_by_patient", "patient"),
    Index("audit_by_time", "time"),
    sqlite_autoincrement=True,
)
"""The audit trail. A trigger refuses updates."""

passes = Table(
    "passes",
    metadata,
    _key("digest", LargeBinary),  # of the secret
    _required("expires", BigInteger),  # real time
    _required("content", LargeBinary),  # what the secret gives access to; empty for a spent token
    Index("passes_by_expiry", "expires"),
)
"""Sign-ins, and the one-time tokens that have been spent."""

erased = Table(
    "erased",
    metadata,
    _key("digest", LargeBinary),
    _key("erasure", Text),  # random, and the same for all of one patient's ids
)
"""Keyed hashes of erased patients' ids, which keep their events from being stored again."""

keys = Table("keys", metadata, _key("name", Text), _required("value", LargeBinary))
"""The store's secret keys, by name. The one named "erasure" makes the hashes in `erased`."""
