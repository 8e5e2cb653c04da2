"""`decide`, durable and with reasons, beside MLServer's plain prediction, and with five million events stored."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sklearn.datasets import make_classification

from benchmarks.load import Load, median_rates
from benchmarks.servers import serving
from benchmarks.tables import header, row, verdict
from tests.service import Server

STORED, DAYS, CONNECTIONS = 5_000_000, 30, 32
MODELS = {"logistic": {}, "boosting": {"trees": 200, "depth": 6}}


def fill(server, model, rows, labels):
    """Copies of real events, all labelled, under random ids and spread over the past month."""
    server.decide_all(model, enumerate(rows))
    server.label(model, dict(enumerate(labels)))
    server.stop()
    with closing(sqlite3.connect(server.data_dir / "registry.db", isolation_level=None)) as database:
        database.executescript(
            f"""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000;
            CREATE TEMP TABLE seeds AS SELECT * FROM events WHERE label IS NOT NULL;
            WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {STORED - 1})
            INSERT INTO events (model, event_id, at, version, policy, score, decision, label, row, grounds)
            SELECT model, lower(hex(randomblob(8))), {time.time() - DAYS * 86_400} + n * {DAYS * 86_400 / STORED},
                   version, policy, score, decision, label, row, grounds
            FROM numbers CROSS JOIN seeds ON seeds.rowid = n % {len(rows)} + 1"""
        )
    os.sync()
    server.start()


def main(word):
    x, y = make_classification(20_000, 30, n_informative=15, weights=[0.98], random_state=0)
    x, names = x.round(6), [f"feature_{index}" for index in range(30)]
    rows = [dict(zip(names, values, strict=True)) for values in x[:2000].tolist()]
    with TemporaryDirectory() as empty, TemporaryDirectory() as full:
        servers = [Server(Path(folder), admin_key="benchmark") for folder in (empty, full)]
        with servers[0], servers[1], serving(["MLServer"], x, y) as peers:
            for server in servers:
                dataset = server.upload(dict(zip(names, x.T, strict=True)) | {"y": y})
                for name, params in MODELS.items():
                    server.set_policy(
                        server.train(dataset, name=name, algorithm=name, params=params), review_at=0.2, decline_at=0.8
                    )
            fill(servers[1], "logistic", rows, y[:2000].tolist())
            started = time.perf_counter()
            events = servers[1].monitor("logistic", window="1d")["events"]
            monitor_seconds = time.perf_counter() - started

            payment, loads = {"event_id": "@ID", "row": rows[0]}, {}
            for name in MODELS:
                loads["peer", name] = peers["MLServer"](name, x[:1])
                loads["ours", name] = Load(f"{servers[0].base_url}/v1/models/{name}/decide", payment, "benchmark")
            loads["full", "logistic"] = Load(f"{servers[1].base_url}/v1/models/logistic/decide", payment, "benchmark")
            rates = median_rates(loads, CONNECTIONS, rounds=5, seconds=2)
    header("Model", "Decisions/s", "MLServer, predictions/s", "Ratio", "Target")
    for title, side, name in [
        ("logistic", "ours", "logistic"),
        ("200 boosted trees", "ours", "boosting"),
        ("logistic, 5 million events stored", "full", "logistic"),
    ]:
        ours, theirs = rates[side, name], rates["peer", name]
        row(title, f"{ours:,.0f}", f"{theirs:,.0f}", *verdict(ours / theirs, 2))
    print(f"\nWith the events stored it runs at {ours / rates['ours', 'logistic']:.0%} of its speed (target: 80%).")
    print(f"`monitor` takes {monitor_seconds:.2f} s for one day of {events:,} labelled events (target: 2 s).")
