"""Finds events by what their rows hold, to list or erase them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Executable, Row, SQLColumnExpression, delete, or_, select, true

from app.core.arrays import blocks
from app.registry.db.counters import increment
from app.registry.db.database import Database
from app.registry.db.pacing import paced
from app.registry.events import FETCH_SIZE, KEYS_PER_QUERY, EventFilter, visible
from app.registry.orm import Event, JsonText, ListItem, RuleRevision
from app.registry.overwriting import DELETIONS_COUNTER


class Search:
    """No index covers rows, so a search reads them all. The database only narrows them down for the caller."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def mentioning(
        self, text: str, selection: EventFilter | None = None
    ) -> Iterator[Row[int, str, str, JsonText, str | None]]:
        """The key, model, id, row and note of events that may hold the text. Newest first, if there is a selection."""
        query = select(Event.id, Event.model, Event.event_id, Event.row, Event.verdict_note)
        query = query.where(_may_hold(text, Event.row, Event.event_id, Event.verdict_note))
        with self._database.reading() as session:
            if selection:
                query = query.where(*visible(session, selection)).order_by(Event.at.desc(), Event.id.desc())
            yield from session.connection().execute(query.execution_options(yield_per=FETCH_SIZE))

    def among(self, keys: Sequence[int], selection: EventFilter) -> list[int]:
        """Those of the model's own keys that the selection has, newest first."""
        _, *conditions = selection.conditions()  # with the model's, SQLite would walk its index
        query = select(Event.at, Event.id).where(*conditions)
        parts = (
            self._database.query(query.where(Event.id.in_(keys[part]))) for part in blocks(len(keys), KEYS_PER_QUERY)
        )
        return [key for _, key in sorted(((at, key) for part in parts for at, key in part), reverse=True)]

    def events(self, keys: Sequence[int]) -> list[Event]:
        """In the order of the keys."""
        with self._database.reading() as session:
            found = {event.id: event for event in session.scalars(select(Event).where(Event.id.in_(keys)))}
        return [found[key] for key in keys if key in found]

    def erase(self, keys: Sequence[int], record: Executable) -> None:
        """Deletes the events, one chunk to a commit. The first also commits the audit's `record`."""
        first = [record]
        for chunk in paced(sorted(keys)) if keys else [[]]:
            deletion = delete(Event).where(Event.id.in_(chunk))
            self._database.commit(*first, deletion, increment(DELETIONS_COUNTER), frees_space=True)
            first = []

    def list_items(self, text: str) -> Sequence[Row[str, str, str | None]]:
        """The list, value and reason of the items that may hold the text."""
        query = select(ListItem.list_name, ListItem.value, ListItem.reason)
        return self._database.query(query.where(_may_hold(text, ListItem.value, ListItem.reason)))

    def rule_revisions(self) -> list[RuleRevision]:
        with self._database.reading() as session:
            return list(session.scalars(select(RuleRevision)))


def _may_hold(text: str, *columns: SQLColumnExpression[Any]) -> ColumnElement[bool]:
    """By its longest run of plain letters and digits, which no case, escape or other spelling can hide."""
    run = max(re.findall(r"[A-Za-z0-9]+", text), key=len, default="")
    return or_(*(column.icontains(run) for column in columns)) if run else true()
