"""Data sets, jobs, model versions, aliases and keys."""

from alembic import op
from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKeyConstraint,
    Integer,
    PrimaryKeyConstraint,
    String,
    UniqueConstraint,
)

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "counters",
        Column("name", String),
        Column("value", Integer, nullable=False),
        PrimaryKeyConstraint("name", name="pk_counters"),
    )
    op.create_table(
        "datasets",
        Column("name", String),
        Column("version", Integer),
        Column("file", String, nullable=False),
        Column("sha256", String, nullable=False),
        Column("profile", JSON, nullable=False),
        Column("created_at", DateTime, nullable=False),
        PrimaryKeyConstraint("name", "version", name="pk_datasets"),
    )
    op.create_table(
        "jobs",
        Column("id", String),
        Column("model", String, nullable=False),
        Column("dataset", String, nullable=False),
        Column("dataset_version", Integer, nullable=False),
        Column("request", JSON, nullable=False),
        Column("status", String, nullable=False, index=True),
        Column("stage", String, nullable=False),
        Column("progress", Double, nullable=False),
        Column("attempt", Integer, nullable=False),
        Column("heartbeat_at", DateTime),
        Column("version", Integer),
        Column("live", Boolean, nullable=False),
        Column("error", String),
        Column("created_at", DateTime, nullable=False),
        Column("finished_at", DateTime),
        PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_table(
        "model_versions",
        Column("name", String),
        Column("version", Integer),
        Column("file", String, nullable=False),
        Column("held_out_file", String, nullable=False),
        Column("card", JSON, nullable=False),
        Column("report", JSON, nullable=False),
        Column("created_at", DateTime, nullable=False),
        PrimaryKeyConstraint("name", "version", name="pk_model_versions"),
    )
    op.create_table(
        "aliases",
        Column("model", String),
        Column("alias", String),
        Column("version", Integer, nullable=False),
        PrimaryKeyConstraint("model", "alias", name="pk_aliases"),
        ForeignKeyConstraint(
            ["model", "version"], ["model_versions.name", "model_versions.version"], name="fk_aliases_model"
        ),
    )
    op.create_table(
        "alias_changes",
        Column("id", Integer),
        Column("model", String, nullable=False, index=True),
        Column("alias", String, nullable=False),
        Column("version", Integer),
        Column("previous", Integer),
        Column("at", DateTime, nullable=False),
        PrimaryKeyConstraint("id", name="pk_alias_changes"),
    )
    op.create_table(
        "api_keys",
        Column("id", String),
        Column("name", String, nullable=False),
        Column("scope", String, nullable=False),
        Column("sha256", String, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("revoked_at", DateTime),
        PrimaryKeyConstraint("id", name="pk_api_keys"),
        UniqueConstraint("sha256", name="uq_api_keys_sha256"),
    )
