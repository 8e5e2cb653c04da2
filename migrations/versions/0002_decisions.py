"""Policies, the event log, and the monitor's latest figures."""

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    DateTime,
    Double,
    Integer,
    PrimaryKeyConstraint,
    String,
    UniqueConstraint,
)

revision = "0002"
down_revision = "0001"

EVENT_NUMBER = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    op.add_column("aliases", Column("cursor", EVENT_NUMBER, nullable=False, server_default="0"))
    op.add_column("jobs", Column("warning", String))
    op.create_table(
        "policies",
        Column("model", String),
        Column("number", Integer),
        Column("version", Integer, nullable=False),
        Column("request", JSON, nullable=False),
        Column("rule", JSON, nullable=False),
        Column("outcome", JSON),
        Column("derived_from", Integer),
        Column("created_at", DateTime, nullable=False),
        PrimaryKeyConstraint("model", "number", name="pk_policies"),
    )
    op.create_table(
        "events",
        Column("id", EVENT_NUMBER, primary_key=True),
        Column("model", String, nullable=False),
        Column("event_id", String, nullable=False),
        Column("at", Double, nullable=False),
        Column("version", Integer, nullable=False),
        Column("policy", Integer, nullable=False),
        Column("score", Double, nullable=False),
        Column("decision", String, nullable=False),
        Column("label", String),
        Column("labelled_at", Double),
        Column("shadow_version", Integer),
        Column("shadow_score", Double),
        Column("row", String, nullable=False),
        Column("grounds", String, nullable=False),
        UniqueConstraint("model", "event_id", name="uq_events_model"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_events_time", "events", ["model", "at", "version"])
    op.create_index("ix_events_decision", "events", ["model", "decision", "at"])
    op.create_table(
        "figures",
        Column("model", String),
        Column("windows", JSON, nullable=False),
        PrimaryKeyConstraint("model", name="pk_figures"),
    )
