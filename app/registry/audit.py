"""The audit trail. A record commits with the change that it describes, and holds no row's values.

An event's id counts as such a value, and so does its hash: it may be an e-mail address, and no erasure comes here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import NamedTuple

from pydantic import JsonValue
from sqlalchemy import Executable, func, insert, select

from app.registry.db.database import Database
from app.registry.orm import AuditRecord, now

COMMAND_LINE = "command line"
ACTOR: ContextVar[str] = ContextVar("actor", default="oddsmith")  # the name of the key that is calling


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """The changes in this block are recorded under `name`. Threads of anyio and asyncio inherit it; others do not."""
    token = ACTOR.set(name)
    try:
        yield
    finally:
        ACTOR.reset(token)


def audit(action: str, subject: str, before: JsonValue = None, after: JsonValue = None) -> Executable:
    """The statement to commit with a change. An action is a thing and a verb, such as `rules.set`."""
    values = {"at": now(), "key": ACTOR.get(), "action": action, "subject": subject, "before": before, "after": after}
    return insert(AuditRecord).values(values).inline()


class AuditFilter(NamedTuple):
    key: str | None = None
    action: str | None = None  # or only its thing, such as `rules`
    subject: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def read_trail(database: Database, selection: AuditFilter, offset: int, limit: int) -> tuple[list[AuditRecord], int]:
    """One page of the records, newest first, and their total count."""
    query = select(AuditRecord).order_by(AuditRecord.at.desc(), AuditRecord.id.desc())
    if selection.key is not None:
        query = query.where(AuditRecord.key == selection.key)
    if (action := selection.action) is not None:
        query = query.where(func.substr(AuditRecord.action + ".", 1, len(action) + 1) == f"{action}.")
    if selection.subject is not None:
        query = query.where(AuditRecord.subject == selection.subject)
    if selection.since:
        query = query.where(AuditRecord.at >= selection.since)
    if selection.until:
        query = query.where(AuditRecord.at < selection.until)
    return database.page(query, offset, limit)
