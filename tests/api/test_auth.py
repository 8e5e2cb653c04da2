import gzip
import json
import re
import subprocess
from contextlib import suppress
from functools import partial

import httpx
import pytest

from app.console.site import PAGES
from tests.api.protocols.shop import error_of, tensor, try_infer
from tests.backends import program
from tests.commands import command
from tests.samples import QUICK, payments
from tests.service import Server, bearer, eventually, free_port, refused, succeeded

PUBLIC = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "/console/sign-in", "/console/sign-out"}
SCORING = {"predict", "predict-file", "decide", "invocations", "infer"}
ROWS = [[500, 1]]
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server { listen 127.0.0.1:PORT; location / { proxy_pass SERVICE; } }
}
"""


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("keyed"), admin_key="the-admin-key", max_request_mb=1, max_batch_rows=10
    ) as server:
        server.predict(server.train(payments(), name="m", **QUICK), ROWS)
        yield server


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "shop.example"},
        {"Host": "localhost.shop.example"},
        {"Origin": "http://shop.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=unknown"},
    ],
)
def test_with_no_auth_only_direct_local_calls_are_answered(server, payments_model, headers):
    assert server.try_predict(payments_model, ROWS, headers={"Origin": str(server.base_url)}).is_success
    refused(server.try_predict(payments_model, ROWS, headers=headers), 403)
    refused(server.get("/v1/models", headers=headers), 403)


@pytest.mark.slow
def test_a_default_service_needs_a_key_behind_a_bare_proxy_and_without_one(tmp_path):
    nginx, port = program("nginx", "/usr/sbin"), free_port()
    with Server(tmp_path) as server, httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as outsider:
        name = server.train(payments())
        (tmp_path / "nginx.conf").write_text(NGINX.replace("PORT", str(port)).replace("SERVICE", str(server.base_url)))

        def is_up():
            with suppress(httpx.TransportError):
                return outsider.get("/readyz").is_success

        with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                eventually(is_up)
                for origin in (outsider.base_url, server.base_url):
                    refused(outsider.get(f"{origin}/v1/datasets"), 401)
                    refused(outsider.delete(f"{origin}/v1/models/{name}"), 401)
                    refused(outsider.post(f"{origin}/v1/models/{name}/predict", json={"rows": ROWS}), 401)
                    assert outsider.get(f"{origin}/").status_code == 401
                assert outsider.get(f"/v1/models/{name}", headers=server.authorization).is_success
            finally:
                proxy.terminate()


def test_a_revoked_key_is_refused_at_once(keyed):
    key = command(keyed, "keys", "create", "checkout", "--scope", "score")
    assert keyed.try_predict("m", ROWS, headers=bearer(key)).is_success
    command(keyed, "keys", "revoke", key.split("_")[1])
    refused(keyed.try_predict("m", ROWS, headers=bearer(key)), 401)


def test_every_route_checks_its_scope(keyed):
    keys = {scope: command(keyed, "keys", "create", scope, "--scope", scope) for scope in ("score", "read")}
    paths = keyed.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes += [(min(route.methods).lower(), route.path) for page in PAGES for route in page.router.routes]
    for method, template in routes:
        path = re.sub(r"\{\w+\}", "1", template)
        status = {
            who: keyed.request(method, path, headers=bearer(key) if key else {"Authorization": ""}).status_code
            for who, key in {"nobody": None, "stranger": "wrong", **keys}.items()
        }
        if template in PUBLIC:
            assert len(set(status.values())) == 1
            continue
        if method == "get":
            allowed = {"read", "score"} if path.startswith("/v2") else {"read"}
        else:
            allowed = {"score"} if path.rpartition("/")[2] in SCORING else set()
        assert status["nobody"] == status["stranger"] == 401, template
        assert {scope for scope in keys if status[scope] not in (401, 403)} == allowed, template


def test_limits_are_named(keyed):
    assert "ODDSMITH_MAX_BATCH_ROWS" in refused(keyed.try_predict("m", ROWS * 11), 413)
    padded = b'{"rows": [[500, 1]]}' + b" " * (1 << 20)
    for path in ("/v1/models/m/predict", "/v1/models"):
        for content in (padded, [padded]):  # with a length; chunked
            assert "ODDSMITH_MAX_REQUEST_MB" in refused(keyed.post(path, content=content), 413)


def test_logs_are_json_and_hold_no_values_or_keys(keyed):
    keyed.try_predict("m", [[123456.789, "a secret"]])
    keyed.try_upload("z,y\n1,0\n2,0\na secret,1\n")
    keyed.get("/v1/models/a secret?x=a secret")
    entries = [json.loads(line) for line in keyed.log.splitlines()]
    assert {"route": "/v1/models/{ref}/predict", "status": 422}.items() <= next(
        entry for entry in reversed(entries) if "predict" in entry.get("route", "")
    ).items()
    assert not re.search("secret|123456|the-admin-key", keyed.log + keyed.get("/metrics").text)


def test_the_other_protocols_have_the_same_keys_limits_and_metrics(keyed):
    name = keyed.train(payments(), **QUICK)
    table = tensor("x", "FP64", [[500, 1]] * 10, binary=True)
    invocations = f"/v1/models/{name}/invocations"
    for model in (name, name, f"{name}/versions/1"):
        succeeded(try_infer(keyed, model, [table]))
    succeeded(keyed.post(invocations, json={"inputs": [[500, 1]] * 3}))

    for rows in (11, 10**15):
        assert "MAX_BATCH_ROWS" in error_of(try_infer(keyed, name, [table | {"shape": [rows, 2]}]), 413)
    assert "MAX_BATCH_ROWS" in refused(keyed.post(invocations, json={"inputs": {"z": [1] * 11}}), 413)
    padded = gzip.compress(json.dumps({"inputs": [tensor("x", "FP64", ROWS)]}).encode() + b" " * (1 << 20))
    response = keyed.post(f"/v2/models/{name}/infer", content=padded, headers={"Content-Encoding": "gzip"})
    assert "MAX_REQUEST_MB" in error_of(response, 413)

    metrics = keyed.get("/metrics").text
    assert f'oddsmith_predictions_total{{model="{name}",version="1"}} 33.0' in metrics
    assert re.findall(r'_count\{method="POST",route="/v2/.*/infer",status="200"\} (\d)', metrics) == ["2", "1"]
    error_of(keyed.post(f"/v2/models/{name}/infer", json={"inputs": []}, headers=bearer("wrong")), 401)


def test_a_cookie_changes_things_only_from_the_services_own_pages(keyed):
    address, form = f"/console/models/{keyed.train(payments(), **QUICK)}", {"alias": "live", "version": 1}
    with httpx.Client(base_url=keyed.base_url, trust_env=False) as user:
        signed_in = user.post("/console/sign-in", data={"key": "the-admin-key", "then": "//shop.example"})
        assert signed_in.headers["location"] == "/"
        assert user.post(address, data=form, headers={"Origin": str(keyed.base_url)}).status_code == 303
        for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
            assert user.post(address, data=form, headers=foreign).status_code == 403
            assert user.delete(address.replace("console", "v1"), headers=foreign).status_code == 401
        assert user.delete(address.replace("console", "v1")).status_code == 401
        assert user.delete(address.replace("console", "v1"), headers={"Origin": str(keyed.base_url)}).is_success


def test_signing_in_again_ends_the_earlier_sign_in(keyed):
    with httpx.Client(base_url=keyed.base_url, trust_env=False) as user:
        by_key = partial(user.post, "/console/sign-in", data={"key": "the-admin-key"})
        tokens = [response.cookies["oddsmith_sign_in"] for response in (by_key(), user.get(keyed.link), by_key())]

        def statuses():
            cookies = [{"Authorization": "", "Cookie": f"oddsmith_sign_in={token}"} for token in tokens]
            return [keyed.get("/v1/models", headers=headers).status_code for headers in cookies]

        assert statuses() == [401, 401, 200]
        user.post("/console/sign-out")
        assert statuses() == [401, 401, 401]
