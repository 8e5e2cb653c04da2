"""Rules. They belong to a model's name, and each change is a numbered revision."""

from pydantic import JsonValue
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.errors import InvalidInputError, quoted
from app.registry.audit import audit
from app.registry.db.database import Database
from app.registry.db.unit_of_work import retry_if_stale
from app.registry.documents.rules import lists_in
from app.registry.orm import RuleRevision, ValueList
from app.registry.snapshot import changing_snapshot, read_snapshot


class Rules:
    def __init__(self, database: Database) -> None:
        self._database = database

    @retry_if_stale
    def set(self, revision: RuleRevision) -> RuleRevision:
        """Stores the rules under their model's next number."""
        with changing_snapshot(self._database, revision.model) as unit:
            read_snapshot(unit.session).resolve(revision.model)
            for name in sorted(lists_in(revision.rules)):
                unit.guard(f"list:{name}")
                if unit.session.get(ValueList, name) is None:
                    raise InvalidInputError(f"The list {quoted(name)} has just been deleted.", code="list_not_found")
            before = _in_force(unit.session, revision.model)
            revision.revision = unit.next_number(f"rules:{revision.model}")
            unit.add(revision)
            unit.write(audit("rules.set", revision.model, _summary(before) if before else None, _summary(revision)))
        return revision

    def in_force(self, model: str) -> RuleRevision | None:
        with self._database.reading() as session:
            return _in_force(session, model)

    def page(self, model: str, offset: int, limit: int) -> tuple[list[RuleRevision], int]:
        query = select(RuleRevision).where(RuleRevision.model == model).order_by(RuleRevision.revision)
        return self._database.page(query, offset, limit)


def _in_force(session: Session, model: str) -> RuleRevision | None:
    query = select(RuleRevision).where(RuleRevision.model == model)
    return session.scalar(query.order_by(RuleRevision.revision.desc()).limit(1))


def _summary(revision: RuleRevision) -> JsonValue:
    """Conditions and names may hold a row's values, so the record only points to them."""
    return {"revision": revision.revision, "rules": len(revision.rules)}
