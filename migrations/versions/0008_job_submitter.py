"""Who submitted a job, and the audit trail's order."""

from alembic import op
from sqlalchemy import Column, String

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("jobs", Column("submitted_by", String, nullable=False, server_default="oddsmith"))
    op.create_index("ix_audit_records_at", "audit_records", ["at"])
