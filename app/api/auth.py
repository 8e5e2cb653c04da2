"""Who may call what. The fast lane and the routes share this one check."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from app.core.errors import ForbiddenError, UnauthorizedError
from app.registry.keys import key_hash
from app.registry.orm import KeyScope
from app.registry.snapshot import RegistrySnapshot
from app.settings import Settings, is_loopback

SIGN_IN_COOKIE = "oddsmith_sign_in"
CONSOLE_PATH = re.compile(r"/(console(/.*)?)?", re.DOTALL)
_SCORING_PATH = re.compile(
    r"/v1/models/[^/]+/(predict|predict-file|decide|invocations)|/v2/models/[^/]+(/versions/[^/]+)?/infer"
)
_PUBLIC_PATH = re.compile(r"/(healthz|readyz|v2/health/(live|ready)|docs|openapi\.json|(docs|console)/assets/[^/]+)")
_FORWARDED = {b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip", b"via"}


def needed_scopes(method: str, path: str) -> tuple[KeyScope, ...]:
    """Any one of them will do. Whatever is not named here needs `admin`, so a new route starts out closed."""
    if path in ("/console/sign-in", "/console/sign-out"):
        return ()
    if method in ("GET", "HEAD"):
        if _PUBLIC_PATH.fullmatch(path):
            return ()
        return ("read", "score") if path.split("/")[1:2] == ["v2"] else ("read",)
    return ("score",) if method == "POST" and _SCORING_PATH.fullmatch(path) else ("admin",)


class Access:
    def __init__(self, settings: Settings) -> None:
        self._admin_hash = settings.admin_key and key_hash(settings.admin_key.get_secret_value().encode())
        self._no_auth = settings.no_auth

    def scopes(self, snapshot: RegistrySnapshot) -> dict[str, KeyScope]:
        """By the hash of each key that is valid."""
        return {**snapshot.scopes, self._admin_hash: "admin"} if self._admin_hash else snapshot.scopes

    def check(
        self,
        header_list: Iterable[tuple[bytes, bytes]],
        needed: tuple[KeyScope, ...],
        snapshot: RegistrySnapshot,
        hashed: str | None = None,
    ) -> KeyScope:
        """The caller's scope. `hashed` is the key that a browser has signed in with."""
        headers = dict(header_list)
        if self._no_auth:
            if not _is_local_call(headers):
                raise ForbiddenError(
                    "With --no-auth, the service answers only direct calls to localhost, not proxies, "
                    "other host names or other sites' pages. Start it without that flag, and send a key."
                )
            return "admin"
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            hashed = key_hash(key.strip())
        elif hashed is None:
            raise UnauthorizedError(
                "Send an API key in the header `Authorization: Bearer KEY`. "
                "The service keeps its first key in the file admin.key in its data directory."
            )
        scope: KeyScope | None = "admin" if hashed == self._admin_hash else snapshot.scopes.get(hashed)
        if scope is None:
            raise UnauthorizedError("The API key is unknown, or has been revoked.")
        if scope != "admin" and scope not in needed:
            raise ForbiddenError(f"This call needs a key with the scope `{needed[0]}`, and this key has `{scope}`.")
        return scope


def is_from_own_page(headers: Mapping[str, str]) -> bool:
    """Another site's page can send a request with the user's cookie, but the browser says where it came from."""
    if site := headers.get("sec-fetch-site"):  # unlike Origin, this survives a proxy that rewrites Host
        return site == "same-origin"  # another port of this host is only "same-site"
    return "origin" in headers and headers["origin"].partition("://")[2] == headers.get("host")


def refuse_other_sites(headers: Mapping[str, str]) -> None:
    is_from_browser = "sec-fetch-site" in headers or "origin" in headers
    if is_from_browser and not is_from_own_page(headers):
        raise ForbiddenError("The form came from another site. Behind a proxy, pass the Host header on.")


def _is_local_call(headers: dict[bytes, bytes]) -> bool:
    """A web page can make a browser call localhost, but cannot hide where the call came from."""
    host = headers.get(b"host", b"")
    is_same_origin = headers.get(b"origin", b"http://" + host) == b"http://" + host
    return is_same_origin and _FORWARDED.isdisjoint(headers) and _names_loopback(host)


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False
