"""The audit trail. A record commits with the change that it describes, and holds no row's values."""

from contextvars import ContextVar

from pydantic import JsonValue
from sqlalchemy import Executable, insert

from app.registry.orm import AuditRecord, now

ACTOR: ContextVar[str] = ContextVar("actor", default="oddsmith")  # the name of the key that is calling


def audit(action: str, subject: str, before: JsonValue = None, after: JsonValue = None) -> Executable:
    """The statement to commit with a change. An action is a thing and a verb, such as `rules.set`."""
    values = {"at": now(), "key": ACTOR.get(), "action": action, "subject": subject, "before": before, "after": after}
    return insert(AuditRecord).values(values).inline()
