import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, takewhile
from zipfile import ZipFile

import pytest

from tests.samples import payments
from tests.service import Server, eventually, new_name, succeeded

ROWS = [[500, 1]]
READS = ["/v1/models/m", "/v1/models/m/history", "/v1/models/m/policies", "/v1/models/m@2/report/predictions.csv"]
READS += ["/v1/datasets/d/rows", "/v1/models/m/events/first"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A backup taken under load, what the service had answered before it, and a key."""
    with Server(tmp_path_factory.mktemp("saved"), admin_key="key") as server, ThreadPoolExecutor() as pool:
        server.upload(payments(), name="d")
        for _ in range(2):
            server.set_policy(server.train("d", name="m"), decline_at=0.5)
        server.decide("m", "first", ROWS[0])
        server.label("m", {"first": 1})
        key, archive = server.cli("keys", "create", "a", "--scope", "admin"), server.folder / "backup.zip"
        answers = {path: server.get(path).text for path in READS}

        def keep(action):
            return pool.submit(lambda: [action(n) for n in takewhile(lambda _: not archive.exists(), count())])

        loads = [
            keep(lambda n: server.decide("m", n, ROWS[0])),
            keep(lambda n: server.delete(f"/v1/datasets/{server.upload(payments())}")),
        ]
        try:
            server.cli("backup", archive)
        finally:
            archive.touch()
        assert all(load.result() for load in loads)
        assert "exists already" in server.try_cli("backup", archive).stderr
    return archive, answers, key


def assert_restores(archive, answers, key, server):
    server.cli("restore", archive)
    server.headers["Authorization"] = f"Bearer {key}"
    server.start()
    try:
        assert {path: server.get(path).text for path in READS} == answers
        for dataset in succeeded(server.get("/v1/datasets"))["items"]:
            succeeded(server.get(f"/v1/datasets/{dataset['name']}/rows"))
        numbers = [event["event_id"] for event in succeeded(server.get("/v1/models/m/events?limit=10000"))["items"]]
        assert {str(number) for number in range(len(numbers) - 1)} <= set(numbers)
        assert "in use" in server.try_cli("restore", archive).stderr
        server.cli("backup", again := server.folder / "again.zip")

        assert succeeded(server.try_train("d", name="m"))["version"] == 3
        succeeded(server.put("/v1/models/m/aliases/challenger", json={"version": 3}))
        server.decide("m", "new", ROWS[0])
        eventually(lambda: server.monitor("m")["shadow"]["scored"] == 1)
    finally:
        server.stop()
        server.close()
    return again


def test_a_backup_under_load_restores_whole(saved, tmp_path):
    assert saved[0].stat().st_mode & 0o077 == 0
    assert_restores(*saved, Server(tmp_path))


def test_a_backup_moves_a_service_to_postgresql_and_s3_and_back(saved, tmp_path, postgres, s3):
    shared = {"database_url": postgres.new_database(), "storage_url": f"s3://models/{new_name()}", "variables": s3}
    again = assert_restores(*saved, Server(tmp_path, **shared))
    dumps = []
    for archive in (saved[0], again):
        with ZipFile(archive) as opened, closing(sqlite3.connect(opened.extract("registry.db", tmp_path))) as database:
            dumps.append({name: opened.read(name) for name in opened.namelist() if name != "registry.db"})
            dumps[-1]["rows"] = {line for line in database.iterdump() if not re.search("figures|'storage'", line)}
    assert dumps[0] == dumps[1]


def test_a_damaged_backup_is_refused_and_a_sound_one_can_follow(saved, tmp_path):
    data = bytearray(saved[0].read_bytes())
    data[500] ^= 1
    with closing(Server(tmp_path)) as server:
        for damaged in (data, data[:-100]):
            (tmp_path / "damaged.zip").write_bytes(damaged)
            assert "is damaged" in server.try_cli("restore", tmp_path / "damaged.zip").stderr
        assert "nothing to back up" in server.try_cli("backup", tmp_path / "empty.zip").stderr
        server.cli("restore", saved[0])

        for path in server.data_dir.glob("files/*.npz"):
            path.unlink()
        for path in server.data_dir.glob("files/*.parquet"):
            path.write_bytes(path.read_bytes()[:40])
        result = server.try_cli("backup", tmp_path / "rest.zip")
        assert result.returncode == 1
        assert all(owner in result.stderr for owner in ("data set d@1", "model m@1", "model m@2"))
        assert (tmp_path / "rest.zip").exists()
