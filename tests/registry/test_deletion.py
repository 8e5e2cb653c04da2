"""Deleting, erasing and retention in a running service."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import func, select

from app.registry.orm import Counter, DeletedModel, Event
from tests.registry.stored import add_events, registry_of
from tests.samples import QUICK, payments
from tests.service import Server, eventually, new_name, refused, succeeded

ROW = [500, 1]
DAY = 86_400
A_WORKER_A_YEAR_AHEAD = """
import datetime, time
from app.registry.db import sqlite
from app.cli.main import cli
right_time, right_now = time.time, sqlite.now
time.time = lambda: right_time() + 365 * 86_400
sqlite.now = lambda: right_now() + datetime.timedelta(days=365)
cli()
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("deletion"), event_retention_days=30, admin_key="key") as server:
        yield server


@pytest.fixture
def registry(service):
    with registry_of(service) as opened:
        yield opened


@pytest.fixture
def model(service):
    service.set_policy(name := service.train(payments(), **QUICK), decline_at=0.5)
    return name


def stored(registry, table, *conditions):
    with registry.database.reading() as session:
        return session.scalar(select(func.count()).select_from(table).where(*conditions))


def is_on_disk(server, text):
    """Read by another process, since closing these files here would drop this one's SQLite locks."""
    return subprocess.run(["grep", "-rqs", text, server.data_dir]).returncode == 0


def event_ids(server, name):
    return {event["event_id"] for event in succeeded(server.get(f"/v1/models/{name}/events"))["items"]}


def logged(log, event, model):
    lines = (json.loads(line) for line in log.splitlines() if model in line)
    return [line for line in lines if line["event"] == event]


@contextmanager
def long_reader(registry):
    with registry.database.reading() as session:
        session.scalar(select(func.count(Event.id)))
        yield


def test_a_model_with_events_is_deleted_only_with_them(server, payments_dataset):
    model = server.train(payments_dataset, **QUICK)
    server.set_policy(model, decline_at=0.5)
    secret = new_name()
    with registry_of(server) as registry:
        add_events(registry, model, dict.fromkeys(range(1200), time.time()), secret)
        detail = refused(server.delete(f"/v1/models/{model}"), 409)
        assert all(part in detail for part in ("1,200 events", "events/export", "?events=delete"))
        refused(server.delete(f"/v1/models/{model}?events=keep"))
        refused(server.delete(f"/v1/models/{model}@1?events=delete"))
        assert server.monitor(model)["events"] == 1200
        assert server.delete(f"/v1/models/{model}?events=delete").status_code == 204
        assert stored(registry, Event, Event.model == model) == 0
        assert not is_on_disk(server, secret)
        refused(server.delete(f"/v1/models/{model}?events=delete"), 404)


@pytest.mark.slow
def test_a_deletion_that_is_killed_half_way_finishes_by_itself(service, registry, model):
    add_events(registry, model, dict.fromkeys(range(30_000), time.time()), secret := new_name())
    file = service.data_dir / "files" / registry.models.get(model).file
    with ThreadPoolExecutor() as pool:
        pool.submit(service.delete, f"/v1/models/{model}?events=delete")
        eventually(lambda: stored(registry, Event, Event.model == model) < 30_000)
        service.kill()
    left = stored(registry, Event, Event.model == model)
    service.start()
    assert left
    refused(service.get(f"/v1/models/{model}/events"), 404)
    eventually(lambda: not stored(registry, DeletedModel))
    assert stored(registry, Event, Event.model == model) == 0
    assert not file.exists()
    eventually(lambda: not is_on_disk(service, secret))


@pytest.mark.slow
@pytest.mark.parametrize("restart", [False, True])
def test_an_erasure_that_a_reader_holds_up_is_pending_and_then_happens(service, registry, model, restart):
    add_events(registry, model, {"gone": time.time()}, secret := new_name())
    with long_reader(registry):
        response = service.delete(f"/v1/models/{model}/events/gone", timeout=10)
        refused(service.get(f"/v1/models/{model}/events/gone"), 404)
        if service.database_url:
            assert response.status_code == 204
            return
        assert (response.status_code, response.json()["status"]) == (202, "pending")
        service.decide(model, "meanwhile", ROW)
        if restart:
            service.kill()
            service.start()
        assert is_on_disk(service, secret)
    eventually(lambda: not is_on_disk(service, secret))


@pytest.mark.slow
def test_retention_removes_the_expired_events_only_and_logs_it(service, registry, model):
    now = time.time()
    add_events(registry, model, {"kept": now - 29.9 * DAY, "new": now})
    add_events(registry, model, {"old": now - 30.1 * DAY, "older": now - 400 * DAY}, secret := new_name())
    eventually(lambda: event_ids(service, model) == {"kept", "new"})
    [purge] = logged(service.log, "retention purge", model)
    assert purge["count"] == 2
    assert purge["cutoff"][:10] == time.strftime("%F", time.gmtime(now - 30 * DAY))
    eventually(lambda: not is_on_disk(service, secret))


@pytest.mark.slow
def test_retention_waits_after_a_long_outage_until_the_clock_is_confirmed(tmp_path):
    with Server(tmp_path, event_retention_days=30, admin_key="key") as server, registry_of(server) as registry:
        server.set_policy(name := server.train(payments(), **QUICK), decline_at=0.5)
        server.stop()
        stopped = time.time() - 60 * DAY
        add_events(registry, name, {"before": stopped})
        with registry.database.exclusive() as session:
            session.merge(Counter(name="clock", value=int(stopped / 60)))
        server.start()
        server.decide(name, "after", ROW)
        [refusal] = eventually(lambda: logged(server.log, "retention purge refused", name))
        assert (refusal["level"], refusal["count"]) == ("error", 1)
        assert event_ids(server, name) == {"before", "after"}
        assert "POST /v1/retention/confirm-clock" in refusal["detail"]
        succeeded(server.post("/v1/retention/confirm-clock"))
        eventually(lambda: event_ids(server, name) == {"after"})


@pytest.mark.slow
def test_a_worker_whose_clock_is_a_year_ahead_deletes_nothing(service, registry, model, tmp_path):
    service.decide(model, "today", ROW)
    add_events(registry, model, {"future": time.time() + 365 * DAY})
    variables = {"ODDSMITH_EVENT_RETENTION_DAYS": "30", "ODDSMITH_DATABASE_URL": service.database_url or ""}
    command = [sys.executable, "-c", A_WORKER_A_YEAR_AHEAD, "worker", "--data-dir", service.data_dir]
    log = tmp_path / "log"
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=os.environ | variables) as worker:
        try:
            eventually(lambda: "worker started" in log.read_text())
            if service.database_url:  # its own clock plays no part
                time.sleep(1)
                assert "retention purge" not in log.read_text()
            else:
                eventually(lambda: logged(log.read_text(), "retention purge refused", model))
        finally:
            worker.terminate()
    assert event_ids(service, model) == {"today", "future"}


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_worker_that_is_stopped_as_its_job_publishes_makes_one_version(service, registry, moment):
    files = service.data_dir / "files"
    dataset = service.upload(payments())
    known = set(files.iterdir())
    job = succeeded(service.try_train(dataset, wait=0))
    if moment == "before":  # the files are stored first
        eventually(lambda: set(files.iterdir()) - known)
    else:
        eventually(lambda: registry.jobs.get(job["id"]).version)
    service.worker().terminate()
    assert succeeded(service.get(f"/v1/jobs/{job['id']}?wait=60"))["status"] == "succeeded"
    assert succeeded(service.get(f"/v1/models/{job['model']}"))["versions"] == [1]
