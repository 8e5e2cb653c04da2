"""How each model's labels arrive."""

from alembic import op
from sqlalchemy import Column, PrimaryKeyConstraint, String

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "labellings",
        Column("model", String),
        Column("legitimate_after", String, nullable=False),
        PrimaryKeyConstraint("model", name="pk_labellings"),
    )
