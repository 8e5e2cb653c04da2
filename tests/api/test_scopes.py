import pytest
from fastapi import APIRouter

from app.api.declarations import RouteTable
from app.console.site import PAGES
from app.server import ROUTERS

TABLE = RouteTable([module.router for module in (*ROUTERS, *PAGES)], [], [])
PUBLIC = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "/console/sign-in", "/console/sign-out"}
SCORING = {
    "/v1/models/{ref}/predict": "prediction",
    "/v1/models/{ref}/invocations": "prediction",
    "/v2/models/{ref}/infer": "prediction",
    "/v2/models/{name}/versions/{version}/infer": "prediction",
    "/v1/models/{ref}/decide": "event",
    "/v1/models/{ref}/predict-file": "upload",
}
UPLOADS = {"/v1/datasets", "/console/datasets", "/v1/models/{name}/labels", "/v1/models/{name}/events"}
UPLOADS |= {"/v1/lists/{list}/items", "/v1/lists/{list}/items/remove"}


def expected_scopes(method, path):
    if path in PUBLIC:
        return ()
    if path.startswith("/v1/lists") and method != "DELETE":
        return ("read", "review") if method == "GET" else ("review",)
    if path == "/metrics":
        return ("metrics", "read")
    if path.startswith(("/v1/models/{name}/events", "/v1/models/{name}/reviews")) and method == "GET":
        return ("read", "review")
    if path.startswith(("/v1/models/{name}/labels", "/v1/models/{name}/reviews")):
        return ("review",)
    if method == "GET":
        return ("read", "score") if path.startswith("/v2") else ("read",)
    return ("score",) if path in SCORING else ("admin",)


def test_every_route_has_its_scope_and_kind_of_body():
    for route in TABLE.routes:
        assert TABLE.find(route.method, route.path)[0] is route.declaration
        assert route.declaration.scopes == expected_scopes(route.method, route.path), route.path
        if route.method == "POST":
            usual = "upload" if route.path in UPLOADS else "form" if route.path.startswith("/console") else "json"
            assert route.declaration.body == SCORING.get(route.path, usual), route.path


def test_openapi_gives_the_same_scopes(server):
    for path, operations in server.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            documented = tuple(entry["key"][0] for entry in operation.get("security", []))
            assert documented == expected_scopes(method.upper(), path), path


@pytest.mark.parametrize(
    ("method", "path", "scopes"),
    [
        ("GET", "/nowhere", ("read",)),
        ("GET", "/v2/nowhere", ("read", "score")),
        ("GET", "/v1/models/m/predict", ("read",)),
        ("HEAD", "/healthz", ()),
        ("POST", "/healthz", ("admin",)),
        ("PUT", "/v1/models/m/predict", ("admin",)),
    ],
)
def test_a_request_for_no_route_needs_a_key(method, path, scopes):
    assert TABLE.find(method, path)[0].scopes == scopes


def test_a_route_that_declares_nothing_fails_at_start():
    router = APIRouter()
    router.get("/forgotten")(lambda: None)
    with pytest.raises(TypeError, match="declares no scope"):
        RouteTable([router], [], [])
