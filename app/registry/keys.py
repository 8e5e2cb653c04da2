"""API keys. Only their hashes are stored; a key is 256 random bits, so a fast hash is enough."""

import hashlib
import secrets
from collections.abc import Callable

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.errors import NotFoundError, quoted
from app.registry.db.database import Database, next_number
from app.registry.orm import ApiKey, KeyScope, now
from app.registry.snapshot import REVISION, changing_snapshot

FIRST_KEY_NAME = "first start"


def key_hash(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, scope: KeyScope) -> str:
        """The new key. It cannot be read again."""
        with changing_snapshot(self._database) as session:
            return _add(session, name, scope)

    def ensure_admin(self, save: Callable[[str], None]) -> list[str]:
        """The hashes of the active admin keys that it found. If none, it makes one and passes that to `save`.

        Writers take turns, so replicas that start together make one key. It is saved before it is committed,
        so a crash cannot leave an active key that nobody has.
        """
        active = select(ApiKey.sha256).where(ApiKey.scope == "admin", ApiKey.revoked_at.is_(None))
        with self._database.writing() as session:
            hashes = list(session.scalars(active.order_by(ApiKey.created_at)))
            if not hashes:
                save(_add(session, FIRST_KEY_NAME, "admin"))
                next_number(session, REVISION)
        return hashes

    def all(self) -> list[ApiKey]:
        with self._database.reading() as session:
            return list(session.scalars(select(ApiKey).order_by(ApiKey.created_at)))

    def revoke(self, identifier: str) -> None:
        with changing_snapshot(self._database) as session:
            if not (key := session.get(ApiKey, identifier)):
                raise NotFoundError(f"There is no key with the id {quoted(identifier)}. See `oddsmith keys list`.")
            key.revoked_at = key.revoked_at or now()


def _add(session: Session, name: str, scope: KeyScope) -> str:
    identifier = secrets.token_hex(4)
    key = f"odd_{identifier}_{secrets.token_urlsafe(32)}"
    session.add(ApiKey(id=identifier, name=name, scope=scope, sha256=key_hash(key.encode())))
    return key
