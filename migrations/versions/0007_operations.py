"""Rules, lists, reviews, the audit trail, and keys that are limited to a model."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, DateTime, Double, Integer, PrimaryKeyConstraint, String, text

revision = "0007"
down_revision = "0006"

KEY = BigInteger().with_variant(Integer, "sqlite")
EVENT_COLUMNS = {
    "rules_revision": Integer,
    "rule": String,
    "matches": String,
    "expected_loss": Double,
    "claimed_by": String,
    "claimed_until": Double,
    "verdict": String,
    "verdict_label": String,
    "verdict_note": String,
    "verdict_by": String,
    "verdict_at": Double,
    "closed_at": BigInteger,
}
PARTIAL_INDEXES = [
    ("ix_events_matched", "events", ["model", "at"], "matches IS NOT NULL"),
    (
        "ix_events_open_reviews",
        "events",
        ["model", "decision", "expected_loss", "id"],
        "decision = 'review' AND label IS NULL AND verdict IS NULL",
    ),
    ("ix_events_closed_reviews", "events", ["model", "closed_at"], "closed_at IS NOT NULL"),
    ("ix_list_items_expires_at", "list_items", ["expires_at"], "expires_at IS NOT NULL"),
]

# No two may have the same time.
CLOSE_LABELLED_REVIEWS = """UPDATE events SET closed_at = closed.microseconds FROM (
    SELECT id, CAST(coalesce(labelled_at, 0) * 1e6 AS BIGINT)
        + row_number() OVER (ORDER BY coalesce(labelled_at, 0), id) AS microseconds
    FROM events WHERE decision = 'review' AND label IS NOT NULL
) AS closed WHERE events.id = closed.id"""

# As in 0005, with the new columns.
COLUMNS = """model, event_id, at, version, policy, score, decision, label, "row", grounds, features,
    rules_revision, rule, matches, expected_loss"""
INSERT_EVENTS = f"""CREATE OR REPLACE FUNCTION insert_events(model_name text, model_version integer, batch json)
    RETURNS bigint[] LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
    DECLARE
        skipped bigint[];
    BEGIN
        WITH given AS (
            SELECT nextval('events_id_seq') AS key, * FROM json_populate_recordset(NULL::events, batch) WITH ORDINALITY
        ), stored AS (
            INSERT INTO events (id, {COLUMNS}) SELECT key, {COLUMNS} FROM given
            WHERE EXISTS (SELECT FROM model_versions WHERE name = model_name AND version = model_version FOR KEY SHARE)
            ORDER BY event_id
            ON CONFLICT (model, event_id) DO NOTHING
            RETURNING id
        )
        SELECT ARRAY(SELECT ordinality FROM given WHERE key NOT IN (SELECT id FROM stored)) INTO skipped;
        RETURN skipped;
    END $$"""


def upgrade() -> None:
    for name, column_type in EVENT_COLUMNS.items():
        op.add_column("events", Column(name, column_type))
    op.execute("UPDATE events SET expected_loss = score WHERE decision = 'review'")
    op.execute(CLOSE_LABELLED_REVIEWS)
    op.add_column("api_keys", Column("model", String))
    op.create_table(
        "rule_revisions",
        Column("model", String),
        Column("revision", Integer),
        Column("rules", JSON, nullable=False),
        Column("field_types", JSON, nullable=False),
        Column("created_at", DateTime, nullable=False),
        PrimaryKeyConstraint("model", "revision", name="pk_rule_revisions"),
    )
    op.create_table(
        "lists",
        Column("name", String),
        Column("created_at", DateTime, nullable=False),
        PrimaryKeyConstraint("name", name="pk_lists"),
    )
    op.create_table(
        "list_items",
        Column("list_name", String),
        Column("folded", String),
        Column("value", String),
        Column("reason", String),
        Column("added_at", Double, nullable=False),
        Column("expires_at", Double),
        PrimaryKeyConstraint("list_name", "folded", "value", name="pk_list_items"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "audit_records",
        Column("id", KEY, primary_key=True),
        Column("at", DateTime, nullable=False),
        Column("key", String, nullable=False),
        Column("action", String, nullable=False),
        Column("subject", String, nullable=False),
        Column("before", JSON),
        Column("after", JSON),
        sqlite_autoincrement=True,
    )
    for name, table, columns, condition in PARTIAL_INDEXES:
        op.create_index(name, table, columns, sqlite_where=text(condition), postgresql_where=text(condition))
    if op.get_bind().dialect.name == "postgresql":
        op.alter_column("counters", "value", type_=BigInteger)
        op.execute(INSERT_EVENTS)
