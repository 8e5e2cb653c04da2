"""Which versions stay in memory, and how they get there from a bucket that is slow or missing."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sqlalchemy import insert, select

from app.registry.db.database import Database
from app.registry.orm import ModelVersion
from app.registry.snapshot import changing_snapshot
from app.settings import Settings
from tests.samples import QUICK, payments
from tests.service import Server, eventually, refused

pytestmark = pytest.mark.slow

ROWS = [[500, 1]]


class BucketHandler(BaseHTTPRequestHandler):
    """As much of S3 as the service uses, for the one bucket `models`. Reads wait for `server.is_answering`."""

    def do_PUT(self):
        self.server.objects[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"")

    def do_GET(self):
        self.server.is_answering.wait()
        self.answer(self.server.objects[self.path])

    def answer(self, body):
        exists = self.path.startswith("/models/")
        body = body if exists else b"<Error><Code>NoSuchBucket</Code></Error>"
        self.send_response(200 if exists else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", '"0"')
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def bucket():
    with ThreadingHTTPServer(("127.0.0.1", 0), BucketHandler) as server:
        server.objects = {}
        server.is_answering = threading.Event()
        server.is_answering.set()
        server.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.is_answering.set()
        server.shutdown()


def test_a_missing_bucket_is_one_clear_line(bucket, tmp_path):
    with closing(Server(tmp_path, storage_url="s3://absent/x", variables=bucket.variables)) as server:
        [line] = server.try_cli("worker").stderr.splitlines()
    assert line.endswith("(ODDSMITH_STORAGE_URL) failed: NoSuchBucket. Create the bucket, or correct its name.")


def test_deciding_versions_are_loaded_ahead_and_a_slow_fetch_outlasts_its_callers(bucket, tmp_path):
    with Server(tmp_path, storage_url="s3://models/x", variables=bucket.variables, deadline_seconds=1) as server:

        def loads(name):
            return server.log.count(f'"model loaded", "model": "{name}"')

        dataset = server.upload(payments())
        warm, cold = (server.train(dataset, **QUICK) for _ in range(2))
        server.set_policy(warm, decline_at=0.5)
        eventually(lambda: loads(warm) == 1)
        server.stop()
        server.start()
        assert (loads(warm), loads(cold)) == (2, 0)

        bucket.is_answering.clear()
        for path in server.data_dir.glob("cache/*.npz"):
            path.unlink()
        for response in (server.try_predict(cold, ROWS), server.try_decide(cold, "cold", ROWS[0])):
            assert "ODDSMITH_DEADLINE_SECONDS" in refused(response, 503)
            assert response.elapsed.total_seconds() < 2
        server.decide(warm, "warm", ROWS[0])
        bucket.is_answering.set()
        eventually(lambda: loads(cold))
        server.predict(cold, ROWS)
        assert loads(cold) == 1


@pytest.mark.parametrize(("versions", "settings"), [(500, {}), (150, {"max_model_cache_mb": 1})])
def test_memory_bounds_the_cache_and_the_least_recently_used_go(tmp_path, versions, settings):
    with Server(tmp_path, **settings) as server:
        server.train(payments(), name="m", **QUICK)
        database = Database(Settings(data_dir=server.data_dir, database_url=server.database_url))
        with closing(database), changing_snapshot(database) as unit:
            row = unit.session.execute(select(ModelVersion.__table__)).mappings().one()
            unit.write(*(insert(ModelVersion).values({**row, "version": n}) for n in range(2, versions + 1)))
        for version in range(2, versions + 1):
            if version % 20 == 2:
                server.predict("m@1", ROWS)
            server.predict(f"m@{version}", ROWS)

        (server.data_dir / "files" / row["file"]).unlink()  # only what is in memory can answer now
        loaded = [version for version in range(1, versions + 1) if server.try_predict(f"m@{version}", ROWS).is_success]
    assert loaded == [1, *range(loaded[1], versions + 1)]
    assert len(loaded) < versions if settings else len(loaded) == versions
