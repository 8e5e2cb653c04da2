"""`decide` with a database that is far away, with two replicas, and beside bulk work."""

import gc
import json
import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import make_classification

from app.registry.events import EventFilter
from app.registry.orm import NewEvent
from benchmarks.load import Load
from benchmarks.tables import header, row
from tests.backends import running_postgres
from tests.registry.stored import registry_of
from tests.relay import Relay
from tests.service import Server, csv_text, eventually, repeating, succeeded

KEY = "benchmark"
DELAY_SECONDS = 0.005
LABELS = 500_000
DELETED = 200_000
EXPIRED = 200_000
BULK_CALLERS = 4
DAY = 86_400


def add_model(server, name):
    """Trains a logistic model of 30 features, gives it a policy, and returns a row for it."""
    x, y = make_classification(5000, 30, n_informative=15, weights=[0.98], random_state=0)
    columns = {f"feature_{index}": values for index, values in enumerate(x.round(6).T)}
    server.set_policy(server.train(columns | {"y": y}, name=name), review_at=0.2, decline_at=0.8)
    return {name: float(values[0]) for name, values in columns.items()}


@contextmanager
def deciding(server, payment, callers):
    """Callers decide one payment after another until the block ends. Yields the list of their latencies."""
    gc.freeze()  # or the callers' own pauses would count

    def decide(connection):
        body = json.dumps({"event_id": secrets.token_hex(8), "row": payment})
        body = body.replace('"@TIME"', repr(time.time() + 1)).encode()  # later than any that wrk has sent
        started = time.perf_counter()
        connection.request("POST", "/v1/models/live/decide", body, server.authorization)
        response = connection.getresponse()
        answer = response.read()
        seconds = time.perf_counter() - started
        assert response.status == 200, answer
        return seconds

    with ExitStack() as stack:
        connections = [stack.enter_context(closing(HTTPConnection("127.0.0.1", server.port))) for _ in range(callers)]
        with repeating(*(partial(decide, connection) for connection in connections), pause=0) as latencies:
            yield latencies


def distance(postgres):
    with TemporaryDirectory() as folder, Relay(postgres.new_database()) as relay:
        settings = {"database_url": relay.url, "admin_key": KEY}
        with Server(Path(folder), **settings) as trainer:
            payment = add_model(trainer, "live")
        first, second = (Server(Path(folder), "--no-worker", **settings) for _ in range(2))
        with first, second:
            header("Added to each round trip", "A lone caller's median", "Round trips a decision, all told")
            for relay.delay in (0, DELAY_SECONDS):
                before = sum(map(len, relay.round_trips))
                with deciding(first, payment, 1) as latencies:
                    time.sleep(5)
                trips = (sum(map(len, relay.round_trips)) - before) / len(latencies)
                row(f"{relay.delay * 1000:g} ms", f"{median(latencies) * 1000:.1f} ms", f"{trips:.2f} (target: 2)")
            print()
            header("Callers of each replica", "One replica, decisions/s", "Two", "Gain (target: 70%)")
            body = {"event_id": "@ID", "row": payment}
            loads = [Load(f"{replica.base_url}/v1/models/live/decide", body, KEY) for replica in (first, second)]
            for callers in (1, 8, 32):
                rounds = [[total_rate(loads[:count], callers) for count in (1, 2)] for _ in range(3)]
                one, two = np.median(rounds, axis=0)
                row(callers, f"{one:,.0f}", f"{two:,.0f}", f"{two / one - 1:.0%}")
    print()


def total_rate(loads, callers):
    with ThreadPoolExecutor() as pool:
        return sum(pool.map(lambda load: load.requests_per_second(callers, 3), loads))


def fill(server, registry, name, count, age):
    """Stores copies of a real event under random ids, and returns the ids."""
    server.decide(name, "seed", add_model(server, name))
    seed = registry.events.get(name, "seed")
    event = {column: getattr(seed, column) for column in NewEvent.__annotations__} | {"at": time.time() - age}
    ids = [secrets.token_hex(8) for _ in range(count)]
    for start in range(0, count, 1000):
        registry.events.record(name, [event | {"event_id": event_id} for event_id in ids[start : start + 1000]])
    return ids, seed.parsed_row


def beside_bulk_work(title, database_url):
    with TemporaryDirectory() as folder:
        server = Server(Path(folder), database_url=database_url, admin_key=KEY, deadline_seconds=1)
        with server, registry_of(server) as registry:
            ids, payment = fill(server, registry, "live", LABELS, DAY)
            fill(server, registry, "deleted", DELETED, DAY)
            fill(server, registry, "expired", EXPIRED, 40 * DAY)
        labels = csv_text({"event_id": sorted(ids), "label": [number % 50 // 49 for number in range(LABELS)]}).encode()
        os.sync()

        with Server(Path(folder), database_url=database_url, admin_key=KEY, deadline_seconds=1) as server:
            with deciding(server, payment, BULK_CALLERS) as latencies:
                time.sleep(5)
            report(f"{title}, alone", latencies, 5)
            started = time.perf_counter()
            with deciding(server, payment, BULK_CALLERS) as latencies:
                server.cli("backup", Path(folder, "backup.zip"))
            report(f"{title}, beside a backup", latencies, time.perf_counter() - started)

        server = Server(Path(folder), database_url=database_url, admin_key=KEY, event_retention_days=30)
        with server, registry_of(server) as registry, ThreadPoolExecutor() as pool:
            started = time.perf_counter()
            with deciding(server, payment, BULK_CALLERS) as latencies:
                labelling = pool.submit(server.post, "/v1/models/live/labels", content=labels)
                deleting = pool.submit(server.delete, "/v1/models/deleted?events=delete")
                assert succeeded(labelling.result())["labelled"] == LABELS
                assert deleting.result().status_code == 204
                eventually(lambda: registry.events.count(EventFilter("expired")) == 1, 600)
            report(f"{title}, beside the bulk work", latencies, time.perf_counter() - started)


def report(title, latencies, seconds):
    milliseconds = (f"{value:.1f}" for value in 1000 * np.quantile(latencies, [0.5, 0.99, 1]))
    row(title, f"{seconds:.0f}", f"{len(latencies):,}", *milliseconds)


def main(word):
    with running_postgres() as postgres:
        if word in "distance":
            distance(postgres)
        header("Database", "Seconds", "Decisions", "Median, ms", "p99", "Slowest (target: 100)")
        for title, database_url in [("SQLite", ""), ("PostgreSQL", postgres.new_database())]:
            if word in title:
                beside_bulk_work(title, database_url)
