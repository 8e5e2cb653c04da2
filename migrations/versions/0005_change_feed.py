"""Events' history values, the change feed that triggers fill, and the function that stores events on PostgreSQL."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, String, text

revision = "0005"
down_revision = "0004"

KEY = BigInteger().with_variant(Integer, "sqlite")

SQLITE = [
    f"""CREATE TRIGGER event_{kind} AFTER {action} ON events BEGIN
        INSERT INTO changes (model, event, kind) VALUES ({row}.model, {row}.id, '{kind}');
    END"""
    for kind, action, row in [
        ("added", "INSERT", "new"),
        ("labelled", "UPDATE OF label", "new"),
        ("deleted", "DELETE", "old"),
    ]
]

COLUMNS = 'model, event_id, at, version, policy, score, decision, label, "row", grounds, features'
POSTGRESQL = [
    """CREATE FUNCTION note_added() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO changes (txid, model, event, kind) SELECT txid_current(), model, id, 'added' FROM added ORDER BY id;
        RETURN NULL;
    END $$""",
    """CREATE FUNCTION note_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO changes (txid, model, event, kind) VALUES (txid_current(), old.model, old.id, TG_ARGV[0]);
        RETURN NULL;
    END $$""",
    """CREATE TRIGGER event_added AFTER INSERT ON events REFERENCING NEW TABLE AS added
        FOR EACH STATEMENT EXECUTE FUNCTION note_added()""",
    """CREATE TRIGGER event_labelled AFTER UPDATE OF label ON events
        FOR EACH ROW EXECUTE FUNCTION note_change('labelled')""",
    "CREATE TRIGGER event_deleted AFTER DELETE ON events FOR EACH ROW EXECUTE FUNCTION note_change('deleted')",
    # Returns the positions in the batch, from 1, of the events that it did not store.
    # The shared lock on the version makes a deletion of the model come wholly before or wholly after the batch.
    # Keys follow the batch's order, but rows go in by event id, so that two batches cannot deadlock.
    f"""CREATE FUNCTION insert_events(model_name text, model_version integer, batch json) RETURNS bigint[]
    LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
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
    END $$""",
]


def upgrade() -> None:
    op.add_column("events", Column("features", String))
    op.create_table(
        "changes",
        Column("id", KEY, primary_key=True),
        Column("txid", BigInteger),
        Column("model", String, nullable=False),
        Column("event", KEY, nullable=False),
        Column("kind", String, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_changes_txid", "changes", ["txid"], sqlite_where=text("txid IS NOT NULL"))
    for statement in SQLITE if op.get_bind().dialect.name == "sqlite" else POSTGRESQL:
        op.execute(statement)
