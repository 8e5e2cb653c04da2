"""API keys. Only their hashes are stored; a key is 256 random bits, so a fast hash is enough."""

import hashlib
import secrets

from sqlalchemy import select

from app.core.errors import NotFoundError, quoted
from app.registry.database import Database
from app.registry.directory import changing_directory
from app.registry.tables import ApiKey, Scope, now


def key_hash(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, name: str, scope: Scope) -> str:
        """The new key. It cannot be read again."""
        identifier = secrets.token_hex(4)
        key = f"odd_{identifier}_{secrets.token_urlsafe(32)}"
        with changing_directory(self._database) as session:
            session.add(ApiKey(id=identifier, name=name, scope=scope, sha256=key_hash(key.encode())))
        return key

    def all(self) -> list[ApiKey]:
        with self._database.reading() as session:
            return list(session.scalars(select(ApiKey).order_by(ApiKey.created_at)))

    def revoke(self, identifier: str) -> None:
        with changing_directory(self._database) as session:
            if not (key := session.get(ApiKey, identifier)):
                raise NotFoundError(f"There is no key with the id {quoted(identifier)}. See `oddsmith keys list`.")
            key.revoked_at = key.revoked_at or now()
