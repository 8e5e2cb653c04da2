"""What each route declares beside itself: the keys that may call it, and its kind of body.

The middleware must know both before FastAPI runs, because a key is checked before any body is read.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from fastapi import APIRouter
from fastapi.routing import APIRoute

from app.api.middleware.capacity import Pool
from app.api.middleware.reach import Reach, own_model
from app.api.service import Service
from app.registry.orm import KeyScope
from app.scoring.scorer import Scorer

BodyKind = Literal["json", "form", "upload", "event", "prediction"]
Header = tuple[bytes, bytes]
Answer = tuple[bytes, list[Header]]  # a response's body and headers
ScoringHandler = Callable[[Service, Scorer, bytes, Iterable[Header]], Awaitable[Answer]]
Endpoint = TypeVar("Endpoint", bound=Callable[..., object])


@dataclass(frozen=True)
class Declaration:
    scopes: tuple[KeyScope, ...]  # any one will do, and so will `admin`. Empty for a public route
    body: BodyKind = "json"
    fast_lane: ScoringHandler | None = None
    reach: Reach = own_model

    @property
    def pool(self) -> Pool:
        """Whose slots a request takes."""
        if "score" not in self.scopes:
            return "other"
        if self.body == "upload":
            return "predict-file"
        return "decide" if self.body == "event" else "predict"

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["declaration"] = self
        return endpoint


def requires(
    scope: KeyScope,
    *other_scopes: KeyScope,
    body: BodyKind = "json",
    fast_lane: ScoringHandler | None = None,
    reach: Reach = own_model,
) -> Declaration:
    """A decorator for a route that needs a key with one of these scopes. `body` chooses the size limit.

    With `fast_lane`, most requests skip FastAPI and go straight to that handler, which the route must call too.
    The path's parameters, joined by `@`, must then be a model reference.

    `reach` checks a key that is limited to a model. By default, that gets only the paths under its own model.
    """
    return Declaration((scope, *other_scopes), body, fast_lane, reach)


def public(body: BodyKind = "json") -> Declaration:
    """A decorator for a route that needs no key."""
    return Declaration((), body)


def is_under(prefix: str, path: str) -> bool:
    return path == prefix or path.startswith(f"{prefix}/")


class DeclaredRoute(NamedTuple):
    method: str
    path: str  # the template, such as `/v1/models/{ref}/predict`
    pattern: re.Pattern[str]  # the router's own
    operation_id: str
    declaration: Declaration


class RouteTable:
    """Finds a request's declaration. `public_paths` are what libraries serve, which has no endpoint to decorate."""

    def __init__(self, routers: Iterable[APIRouter], public_paths: Iterable[str], public_folders: Iterable[str]):
        self.routes = [
            DeclaredRoute(method, route.path, route.path_regex, route.name, _declaration_of(route))
            for router in routers
            for route in router.routes
            if isinstance(route, APIRoute)
            for method in route.methods or ()
        ]
        self._by_method: dict[str, list[DeclaredRoute]] = defaultdict(list)
        for route in self.routes:
            self._by_method[route.method].append(route)
        self._public_paths = set(public_paths)
        self._public_folders = set(public_folders)

    def find(self, method: str, path: str) -> tuple[Declaration, dict[str, str]]:
        """Also returns the path's parameters."""
        if method == "HEAD":
            method = "GET"
        for route in self._by_method.get(method, ()):
            if match := route.pattern.match(path):
                return route.declaration, match.groupdict()
        return self._without_route(method, path), {}

    def _without_route(self, method: str, path: str) -> Declaration:
        """A request that matches no route needs a key too, so a stranger cannot tell a 404 from a real route."""
        if method != "GET":
            return requires("admin")
        if path in self._public_paths or path.rpartition("/")[0] in self._public_folders:
            return public()
        return requires("read", "score") if is_under("/v2", path) else requires("read")


def _declaration_of(route: APIRoute) -> Declaration:
    declaration: Declaration | None = vars(route.endpoint).get("declaration")
    if declaration is None:
        raise TypeError(f"The route {route.path} declares no scope. Decorate it with `requires` or `public`.")
    return declaration
