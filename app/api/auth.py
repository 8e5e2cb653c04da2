"""The key check, which the fast lane and the routes share."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request

from app.core.errors import ForbiddenError, UnauthorizedError
from app.registry.keys import key_hash
from app.registry.orm import KeyScope
from app.registry.snapshot import Caller, RegistrySnapshot
from app.settings import Settings, is_loopback

SIGN_IN_COOKIE = "oddsmith_sign_in"
_PROXY_HEADERS = {b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip", b"via"}


SETTINGS_ADMIN = Caller(None, "ODDSMITH_ADMIN_KEY", "admin")
ANONYMOUS = Caller(None, "--no-auth", "admin")


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CallerDep = Annotated[Caller, Depends(_caller)]  # for any route that is not public


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self._admin_hash = settings.admin_key and key_hash(settings.admin_key.get_secret_value().encode())
        self._no_auth = settings.no_auth

    def scopes(self, snapshot: RegistrySnapshot) -> dict[str, KeyScope]:
        """The scope of each valid key, by the key's hash."""
        scopes = {hashed: caller.scope for hashed, caller in snapshot.callers.items()}
        return {**scopes, self._admin_hash: "admin"} if self._admin_hash else scopes

    def check(
        self,
        raw_headers: Iterable[tuple[bytes, bytes]],
        scopes: tuple[KeyScope, ...],
        snapshot: RegistrySnapshot,
        signed_in_hash: str | None = None,
    ) -> Caller:
        """Returns who is calling, or raises unless their key is `admin` or has one of `scopes`.

        `signed_in_hash` is the hash of the key that a browser has signed in with. A bearer key overrides it.
        """
        headers = dict(raw_headers)
        if self._no_auth:
            _require_local_call(headers)
            return ANONYMOUS
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        hashed = key_hash(key.strip()) if scheme.lower() == b"bearer" else signed_in_hash
        if hashed is None:
            raise UnauthorizedError(
                "Send an API key in the header `Authorization: Bearer KEY`. "
                "The service keeps its first key in the file admin.key in its data directory.",
                code="missing_key",
            )
        if hashed == self._admin_hash:
            return SETTINGS_ADMIN
        caller = snapshot.callers.get(hashed)
        if caller is None:
            raise UnauthorizedError("The API key is unknown, or has been revoked.", code="invalid_key")
        if caller.scope != "admin" and caller.scope not in scopes:
            needed = " or ".join(f"`{scope}`" for scope in scopes)
            raise ForbiddenError(
                f"This call needs a key with the scope {needed}, and this key has `{caller.scope}`.",
                code="insufficient_scope",
            )
        return caller


def may_decide_with(caller: Caller, ref: str, snapshot: RegistrySnapshot) -> bool:
    """A checkout's key must not choose a version with a laxer policy."""
    return caller.scope != "score" or snapshot.is_live(ref)


def is_same_origin(headers: Mapping[str, str]) -> bool:
    """Another site's page can send a request with the user's cookie, but the browser says where it came from."""
    if site := headers.get("sec-fetch-site"):  # unlike Origin, this survives a proxy that rewrites Host
        return site == "same-origin"  # another port of this host is only "same-site"
    return "origin" in headers and headers["origin"].partition("://")[2] == headers.get("host")


def refuse_cross_origin(headers: Mapping[str, str]) -> None:
    is_from_browser = "sec-fetch-site" in headers or "origin" in headers
    if is_from_browser and not is_same_origin(headers):
        raise ForbiddenError(
            "The form came from another site. Behind a proxy, pass the Host header on.", code="cross_origin"
        )


def _require_local_call(headers: dict[bytes, bytes]) -> None:
    """A web page can make a browser call localhost, but cannot hide where the call came from."""
    host = headers.get(b"host", b"")
    origin = b"http://" + host
    if headers.get(b"origin", origin) != origin or not _PROXY_HEADERS.isdisjoint(headers) or not _is_loopback(host):
        raise ForbiddenError(
            "With --no-auth, the service answers only direct calls to localhost, not proxies, "
            "other host names or other sites' pages. Start it without that flag, and send a key.",
            code="not_local",
        )


@lru_cache(maxsize=16)
def _is_loopback(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode()}").hostname or "")
    except ValueError:
        return False
