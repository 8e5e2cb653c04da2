"""Each limit refuses by name, and the service is none the worse for it."""

import json
import socket
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.samples import QUICK, payments, slow_request
from tests.service import Server, eventually, new_name, refused, succeeded

ROW = {"z": 500, "a": 1}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = {"max_open_requests": 8, "max_open_uploads": 2, "max_request_mb": 2, "max_job_seconds": 9}
    with Server(tmp_path_factory.mktemp("small"), "--no-auth", **limits) as server:
        server.train(payments(), name="m", **QUICK)
        server.set_policy("m", decline_at=0.5)
        yield server


@contextmanager
def unfinished(server, count, path, sent=1):
    """Requests whose bodies never end."""
    with ExitStack() as stack:
        for _ in range(count):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            caller.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {sent + 1}\r\n\r\n".encode())
            caller.sendall(b" " * sent)
        yield


CALLS = {
    "predict": lambda server: server.post("/v1/models/m/invocations", json={"dataframe_records": [ROW] * 25_000}),
    "small predict": lambda server: server.post("/v1/models/m/invocations", json={"dataframe_records": [ROW]}),
    "decide": lambda server: server.try_decide("m", new_name(), ROW),
    "predict-file": lambda server: server.post("/v1/models/m/predict-file", content="z,a\n500,1\n"),
    "label": lambda server: server.post("/v1/models/m/labels", json={"labels": [{"event_id": "x", "label": 1}]}),
    "ready": lambda server: server.get("/readyz"),
}


@pytest.mark.parametrize(
    ("count", "path", "sent", "limit", "turned_away"),
    [
        (8, "/v1/models/m/predict", 1, "MAX_OPEN_REQUESTS", ["predict", "small predict"]),
        (8, "/v1/models/m/decide", 1, "MAX_OPEN_REQUESTS", ["decide"]),
        (8, "/v1/models", 1, "MAX_OPEN_REQUESTS", ["label"]),
        (2, "/v1/datasets?name=d", 1, "MAX_OPEN_UPLOADS", ["label"]),
        (2, "/v1/models/m/predict-file", 1, "MAX_OPEN_UPLOADS", ["predict-file"]),
        (4, "/v1/models/m/predict", 2 * 2**20 - 1, "MAX_REQUEST_MB", ["predict"]),
    ],
)
def test_overload_is_a_503_that_passes_and_spares_other_routes(small, count, path, sent, limit, turned_away):
    def is_refused():
        with unfinished(small, count, path, sent):
            time.sleep(0.2)
            responses = {name: call(small) for name, call in CALLS.items()}
        if [name for name, response in responses.items() if not response.is_success] != turned_away:
            return False
        response = responses[turned_away[0]]
        return limit in refused(response, 503) and response.headers["retry-after"]

    eventually(is_refused)
    eventually(lambda: CALLS[turned_away[0]](small).is_success)


@pytest.mark.slow
def test_a_body_that_arrives_slowly_is_still_answered(small):
    def slowly():
        yield b'{"rows": '
        time.sleep(1.2)
        yield b"[[500, 1]]}"

    expected = small.predict("m", [[500, 1]])
    assert succeeded(small.post("/v1/models/m/predict", content=slowly()))["predictions"] == expected


@pytest.mark.slow
def test_a_full_queue_is_a_429_and_an_endless_job_is_stopped(tmp_path):
    with Server(tmp_path, max_queued_jobs=2, max_job_seconds=3) as server:
        dataset, slow = server.upload(payments()), slow_request()
        running = succeeded(server.try_train(dataset, wait=0, **slow))
        eventually(lambda: server.get(f"/v1/jobs/{running['id']}").json()["status"] != "queued")
        queued = [succeeded(server.try_train(dataset, wait=0, **slow)) for _ in range(2)]
        assert "ODDSMITH_MAX_QUEUED_JOBS" in refused(response := server.try_train(dataset), 429)
        assert response.headers["retry-after"]
        for job in queued:
            server.post(f"/v1/jobs/{job['id']}/cancel")
        assert "ODDSMITH_MAX_JOB_SECONDS" in server.get(f"/v1/jobs/{running['id']}?wait=60").json()["error"]


def test_a_job_that_cannot_fit_is_refused_before_it_starts(small):
    jobs = succeeded(small.get("/v1/jobs"))["total"]
    detail = refused(small.try_train(small.upload(payments(80_000)), wait=0, algorithm="kstar"))
    assert "`kstar` cannot cope with 80,000 rows" in detail
    assert succeeded(small.get("/v1/jobs"))["total"] == jobs


@pytest.mark.slow
def test_a_job_that_outgrows_its_memory_is_stopped(tmp_path):
    with Server(tmp_path, max_job_memory_mb=30) as server:
        dataset = server.upload(payments())
        assert "ODDSMITH_MAX_JOB_MEMORY_MB" in refused(server.try_train(dataset, **slow_request()))


@pytest.mark.parametrize("depth", [40, 100_000])
def test_deep_json_is_refused_by_name(small, depth):
    nest = "[" * depth + "]" * depth
    bodies = {
        "/v1/models": f'{{"params": {nest}}}',
        "/v1/models/m/decide": f'{{"event_id": "deep", "row": {{"z": 1, "a": 1, "extra": {nest}}}}}',
    }
    for path, body in bodies.items():
        assert "ODDSMITH_MAX_JSON_DEPTH" in refused(small.post(path, content=body))


def test_a_large_event_is_refused_before_it_has_all_arrived(small):
    def body(size):
        return json.dumps({"event_id": size, "row": ROW}).ljust(size).encode()

    path, limit = "/v1/models/m/decide", 256 * 1024
    succeeded(small.post(path, content=body(limit)))
    for content in (body(limit + 1), iter([body(limit + 1)])):
        assert "ODDSMITH_MAX_EVENT_KB" in refused(small.post(path, content=content), 413)
    with socket.create_connection(("127.0.0.1", small.port), timeout=10) as caller:
        caller.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 60000000\r\n\r\n{{".encode())
        assert caller.recv(100).startswith(b"HTTP/1.1 413")


def test_brackets_in_text_and_json_at_the_limit_are_kept(small):
    row = ROW | {"note": '\\"[{' * 100, "extra": json.loads("[" * 30 + "]" * 30)}
    small.decide("m", "shallow", row)
    assert succeeded(small.get("/v1/models/m/events/shallow"))["row"] == row
