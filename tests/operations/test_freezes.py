"""Checkout goes on, or answers in time, while a replica, a worker or PostgreSQL itself is frozen."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import count

import psycopg
import pytest

from tests.backends import frozen, with_port
from tests.samples import QUICK, payments
from tests.service import Server, eventually, repeating, succeeded

pytestmark = pytest.mark.slow

ROW = [500, 1]
MAX_DELAY = 0.3
IDS = count()


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    """Two replicas, a worker's process id and a data set. The model `m` has a policy and a challenger."""
    folder = tmp_path_factory.mktemp("freezes")
    shared = {"database_url": postgres.new_database(), "admin_key": "key", "deadline_seconds": 1}
    with Server(folder, **shared) as steady, Server(folder, "--no-worker", **shared) as shaky:
        dataset = steady.upload(payments())
        for _ in range(2):
            steady.train(dataset, name="m", **QUICK)
        steady.set_policy("m", decline_at=0.5)
        succeeded(steady.put("/v1/models/m/aliases/challenger", json={"version": 2}))
        for replica in (steady, shaky):
            replica.decide("m", "warm", ROW)
        yield steady, shaky, steady.worker().pid, dataset


def timed(server, method, path, body=None):
    """The status of one call on a connection of its own, and its seconds."""
    started = time.monotonic()
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=20)) as connection:
        connection.request(method, path, body and json.dumps(body).encode(), server.authorization)
        return connection.getresponse().status, time.monotonic() - started


def decide(server, event_id):
    return timed(server, "POST", "/v1/models/m/decide", {"event_id": event_id, "row": ROW})


def test_a_replica_or_a_worker_frozen_at_any_instant_holds_no_lock_and_delays_no_decision(cluster):
    steady, shaky, worker, dataset = cluster
    latest = 0

    def decide_on_shaky():
        nonlocal latest
        latest = next(IDS)
        decide(shaky, latest)

    load = [
        decide_on_shaky,
        decide_on_shaky,
        lambda: timed(shaky, "POST", "/v1/models/m/labels", {"labels": [{"event_id": latest - 9, "label": 1}]}),
        lambda: shaky.set_policy("m", decline_at=0.5),
        lambda: shaky.try_train(dataset, name="m", **QUICK),
    ]
    # A reader's locks on tables and on itself stop no writer.
    write_locks = """SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE wait_event = 'ClientRead' AND locktype != 'virtualxid' AND mode != 'AccessShareLock'
        AND datname = current_database() AND state_change < clock_timestamp() - interval '50 ms'"""
    rng = random.Random(0)
    answers = []
    with repeating(*load), psycopg.connect(steady.database_url, autocommit=True) as database:
        for victim in [shaky.process.pid, worker] * 50:
            time.sleep(rng.uniform(0.01, 0.04))
            with frozen(victim):
                answers += [
                    decide(steady, latest),
                    decide(steady, next(IDS)),
                ]  # a retry of one in flight, and a new one
                time.sleep(0.05)
                assert database.execute(write_locks).fetchone() == (0,)
    assert {status for status, _ in answers} == {200}
    assert max(seconds for _, seconds in answers) < MAX_DELAY


def test_a_frozen_replicas_open_reads_leave_room_in_pgbouncer(cluster, pgbouncer):
    settings = {"database_url": with_port(cluster[0].database_url, pgbouncer), "admin_key": "key"}
    steady, shaky = (Server(cluster[0].folder, "--no-worker", **settings) for _ in range(2))
    with steady, shaky, repeating(*[lambda: timed(shaky, "GET", "/v1/models/m/events")] * 24):
        for _ in range(4):
            time.sleep(0.2)
            with frozen(shaky.process.pid):
                time.sleep(0.3)  # the lease ends
                status, seconds = decide(steady, next(IDS))
            assert status == 200
            assert seconds < MAX_DELAY


def test_with_the_database_frozen_every_call_is_answered_and_all_resumes(cluster, postgres):
    steady, _, _, dataset = cluster
    calls = [
        lambda: decide(steady, next(IDS)),
        lambda: timed(steady, "POST", "/v1/models/m/predict", {"rows": [ROW]}),
        lambda: timed(steady, "POST", "/v1/models/m/labels", {"labels": [{"event_id": "warm", "label": 1}]}),
        lambda: timed(steady, "GET", "/readyz"),
        lambda: timed(steady, "GET", "/v1/models"),
        lambda: timed(steady, "GET", "/v1/models/m/events"),
        lambda: timed(steady, "GET", "/metrics"),
    ]
    with repeating(*calls) as answers:
        time.sleep(0.5)
        with postgres.frozen():
            time.sleep(3)
            with ThreadPoolExecutor(len(calls)) as pool:
                assert {status for status, _ in pool.map(lambda call: call(), calls)} == {503}
            assert timed(steady, "GET", "/healthz")[0] == 200
    assert {status for status, _ in answers} == {200, 503}
    assert max(seconds for _, seconds in answers) < 2
    eventually(lambda: {call()[0] for call in calls} == {200}, 5)
    steady.train(dataset, **QUICK)


def test_decisions_that_time_out_on_a_locked_table_are_not_stored_later(cluster):
    steady, *_ = cluster
    ids = [next(IDS) for _ in range(20)]
    with psycopg.connect(steady.database_url) as database, ThreadPoolExecutor(len(ids)) as pool:
        database.execute("LOCK TABLE events")
        answers = pool.map(lambda event_id: decide(steady, event_id), ids)
        assert steady.scores("m", [ROW])
        assert {status for status, _ in answers} == {503}
        time.sleep(0.2)
    steady.decide("m", next(IDS), ROW)
    assert {steady.get(f"/v1/models/m/events/{event_id}").status_code for event_id in ids} == {404}


def test_a_query_that_times_out_keeps_no_backend(cluster):
    url = cluster[0].database_url
    renewals = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
        AND wait_event_type = 'Lock' AND starts_with(query, 'SELECT coalesce(max(counters.value)')"""
    with psycopg.connect(url) as locker, psycopg.connect(url, autocommit=True) as observer:
        locker.execute("LOCK TABLE counters")
        time.sleep(3.5)
        # One for each replica's lease. Each would otherwise have left another every second.
        eventually(lambda: observer.execute(renewals).fetchone() == (2,), 5)
    eventually(lambda: decide(cluster[0], next(IDS))[0] == 200)
