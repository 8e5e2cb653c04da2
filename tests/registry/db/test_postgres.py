"""On PostgreSQL, no writer holds a lock while the server waits for it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import select

from app.registry.db.database import Database
from app.registry.events import Events
from app.registry.orm import Job
from app.settings import Settings
from tests.relay import Relay
from tests.service import Server


@pytest.fixture
def relay(postgres):
    with Relay(postgres.new_database()) as running:
        yield running


@pytest.fixture
def settings(relay, tmp_path):
    return Settings(data_dir=tmp_path, database_url=relay.url)


def requests_since(relay, counts):
    counts = counts + [0] * (len(relay.round_trips) - len(counts))
    return [request for made, count in zip(relay.round_trips, counts, strict=True) for request in made[count:]]


def test_a_batch_of_decisions_is_one_round_trip_and_its_retries_one_more(relay, registry, new_model):
    record = new_model()
    with closing(Database(registry.settings, for_checkout=True)) as database:
        registry.events = Events(database)
        record({"connects": 1.0})
        for ids, round_trips in [(range(300), 1), (range(290, 310), 2)]:
            counts = list(map(len, relay.round_trips))
            record(dict.fromkeys(ids, 1.0))
            assert len(requests_since(relay, counts)) == round_trips


def test_every_write_is_a_whole_transaction_in_one_message(relay, registry, new_model, submit):
    counts = list(map(len, relay.round_trips))
    new_model()({"a": 1.0, "b": 1.0})
    submit()
    registry.jobs.heartbeat(claim := registry.jobs.claim())
    registry.jobs.cancel(claim.job_id)
    registry.events.label("model", {"a": "1"})
    registry.events.erase("model", "a")
    registry.models.set_alias("model", "challenger", 1)
    registry.events.record_shadow(*registry.models.challengers(), {1: None, 2: 0.5})
    registry.policies.save_monitor_snapshot("model", {})
    registry.keys.revoke(registry.keys.create("key", "read").split("_")[1])
    registry.sign_ins.begin("hash")
    registry.models.delete("model", with_events=True)
    registry.datasets.delete("table")

    requests = requests_since(relay, counts)
    scripts = [request for request in requests if request[:1] == b"Q" and request[5:].startswith(b"SET TRANSACTION")]
    others = [request[5:].lstrip(b"\0") for request in requests if request not in scripts]
    assert len(scripts) > 15
    assert not any(request.startswith(b"COMMIT") for request in others)  # so a `BEGIN` only ever reads
    assert not any(request.startswith((b"INSERT", b"UPDATE", b"DELETE")) for request in others)


def test_a_worker_skips_a_job_that_another_is_claiming(registry, submit):
    first, second = submit(), submit()
    with ThreadPoolExecutor(1) as pool, registry.database.exclusive() as session:
        session.execute(select(Job.id).where(Job.id == first.id).with_for_update())
        assert pool.submit(registry.jobs.claim).result(timeout=5).job_id == second.id


def test_a_database_without_an_encoding_is_refused_in_one_line(postgres, tmp_path):
    with closing(Server(tmp_path, database_url=postgres.new_database("SQL_ASCII"))) as server:
        [line] = server.try_cli("worker").stderr.splitlines()
    assert "SQL_ASCII" in line
    assert "UTF8" in line
