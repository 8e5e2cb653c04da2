"""While writes stall, `decide` answers by its deadline, and nothing else on the checkout path notices."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection

import pytest

from tests.samples import QUICK, payments
from tests.service import Server, bearer, eventually, refused, succeeded

pytestmark = pytest.mark.slow

ROW = {"z": 500, "a": 1}
LANES = ["m", "m@01"]  # the fast lane leaves the second spelling to the route


@pytest.fixture(scope="module")
def sqlite_server(tmp_path_factory):
    settings = {"database_url": "", "deadline_seconds": 1, "max_open_requests": 50}
    with Server(tmp_path_factory.mktemp("deadline"), **settings) as server:
        server.set_policy(server.train(payments(), name="m", **QUICK), decline_at=0.5)
        server.train(payments(), name="cold", **QUICK)
        yield server


@contextmanager
def stalled_writes(server):
    with closing(sqlite3.connect(server.data_dir / "registry.db", timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def begin(server, method, path, body):
    """Sends a request, and returns its connection without waiting for the answer."""
    connection = HTTPConnection("127.0.0.1", server.port)
    connection.request(method, path, json.dumps(body).encode(), server.authorization)
    return closing(connection)


def test_a_stalled_decision_is_a_503_is_not_stored_and_its_retry_succeeds(sqlite_server):
    server = sqlite_server
    with stalled_writes(server), ThreadPoolExecutor() as pool:
        for response in pool.map(lambda ref: server.try_decide(ref, f"late {ref}", ROW), LANES):
            assert "same id" in refused(response, 503)
            assert response.json()["code"] == "deadline_exceeded"
            assert 0.9 < response.elapsed.total_seconds() < 2
        time.sleep(0.2)
    server.decide("m", "next", ROW)
    for ref in LANES:
        refused(server.get(f"/v1/models/m/events/late {ref}"), 404)
        server.decide(ref, f"late {ref}", ROW)


@pytest.mark.parametrize("ref", LANES)
def test_a_decision_is_dropped_when_its_caller_leaves(sqlite_server, ref):
    server = sqlite_server
    logged = len(server.log)
    with stalled_writes(server):
        with begin(server, "POST", f"/v1/models/{ref}/decide", {"event_id": f"left {ref}", "row": ROW}):
            time.sleep(0.1)
        [line] = eventually(lambda: [line for line in server.log[logged:].splitlines() if '"status": 503' in line])
        time.sleep(0.2)
    assert json.loads(line)["ms"] < 900
    server.decide("m", f"after {ref}", ROW)
    refused(server.get(f"/v1/models/m/events/left {ref}"), 404)


def test_the_time_that_a_body_takes_is_not_counted(sqlite_server):
    def slowly():
        yield b'{"event_id": "slow", '
        time.sleep(1.2)
        yield b'"row": [500, 1]}'

    succeeded(sqlite_server.post("/v1/models/m/decide", content=slowly()))


def test_predictions_and_health_are_untouched_by_stalled_writes(sqlite_server):
    server = sqlite_server
    new_key = bearer(server.cli("keys", "create", "checkout", "--scope", "score"))
    with ExitStack() as stack, stalled_writes(server):
        for number in range(60):  # more than there are slots, threads or database connections
            stack.enter_context(begin(server, "POST", "/v1/jobs/absent/cancel", {}))
            stack.enter_context(begin(server, "POST", "/v1/models/m/decide", {"event_id": number, "row": ROW}))
        eventually(lambda: '"route": "other", "status": 503' in server.log)  # every slot is taken
        responses = [
            server.try_predict("cold", [ROW], headers=new_key),
            server.try_predict("m", [ROW] * 20_000),  # in a thread
            server.post("/v1/models/m/invocations", json={"dataframe_records": [ROW]}),
            *map(server.get, ["/v2/models/m/ready", "/healthz", "/readyz", "/v2/health/ready"]),
        ]
    assert [response.status_code for response in responses] == [200] * len(responses)
    assert max(response.elapsed.total_seconds() for response in responses) < 2
