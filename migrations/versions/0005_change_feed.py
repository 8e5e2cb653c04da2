"""The event log's change feed, which triggers fill, and the function that stores a batch of events on PostgreSQL."""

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
    # The shared lock on the policy makes a deletion of the model come wholly before or wholly after the batch.
    # Keys follow the batch's order, but rows go in by event id, so that two batches cannot deadlock.
    """CREATE FUNCTION insert_events(model_name text, policy_number integer, batch json) RETURNS bigint[]
    LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
    DECLARE
        skipped bigint[];
    BEGIN
        WITH given AS (
            SELECT nextval('events_id_seq') AS key, * FROM json_populate_recordset(NULL::events, batch) WITH ORDINALITY
        ), stored AS (
            INSERT INTO events (id, model, event_id, at, version, policy, score, decision, "row", grounds)
            SELECT key, model, event_id, at, version, policy, score, decision, "row", grounds FROM given
            WHERE EXISTS (SELECT FROM policies WHERE model = model_name AND number = policy_number FOR KEY SHARE)
            ORDER BY event_id
            ON CONFLICT (model, event_id) DO NOTHING
            RETURNING id
        )
        SELECT ARRAY(SELECT ordinality FROM given WHERE key NOT IN (SELECT id FROM stored)) INTO skipped;
        RETURN skipped;
    END $$""",
]


def upgrade() -> None:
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
