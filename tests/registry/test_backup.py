import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from pathlib import Path
from zipfile import ZipFile

import pytest

from app.registry.backup import back_up, restore
from app.registry.events import EventFilter
from app.registry.keys import key_hash
from tests.commands import command, try_command
from tests.registry.stored import registry_of
from tests.samples import QUICK, payments
from tests.service import Server, eventually, new_name, refused, succeeded

ROWS = [[500, 1]]
READS = ["/v1/models/m", "/v1/models/m/history", "/v1/models/m/policies", "/v1/models/m@2/report/predictions.csv"]
READS += ["/v1/datasets/d/rows", "/v1/models/m/events/first"]
OWN_ROWS = "figures|api_keys|sign_ins|'storage'|'directory'|'clock'"  # a restored service changes these
OWN_ROWS += "|'backup.restore'|'renewed'|'audit_records'"  # and adds two audit records, which moves their sequence


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A backup taken under load, what the service had answered before it, and a key."""
    with Server(tmp_path_factory.mktemp("saved"), admin_key="key") as server, ThreadPoolExecutor() as pool:
        server.upload(payments(), name="d")
        for _ in range(2):
            server.set_policy(server.train("d", name="m", **QUICK), decline_at=0.5)
        server.decide("m", "first", ROWS[0])
        server.label("m", {"first": 1})
        key, archive = command(server, "keys", "create", "a", "--scope", "admin"), server.folder / "backup.zip"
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
        assert "exists already" in try_command(server, "backup", archive).stderr
    return archive, answers, key


def assert_restores(archive, answers, key, server):
    command(server, "restore", archive)
    renewed = command(server, "keys", "create", "renewed", "--scope", "admin")
    server.headers["Authorization"] = f"Bearer {renewed}"
    server.start()
    try:
        refused(server.get("/v1/models", headers={"Authorization": f"Bearer {key}"}), 401)
        assert {path: server.get(path).text for path in READS} == answers
        for dataset in succeeded(server.get("/v1/datasets"))["items"]:
            succeeded(server.get(f"/v1/datasets/{dataset['name']}/rows"))
        numbers = [event["event_id"] for event in succeeded(server.get("/v1/models/m/events?limit=10000"))["items"]]
        assert {str(number) for number in range(len(numbers) - 1)} <= set(numbers)
        assert "in use" in try_command(server, "restore", archive).stderr
        command(server, "backup", again := server.folder / "again.zip")

        assert succeeded(server.try_train("d", name="m", **QUICK))["version"] == 3
        succeeded(server.put("/v1/models/m/aliases/challenger", json={"version": 3}))
        server.decide("m", "new", ROWS[0])
        eventually(lambda: server.monitor("m")["shadow"]["scored"] == 1)
    finally:
        server.stop()
        server.close()
    return again


@pytest.mark.slow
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
            dumps[-1]["rows"] = {line for line in database.iterdump() if not re.search(OWN_ROWS, line)}
    assert dumps[0] == dumps[1]


@pytest.mark.slow
@pytest.mark.parametrize("keep_keys", [False, True])
def test_a_restore_ends_keys_and_sign_ins_unless_asked_and_says_what_is_back(saved, tmp_path, keep_keys):
    archive, _, key = saved
    hashed = key_hash(key.encode())
    with closing(Server(tmp_path / "first")) as server, registry_of(server) as registry:
        restore(archive, registry, keep_keys=True)
        token = registry.sign_ins.begin(hashed)
        events = registry.events.count(EventFilter("m"))
        datasets = registry.datasets.page(0, 0)[1]
        back_up(registry, tmp_path / "again.zip")
    with closing(Server(tmp_path / "second")) as server, registry_of(server) as registry:
        made, back, keys = restore(tmp_path / "again.zip", registry, keep_keys=keep_keys)
        assert [own.revoked_at is None for own in registry.keys.all()] == [keep_keys]
        assert bool(registry.sign_ins.find_key_hash(token, [hashed])) == keep_keys
    assert datetime.now(UTC) - datetime.fromisoformat(re.search("at (.*) UTC", made)[1] + "Z") < timedelta(minutes=1)
    assert f"events: {events:,}, models: 1, data sets: {datasets}" in made
    assert "erased since then are back" in back
    assert keys.startswith("Keys kept: 1." if keep_keys else "Keys revoked: 1,")


def test_a_service_that_was_only_started_has_nothing_to_back_up_and_takes_a_restore(tmp_path):
    with closing(Server(tmp_path)) as server, registry_of(server) as registry:
        registry.keys.ensure_admin(lambda key: None)
        assert "nothing to back up" in try_command(server, "backup", tmp_path / "empty.zip").stderr
        restore(Path(__file__).parents[1] / "releases/0.1.0.zip", registry)
        assert registry.events.count(EventFilter("cards")) == 40


def test_a_backup_that_did_not_record_its_time_is_dated_by_its_archive(tmp_path):
    with closing(Server(tmp_path)) as server, registry_of(server) as registry:
        lines = restore(Path(__file__).parents[1] / "releases/0.1.0.zip", registry)
    assert "at about 2027-01-02 12:18" in lines[0]


def test_the_commands_restore_and_back_up_every_event_and_file(tmp_path):
    archive = Path(__file__).parents[1] / "releases/0.1.0.zip"
    contents = []
    for name in ("first", "second"):
        with closing(Server(tmp_path / name)) as server:
            command(server, "restore", archive)
            archive = tmp_path / f"{name}.zip"
            command(server, "backup", archive)
            with registry_of(server) as registry:
                assert registry.events.count(EventFilter("cards")) == 40
            contents.append({path.name: path.read_bytes() for path in server.data_dir.glob("files/*.*")})
    assert contents[0]
    assert contents[0] == contents[1]


@pytest.mark.slow
def test_a_damaged_backup_is_refused_and_a_sound_one_can_follow(saved, tmp_path):
    data = bytearray(saved[0].read_bytes())
    data[500] ^= 1
    with closing(Server(tmp_path)) as server:
        for damaged in (data, data[:-100]):
            (tmp_path / "damaged.zip").write_bytes(damaged)
            assert "is damaged" in try_command(server, "restore", tmp_path / "damaged.zip").stderr
        assert "nothing to back up" in try_command(server, "backup", tmp_path / "empty.zip").stderr
        command(server, "restore", saved[0])

        for path in server.data_dir.glob("files/*.npz"):
            path.unlink()
        for path in server.data_dir.glob("files/*.parquet"):
            path.write_bytes(path.read_bytes()[:40])
        result = try_command(server, "backup", tmp_path / "rest.zip")
        assert result.exit_code == 1
        assert all(owner in result.stderr for owner in ("data set d@1", "model m@1", "model m@2"))
        assert (tmp_path / "rest.zip").exists()
