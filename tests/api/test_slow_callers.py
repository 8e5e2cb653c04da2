"""Callers who stall are cut off in time, and block nobody meanwhile."""

import socket
import time
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.samples import QUICK, payments
from tests.service import ODDSMITH, Server, eventually, succeeded

pytestmark = pytest.mark.slow

ROWS = [[500, 1]]
FILE = "z,a\n500,1\n"


def head(route, length):
    return f"POST /v1/models/m/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def begin(server, data):
    caller = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    caller.sendall(data)
    return caller


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("impatient"), "--no-auth", max_stall_seconds=1, max_open_uploads=1) as server:
        server.set_policy(server.train(payments(), name="m", **QUICK), decline_at=0.5)
        yield server


def test_half_sent_requests_and_files_block_no_new_caller(tmp_path):
    limited = ("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", ODDSMITH)  # the hard limit too
    with Server(tmp_path, "--no-auth", command=limited) as server, ExitStack() as stack:
        server.set_policy(server.train(payments(), name="m", **QUICK), decline_at=0.5)
        halves = [head("predict", 9)[:40], head("predict", 9), head("decide", 9) + b"{", b""] * 275
        for half in [*halves, *[head("predict-file", 99) + FILE.encode()] * 32]:
            stack.enter_context(begin(server, half))
        eventually(lambda: len(list(server.data_dir.glob("scratch/*/upload"))) == 32)

        caller = stack.enter_context(httpx.Client(base_url=server.base_url, trust_env=False))
        succeeded(caller.post("/v1/models/m/predict", json={"rows": ROWS}))
        succeeded(caller.post("/v1/models/m/decide", json={"event_id": "new", "row": ROWS[0]}))
        assert server.label("m", {"new": 1})["labelled"] == 1
        assert "ulimit -n" in server.log


def test_a_request_that_stalls_or_trickles_is_cut_off(impatient):
    with ExitStack() as stack:
        half_head, no_body, half_file, trickle = (
            stack.enter_context(begin(impatient, data))
            for data in (head("predict", 9)[:40], head("predict", 9), head("predict-file", 9), head("decide", 9999))
        )

        def is_cut_off():
            with suppress(ConnectionError):
                return not trickle.send(b" ")
            return True

        eventually(is_cut_off)
        assert half_head.recv(1000) == b""
        for caller in (no_body, half_file):
            answer = caller.recv(1000)
            assert answer.startswith(b"HTTP/1.1 408")
            assert b"ODDSMITH_MAX_STALL_SECONDS" in answer


def test_a_caller_who_reads_no_answer_loses_its_slot(impatient):
    body = b"z,a\n" + b"500.5,1\n" * 300_000  # the answer is more than the sockets' buffers hold
    with begin(impatient, head("predict-file", len(body)) + body) as caller:
        assert caller.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: impatient.post("/v1/models/m/predict-file", content=FILE).is_success)


def test_a_steady_upload_and_an_idle_connection_outlast_the_time_out(impatient):
    def steadily():
        yield b"z,a\n"
        for _ in range(8):
            yield b"500,1\n" * 3000
            time.sleep(0.2)

    with begin(impatient, b"") as idle:
        assert impatient.post("/v1/models/m/predict-file", content=steadily()).text.count("\n") == 24_001
        idle.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert idle.recv(12) == b"HTTP/1.1 200"
