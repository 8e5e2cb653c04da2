"""A browser's sign-in: a random token that stands for a key, until it expires or the key is revoked.

Only a keyed hash of the two is stored, from which neither the token nor the key can be guessed.
"""

import hmac
import secrets
from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import delete, select

from app.registry.database import Database
from app.registry.tables import SignIn, now

LIFETIME = timedelta(hours=12)


class SignIns:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, key_hash: str) -> str:
        token = secrets.token_urlsafe(32)
        with self._database.writing() as session:
            session.execute(delete(SignIn).where(SignIn.expires_at < now()))
            session.add(SignIn(proof=_proof(token, key_hash), expires_at=now() + LIFETIME))
        return token

    def key_of(self, token: str, key_hashes: Iterable[str]) -> str | None:
        """Which of these keys the token stands for."""
        keys = {_proof(token, key_hash): key_hash for key_hash in key_hashes}
        with self._database.reading() as session:
            proof = session.scalar(select(SignIn.proof).where(SignIn.proof.in_(keys), SignIn.expires_at > now()))
        return proof and keys[proof]

    def end(self, token: str, key_hashes: Iterable[str]) -> None:
        with self._database.writing() as session:
            session.execute(delete(SignIn).where(SignIn.proof.in_([_proof(token, own) for own in key_hashes])))


def _proof(token: str, key_hash: str) -> str:
    return hmac.new(token.encode(), key_hash.encode(), "sha256").hexdigest()
