import gzip
import json
import re
import subprocess
from contextlib import suppress
from functools import partial

import httpx
import pytest

from tests.api.protocols.shop import error_of, tensor, try_infer
from tests.api.test_scopes import PUBLIC, TABLE, expected_scopes
from tests.backends import program
from tests.commands import command, try_command
from tests.samples import QUICK, payments
from tests.service import Server, bearer, eventually, free_port, refused, succeeded

# The exceptions to a limited key's reach, which is the paths under its model.
USE_DATA_SETS = {"/v1/models/{ref}/evaluate", "/v1/models/{name}/events/export"}
OF_NO_MODEL = {"/", "/console", "/v1/algorithms", "/v2"}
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


def new_key(server, scope, *flags):
    return bearer(command(server, "keys", "create", scope, "--scope", scope, *flags))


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
    keys = {scope: new_key(keyed, scope) for scope in ("score", "review", "metrics", "read")}
    for method, template, *_ in TABLE.routes:
        path = re.sub(r"\{.*?\}", "1", template)
        status = {
            who: keyed.request(method, path, headers=headers).status_code
            for who, headers in {"nobody": {"Authorization": ""}, "stranger": bearer("wrong"), **keys}.items()
        }
        if template in PUBLIC:
            assert len(set(status.values())) == 1
            continue
        assert status["nobody"] == status["stranger"] == 401, template
        allowed = set(expected_scopes(method, template)) - {"admin"}
        assert {scope for scope in keys if status[scope] not in (401, 403)} == allowed, template
    for scope, headers in keys.items():
        signed_in = httpx.post(
            f"{keyed.base_url}/console/sign-in", data={"key": headers["Authorization"][7:]}, trust_env=False
        )
        assert signed_in.status_code == (303 if scope == "read" else 403)


def test_a_limited_key_reaches_only_its_own_model_on_every_route(keyed):
    """Its own does not exist, so no call changes anything, and each refusal would like to suggest the other's name."""
    other = keyed.train(payments(), name="cards-other", **QUICK)
    keyed.predict(other, ROWS)  # it is loaded, so the fast lane would answer
    job = succeeded(keyed.get("/v1/jobs"))["items"][0]["id"]
    key = new_key(keyed, "admin", "--model", "cards")
    for method, template, *_ in TABLE.routes:
        if template in PUBLIC:
            continue
        is_of_model = re.match(r"/(v1|v2|console)/models/", template)
        for name in ("cards", other, f"{other}@1", "Cards") if is_of_model else ("cards",):
            path = re.sub(r"\{.*?\}", "1", re.sub(r"\{(name|ref)\}", name, template).replace("{id}", job))
            response = keyed.request(method, path, headers=key)
            is_open = (is_of_model and name == "cards" and template not in USE_DATA_SETS) or template in OF_NO_MODEL
            assert (response.status_code != 403) == bool(is_open), (method, path)
            assert name != "cards" or other not in response.text, (method, path)
    assert keyed.get("/", headers=key).headers["location"] == "/console/models/cards"
    assert keyed.get(f"/v1/models/cards/compare?with={other}", headers=key).json()["code"] == "key_limited"


@pytest.mark.slow
def test_a_limited_key_has_its_own_jobs_and_the_lists_of_its_rules(keyed):
    def rules(*lists):
        when = [{"feature": "a", "operator": "in_list", "value": name} for name in lists]
        return {"rules": [{"name": "listed", "when": when, "decision": "decline"}]}

    job = succeeded(keyed.try_train(keyed.upload(payments()), **QUICK))
    own, other = job["model"], keyed.train(payments(), **QUICK)
    for name in ("own", "shared", "other", "unused"):
        succeeded(keyed.post(f"/v1/lists/{name}/items", json={"items": ["1"]}))
    succeeded(keyed.put(f"/v1/models/{own}/rules", json=rules("own", "shared")))
    succeeded(keyed.put(f"/v1/models/{other}/rules", json=rules("other", "shared")))
    key = new_key(keyed, "admin", "--model", own)
    for name, may_read, may_edit in [("own", 1, 1), ("shared", 1, 0), ("other", 0, 0), ("unused", 0, 0), ("new", 0, 0)]:
        items = f"/v1/lists/{name}/items"
        assert keyed.get(items, headers=key).status_code == (200 if may_read else 403)
        for path in (items, f"{items}/remove"):
            assert keyed.post(path, json={"items": ["2"]}, headers=key).status_code == (200 if may_edit else 403)
        set_rules = keyed.put(f"/v1/models/{own}/rules", json=rules("own", "shared", name), headers=key)
        assert set_rules.status_code == (200 if may_read else 403)

    for _ in range(2):  # the route, and then the fast lane
        succeeded(keyed.try_predict(own, ROWS, headers=key))
    assert keyed.get(f"/v1/jobs/{job['id']}", headers=key).json() == job
    for page in (f"/console/jobs/{job['id']}", f"/console/models/{own}"):
        assert own in keyed.get(page, headers=key).raise_for_status().text
    with httpx.Client(base_url=keyed.base_url, trust_env=False) as user:
        user.post("/console/sign-in", data={"key": key["Authorization"][7:]})
        assert [user.get(f"/console/models/{name}").status_code for name in (own, other)] == [200, 403]
    assert f"admin  (model {own})" in command(keyed, "keys", "list")


@pytest.mark.parametrize(("scope", "model"), [("metrics", "m"), ("read", "m@1"), ("admin", "")])
def test_a_limit_that_could_not_work_is_refused(keyed, scope, model):
    assert "--model" in try_command(keyed, "keys", "create", "k", "--scope", scope, "--model", model).stderr


@pytest.mark.slow
def test_a_score_key_decides_with_the_live_version_only(keyed):
    dataset = keyed.upload(payments())
    name = keyed.train(dataset, **QUICK)
    keyed.train(dataset, name=name, challenge=True, **QUICK)
    for version in (1, 2):
        keyed.set_policy(f"{name}@{version}", decline_at=0.5)
        keyed.decide(f"{name}@{version}", version, ROWS[0])  # an admin may, and now both are loaded
    key = new_key(keyed, "score")
    for suffix, status in {"": 200, "@live": 200, "@1": 200, "@2": 403, "@02": 403, "@challenger": 403}.items():
        response = keyed.post(
            f"/v1/models/{name}{suffix}/decide", json={"event_id": f"e{suffix}", "row": ROWS[0]}, headers=key
        )
        assert response.status_code == status, suffix
    assert response.json()["code"] == "live_version_only"
    succeeded(keyed.try_predict(f"{name}@2", ROWS, headers=key))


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
