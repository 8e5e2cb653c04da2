"""API keys. Only their hashes are stored; a key is 256 random bits, so a fast hash is enough."""

import hashlib
import secrets
from collections.abc import Callable

from pydantic import JsonValue
from sqlalchemy import select, update

from app.core.errors import NotFoundError, quoted
from app.registry.audit import audit
from app.registry.db.counters import increment
from app.registry.db.database import Database
from app.registry.orm import ApiKey, KeyScope, now
from app.registry.snapshot import REVISION_COUNTER, changing_snapshot

FIRST_KEY_NAME = "first start"


def key_hash(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, scope: KeyScope, model: str | None = None) -> str:
        """Returns the new key. It cannot be read again."""
        key, row = _new_key(name, scope, model)
        with changing_snapshot(self._database) as unit:
            unit.add(row)
            unit.write(audit("key.create", name, after=_summary(row)))
        return key

    def ensure_admin(self, save: Callable[[str], None]) -> list[str]:
        """Returns the hashes of the active, unlimited admin keys. With none, it makes one and passes that to `save`.

        Replicas that start together make one key. It is saved before it is committed,
        so a crash cannot leave an active key that nobody has.
        """
        active = select(ApiKey.sha256).where(ApiKey.scope == "admin", ApiKey.revoked_at.is_(None))
        active = active.where(ApiKey.model.is_(None)).order_by(ApiKey.created_at)
        if found := self._database.query(active):
            return [hashed for (hashed,) in found]
        with self._database.exclusive() as session:
            hashes = list(session.scalars(active))
            if not hashes:
                key, row = _new_key(FIRST_KEY_NAME, "admin")
                save(key)
                session.add(row)
                session.execute(audit("key.create", row.name, after=_summary(row)))
                session.execute(increment(REVISION_COUNTER))
        return hashes

    def all(self) -> list[ApiKey]:
        with self._database.reading() as session:
            return list(session.scalars(select(ApiKey).order_by(ApiKey.created_at)))

    def revoke(self, key_id: str) -> None:
        with changing_snapshot(self._database) as unit:
            row = unit.session.get(ApiKey, key_id)
            if row is None:
                raise NotFoundError(
                    f"There is no key with the id {quoted(key_id)}. See `oddsmith keys list`.", code="key_not_found"
                )
            unit.write(update(ApiKey).where(ApiKey.id == key_id, ApiKey.revoked_at.is_(None)).values(revoked_at=now()))
            if row.revoked_at is None:
                unit.write(audit("key.revoke", row.name, before=_summary(row)))


def _summary(row: ApiKey) -> JsonValue:
    return {"id": row.id, "scope": row.scope, "model": row.model}


def _new_key(name: str, scope: KeyScope, model: str | None = None) -> tuple[str, ApiKey]:
    key_id = secrets.token_hex(4)
    key = f"odd_{key_id}_{secrets.token_urlsafe(32)}"
    return key, ApiKey(id=key_id, name=name, scope=scope, model=model, sha256=key_hash(key.encode()))
