"""Deleted models that are still to be purged; how often a job was handed back, and the field that it failed on."""

from alembic import op
from sqlalchemy import JSON, Column, Integer, PrimaryKeyConstraint, String

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", Column("releases", Integer, nullable=False, server_default="0"))
    op.add_column("jobs", Column("error_field", String))
    op.create_table(
        "deleted_models",
        Column("name", String),
        Column("last_version", Integer),
        Column("files", JSON, nullable=False),
        PrimaryKeyConstraint("name", "last_version", name="pk_deleted_models"),
    )
