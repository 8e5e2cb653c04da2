"""Lists of values, such as stolen cards.

Rules look values up in the database, once for each batch of decisions. So no process holds a list, and a change holds
everywhere as soon as it commits.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import msgspec
from sqlalchemy import (
    JSON,
    ColumnElement,
    Executable,
    String,
    bindparam,
    column,
    delete,
    func,
    literal,
    select,
    true,
    tuple_,
)
from sqlalchemy.orm import Session

from app.core.errors import ConflictError, NotFoundError, did_you_mean, format_list, quoted
from app.registry.audit import audit
from app.registry.db.counters import increment
from app.registry.db.database import Database
from app.registry.db.pacing import paced
from app.registry.db.unit_of_work import retry_if_stale
from app.registry.documents.rules import lists_in
from app.registry.orm import ListItem, ValueList
from app.registry.overwriting import DELETIONS_COUNTER
from app.registry.snapshot import read_snapshot

BLOCK_SIZE = 10_000


class NewItem(NamedTuple):
    value: str
    reason: str | None
    expires_at: float | None


class ListSummary(NamedTuple):
    name: str
    items: int
    created_at: datetime


def _is_current(now: float | ColumnElement[float]) -> ColumnElement[bool]:
    return ListItem.expires_at.is_(None) | (ListItem.expires_at > now)


class Lists:
    def __init__(self, database: Database) -> None:
        self._database = database
        # The values go as one JSON text, so that a statement is built once, and not for each of them.
        entries = database.dialect.json_elements(bindparam("entries", type_=String))
        entry = entries.table_valued(column("value", JSON)).c.value
        pairs = select(entry[0].as_string(), entry[1].as_string())
        is_wanted = tuple_(ListItem.list_name, ListItem.folded).in_(pairs)
        self._look_up = select(ListItem.list_name, ListItem.value).where(is_wanted, _is_current(bindparam("now")))

    def look_up(self, wanted: Collection[tuple[str, str]]) -> defaultdict[str, set[str]]:
        """From pairs of a list and a value to each list's items that equal one of those but for case."""
        found = defaultdict[str, set[str]](set)
        if wanted:
            entries = msgspec.json.encode([(name, value.casefold()) for name, value in wanted]).decode()
            for name, value in self._database.query(self._look_up, {"entries": entries, "now": time.time()}):
                found[name].add(value)
        return found

    def add(self, name: str, items: Iterable[NewItem], count: int) -> None:
        """Makes the list if it is new. An item replaces the one with its value. Many take a commit for each chunk."""
        create = self._database.dialect.insert(ValueList).values(name=name, created_at=self._database.now())
        first = [create.on_conflict_do_nothing(), audit("list.add", name, after={"items": count})]
        remaining = iter(items)
        while block := list(islice(remaining, BLOCK_SIZE)):
            for chunk in paced(block):
                self._database.commit(*first, self._upsert(name, chunk))
                first = []
        if first:
            self._database.commit(*first)

    def _upsert(self, name: str, items: Sequence[NewItem]) -> Executable:
        """The items go as one JSON text, since a statement with a parameter for each would take long to build."""
        by_value = sorted({item.value: (item.value.casefold(), *item) for item in items}.values())  # for locks' order
        dialect = self._database.dialect
        item = (
            dialect.json_elements(literal(msgspec.json.encode(by_value).decode()))
            .table_valued(column("value", JSON))
            .c.value
        )
        texts = (item[position].as_string() for position in range(3))
        rows = select(literal(name), *texts, item[3].as_float(), literal(time.time())).where(true())
        insert = dialect.insert(ListItem).from_select(
            ["list_name", "folded", "value", "reason", "expires_at", "added_at"], rows
        )
        changes = {field: insert.excluded[field] for field in ("reason", "expires_at", "added_at")}
        return insert.on_conflict_do_update(index_elements=["list_name", "folded", "value"], set_=changes)

    def remove(self, name: str, values: Iterable[str], count: int) -> int:
        """Removes each value in every case that it is listed in. Returns how many items that were."""
        self.check_exists(name)
        first = [audit("list.remove", name, after={"items": count})]
        removed = 0
        remaining = map(str.casefold, values)
        while block := list(islice(remaining, BLOCK_SIZE)):
            for chunk in paced(block):
                removed += self._delete(ListItem.list_name == name, ListItem.folded.in_(chunk), first=first)
                first = []
        return removed

    def delete(self, name: str) -> None:
        """The items go first, so that a list of the same name can never inherit any."""
        with self._database.reading() as session:
            self._check_unused(session, name)
        self._purge(ListItem.list_name == name)
        self._forget(name)

    @retry_if_stale
    def _forget(self, name: str) -> None:
        with self._database.unit_of_work() as unit:
            unit.guard(f"list:{name}")
            self._check_unused(unit.session, name)
            unit.write(delete(ListItem).where(ListItem.list_name == name))
            unit.write(delete(ValueList).where(ValueList.name == name), audit("list.delete", name))

    def _check_unused(self, session: Session, name: str) -> None:
        self.check_exists(name)
        revisions = read_snapshot(session).rules.values()
        if users := [revision.model for revision in revisions if name in lists_in(revision.rules)]:
            message = f"The rules of {format_list(users)} use the list {quoted(name)}. Change them first."
            raise ConflictError(message, code="list_in_use")

    def purge_expired(self) -> None:
        self._purge(ListItem.expires_at <= time.time())

    def _purge(self, condition: ColumnElement[bool]) -> None:
        while found := self._database.query(
            select(ListItem.list_name, ListItem.folded).where(condition).limit(BLOCK_SIZE)
        ):
            for chunk in paced(found):
                names, folded = ({row[position] for row in chunk} for position in (0, 1))
                self._delete(ListItem.list_name.in_(names), ListItem.folded.in_(folded), condition)

    def _delete(self, *conditions: ColumnElement[bool], first: Sequence[Executable] = ()) -> int:
        statement = delete(ListItem).where(*conditions).returning(literal(1))
        return len(self._database.commit(*first, increment(DELETIONS_COUNTER), statement, frees_space=True))

    def names(self) -> list[str]:
        return [name for (name,) in self._database.query(select(ValueList.name))]

    def check_exists(self, name: str) -> None:
        if name not in (names := self.names()):
            raise NotFoundError(f"There is no list {quoted(name)}. {did_you_mean(name, names)}", code="list_not_found")

    def page(self, offset: int, limit: int) -> tuple[list[ListSummary], int]:
        count = select(func.count()).where(ListItem.list_name == ValueList.name, _is_current(time.time()))
        query = select(ValueList.name, count.scalar_subquery(), ValueList.created_at).order_by(ValueList.name)
        return [ListSummary(*row) for row in self._database.query(query.offset(offset).limit(limit))], len(self.names())

    def items(self, name: str, value: str | None, offset: int, limit: int) -> tuple[list[ListItem], int]:
        self.check_exists(name)
        query = select(ListItem).where(ListItem.list_name == name, _is_current(time.time()))
        if value is not None:
            query = query.where(ListItem.folded == value.casefold())
        return self._database.page(query.order_by(ListItem.folded, ListItem.value), offset, limit)
