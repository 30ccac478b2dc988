"""Add what undated diagnoses, rejudged outages, retried deliveries, continuous inputs and sources of labels need.

Slices and lessons move into blocks, and dead letters gain their causes. The new Alembic revision number also
keeps the first release out of the store, whose `content` columns may from now on hold structs that it cannot decode.
"""

import msgspec
import sqlalchemy as sa
from alembic import op

from wardcast.records.events import DeadLetter
from wardcast.records.refusal_causes import join_cause_ids
from wardcast.store.migrations.lesson_rows import move_lessons_into_blocks
from wardcast.store.migrations.slice_rows import move_slices_into_blocks

revision = "0002"
down_revision = "0001"

_EXACT_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    """Bring a store from the first schema to the second."""
    op.add_column("patients", sa.Column("diagnosed", sa.BigInteger(), nullable=True))
    op.create_index("patients_by_diagnosis", "patients", ["model", "diagnosed"], unique=False)
    op.add_column("patients", sa.Column("label_changes", sa.Integer(), nullable=True))
    if op.get_context().dialect.name == "postgresql":
        # One batch may rewrite every row of a page. A new row that fits on the same page needs no new index entries.
        op.execute("ALTER TABLE patients SET (fillfactor = 45)")
    op.add_column("models", sa.Column("labels", sa.JSON(), nullable=True))
    op.add_column("revisions", sa.Column("onset_weights", sa.JSON(), nullable=True))
    op.add_column("outages", sa.Column("in_force_from", sa.BigInteger(), nullable=True))
    op.add_column("holds", sa.Column("kind", sa.Text(), nullable=True))
    op.create_table(
        "undelivered",
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("change", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("destination", "change"),
    )
    _store_lessons_in_blocks()  # first, since it reads the old table of slices
    _store_slices_in_blocks()
    _add_key_runs()
    _add_block_labels()
    _add_rollout_tables()
    _add_site_file_tables()
    _add_arrivals()
    _add_causes_to_dead_letters()


def _store_lessons_in_blocks() -> None:
    op.create_table(
        "lesson_blocks",
        sa.Column("id", _ROW_ID, nullable=False),
        sa.Column("model", sa.Integer(), nullable=False),
        sa.Column("patient", _EXACT_TEXT, nullable=False),
        sa.Column("interval", sa.SmallInteger(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.Column("served", sa.Boolean(), nullable=False),
        sa.Column("lessons", sa.Integer(), nullable=False),
        sa.Column("first_time", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("weight", sa.Double(), nullable=False),
        sa.Column("positives", sa.Double(), nullable=False),
        sa.Column("expected", sa.Double(), nullable=False),
        sa.Column("has_onset", sa.Boolean(), nullable=False),
        sa.Column("takes_back", sa.Boolean(), nullable=False),
        sa.Column("entries", sa.LargeBinary(), nullable=False),
        sa.Column("inputs", sa.LargeBinary(), nullable=False),
        sa.Column("served_beliefs", sa.LargeBinary(), nullable=True),
        sa.Column("served_inputs", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    move_lessons_into_blocks(op.get_bind())
    op.drop_table("lessons")
    op.create_index("lesson_blocks_by_patient", "lesson_blocks", ["model", "patient", "time"])
    op.create_index("lesson_blocks_by_revision", "lesson_blocks", ["model", "revision", "id", "released", "lessons"])
    op.create_index("lesson_blocks_by_time", "lesson_blocks", ["model", "interval", "time", "first_time"])
    op.create_index(
        "lesson_blocks_with_onset",
        "lesson_blocks",
        ["model", "interval", "id"],
        sqlite_where=sa.text("has_onset"),
        postgresql_where=sa.text("has_onset"),
    )
    op.create_table(
        "revision_leases",
        sa.Column("model", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("expires", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("model"),
    )


def _store_slices_in_blocks() -> None:
    op.create_table(
        "slice_blocks",
        sa.Column("model", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("patient", _EXACT_TEXT, nullable=False),
        sa.Column("time", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.Column("first_time", sa.BigInteger(), nullable=False),
        sa.Column("slice_count", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("model", "patient", "time"),
    )
    move_slices_into_blocks(op.get_bind())
    op.drop_table("slices")
    op.create_index("slice_blocks_by_time", "slice_blocks", ["model", "time", "first_time", "slice_count"])


def _add_key_runs() -> None:
    op.create_table(
        "key_runs",
        sa.Column("id", _ROW_ID, nullable=False),
        sa.Column("model", sa.Integer(), nullable=False),
        sa.Column("node", sa.BigInteger(), nullable=False),
        sa.Column("key_count", sa.Integer(), nullable=False),
        sa.Column("first_block", sa.BigInteger(), nullable=False),
        sa.Column("last_block", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("key_runs_by_node", "key_runs", ["model", "node"])
    op.create_index("key_runs_by_age", "key_runs", ["model", "id"])
    op.create_table(
        "key_pages",
        sa.Column("id", _ROW_ID, autoincrement=False, nullable=False),
        sa.Column("model", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )


def _add_block_labels() -> None:
    op.add_column("parcels", sa.Column("variables", sa.BigInteger(), nullable=True))
    op.add_column("parcels", sa.Column("time", sa.BigInteger(), nullable=True))
    op.drop_index("parcels_by_patient", "parcels")
    op.create_index("parcels_by_patient", "parcels", ["model", "patient", "noted", "variables", "time"])


def _add_rollout_tables() -> None:
    op.create_table(
        "unit_switches",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "alert_baselines",
        sa.Column("alert", _EXACT_TEXT, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("alert"),
    )
    op.create_table(
        "silent_alerts",
        sa.Column("id", _EXACT_TEXT, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("patient", _EXACT_TEXT, nullable=False),
        sa.Column("raised", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("silent_alerts_by_patient", "silent_alerts", ["patient"], unique=False)
    op.create_table(
        "enrolments",
        sa.Column("patient", _EXACT_TEXT, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("rollout", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("episode_start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("entered", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("patient", "name", "rollout", "episode_start"),
    )
    op.create_table(
        "chart_rows",
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("patient", _EXACT_TEXT, nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("entry", sa.Text(), nullable=False),
        sa.Column("expires", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.Column("waiting_since", sa.BigInteger(), nullable=False),
        sa.Column("may_show_score", sa.Boolean(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("destination", "name", "patient", "code"),
    )
    op.create_index("chart_rows_by_due", "chart_rows", ["destination", "due"], unique=False)


def _add_arrivals() -> None:
    op.create_table(
        "arrivals",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("variable", sa.Text(), nullable=False),
        sa.Column("hour", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", "variable", "hour"),
    )


def _add_causes_to_dead_letters() -> None:
    op.add_column("dead_letters", sa.Column("causes", sa.Text(), nullable=True))
    connection = op.get_bind()
    decode_letter = msgspec.msgpack.Decoder(DeadLetter).decode
    query = sa.text("SELECT model, digest, content FROM dead_letters")
    with connection.execute(query, execution_options={"yield_per": 10}) as rows:
        changes = [
            {"model": model_id, "digest": digest, "causes": join_cause_ids(decode_letter(content).refusals)}
            for model_id, digest, content in rows
        ]
    if changes:
        change = sa.text("UPDATE dead_letters SET causes = :causes WHERE model = :model AND digest = :digest")
        connection.execute(change, changes)
    op.create_index("dead_letters_by_event", "dead_letters", ["digest", "model", "received", "causes"], unique=False)


def _add_site_file_tables() -> None:
    op.create_table(
        "unmapped_events",
        sa.Column("id", _ROW_ID, nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("mapping", _EXACT_TEXT, nullable=False),
        sa.Column("codes", sa.LargeBinary(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("unmapped_events_by_key", "unmapped_events", ["key"], unique=True)
    op.create_table(
        "unmapped_counts",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("hour", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("code", _EXACT_TEXT, nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "hour", "code"),
    )
    op.create_table(
        "site_states",
        sa.Column("process", _EXACT_TEXT, nullable=False),
        sa.Column("seen", sa.BigInteger(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("process"),
    )
