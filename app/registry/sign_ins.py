"""A browser's sign-in: a random token that stands for a key, until it expires or the key is revoked.

Only a keyed hash of the two is stored, from which neither the token nor the key can be guessed.
The token in a sign-in link is hashed for another purpose, so it is no cookie, and a cookie is no link.
"""

import hmac
import secrets
from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import delete, select

from app.registry.db.database import Database
from app.registry.orm import SignIn, now

LIFETIME = timedelta(hours=12)
LINK_LIFETIME = timedelta(minutes=15)


class SignIns:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, key_hash: str) -> str:
        """Returns a token for a cookie."""
        return self._new_token(key_hash, LIFETIME)

    def begin_link(self, key_hash: str) -> str:
        """Returns a token for a link that works once."""
        return self._new_token(_link_subject(key_hash), LINK_LIFETIME)

    def use_link(self, token: str, key_hashes: Iterable[str]) -> str | None:
        """Uses up a link's token. Returns the hash of the key that it stood for, if that is among `key_hashes`."""
        hash_by_proof = {_proof(token, _link_subject(key_hash)): key_hash for key_hash in key_hashes}
        statement = delete(SignIn).where(SignIn.proof.in_(hash_by_proof), SignIn.expires_at > now())
        used = self._database.commit(statement.returning(SignIn.proof))
        return hash_by_proof[used[0].proof] if used else None

    def find_key_hash(self, token: str, key_hashes: Iterable[str]) -> str | None:
        """The hash of the key that a cookie's token stands for, if that is among `key_hashes`."""
        hash_by_proof = {_proof(token, key_hash): key_hash for key_hash in key_hashes}
        query = select(SignIn.proof).where(SignIn.proof.in_(hash_by_proof), SignIn.expires_at > now())
        with self._database.reading() as session:
            proof = session.scalar(query)
        return hash_by_proof[proof] if proof else None

    def end(self, token: str, key_hashes: Iterable[str]) -> None:
        proofs = [_proof(token, key_hash) for key_hash in key_hashes]
        self._database.commit(delete(SignIn).where(SignIn.proof.in_(proofs)))

    def _new_token(self, subject: str, lifetime: timedelta) -> str:
        token = secrets.token_hex(32)  # hex, because a terminal would leave a last "-" out of a link
        with self._database.unit_of_work() as unit:
            unit.write(delete(SignIn).where(SignIn.expires_at < now()))
            unit.add(SignIn(proof=_proof(token, subject), expires_at=now() + lifetime))
        return token


def _link_subject(key_hash: str) -> str:
    return f"link {key_hash}"


def _proof(token: str, subject: str) -> str:
    return hmac.new(token.encode(), subject.encode(), "sha256").hexdigest()
