"""The console's sign-ins."""

from alembic import op
from sqlalchemy import Column, DateTime, PrimaryKeyConstraint, String

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        Column("proof", String),
        Column("expires_at", DateTime, nullable=False),
        PrimaryKeyConstraint("proof", name="pk_sign_ins"),
    )
