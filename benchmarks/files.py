"""Uploads and file scoring over HTTP, beside pandas: speed, peak memory, and one-row latency meanwhile."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
import psutil
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression

from benchmarks.tables import header, row, verdict
from benchmarks.timing import timed
from tests.service import Server

FEATURES = [f"x{number}" for number in range(30)]
MEGABYTE = 1 << 20
TREES = {"trees": 200, "depth": 5}


def main(word):
    with TemporaryDirectory() as scratch:
        for part in (upload_speed, upload_memory, scoring_speed, scoring_memory):
            if word in part.__name__.replace("_", " "):
                part(Path(scratch))
                print()


@cache
def table(folder, rows, *, mixed=False):
    """Thirty numbers and a label. `mixed` adds an id, an instant and a category."""
    path = folder / f"{rows}-{mixed}.csv"
    picks = [f"round(hash(range, {number}) / 2 ** 64 * 8 - 4, 6) AS {name}" for number, name in enumerate(FEATURES)]
    picks += ["(x0 + x1 * x2 + hash(range) / 2 ** 64 * 4 > 5)::INT AS y"]
    if mixed:
        instant = "strftime(TIMESTAMP '2026-01-01' + to_seconds(range), '%Y-%m-%dT%H:%M:%SZ')"
        picks += ["md5(range::VARCHAR) AS payment_id", f"{instant} AS paid_at", "'c' || hash(range) % 50 AS country"]
    with duckdb.connect() as database:
        database.execute(
            f"SET enable_progress_bar = false; COPY (SELECT {', '.join(picks)} FROM range({rows})) TO '{path}'"
        )
    return path


def send(server, route, path):
    """As curl would: the file goes straight from the disk, and the answer straight to it."""
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection, path.open("rb") as file:
        connection.request("POST", route, headers=server.authorization | {"Content-Length": str(path.stat().st_size)})
        connection.sock.sendfile(file)
        response, answer = connection.getresponse(), path.with_name("answer")
        assert response.status < 300, response.read()
        with answer.open("wb") as out:
            while block := response.read(MEGABYTE):
                out.write(block)
    return answer


@contextmanager
def fresh_server():
    with TemporaryDirectory() as home, Server(Path(home)) as server:
        yield server


def train(server, folder, algorithm):
    send(server, "/v1/datasets?name=sample", table(folder, 20_000))
    params = TREES if algorithm == "boosting" else {"strength": 0.001}
    return server.train("sample", algorithm=algorithm, params=params, validation={"method": "none"})


def watched(server, work, meanwhile=lambda: time.sleep(0.01)):
    """The seconds taken, and the API process's memory in MB: before, at its peak and after."""
    process = psutil.Process(server.process.pid)
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        started, working = time.perf_counter(), pool.submit(work)
        while not working.done():
            peak = max(peak, process.memory_info().rss)
            meanwhile()
        seconds = time.perf_counter() - started
        working.result()
    time.sleep(1)
    return seconds, [size // MEGABYTE for size in (before, peak, process.memory_info().rss)]


def upload_speed(folder):
    """pandas reads on every core by default, and only parses: it does not receive, hash, profile or store."""
    header("Upload, 300,000 rows", "Oddsmith, s", "pandas.read_csv, s", "Ratio", "Target", "pandas on one thread, s")

    def fastest(run):
        return min(timed("", run).seconds for _ in range(3))

    with fresh_server() as server:
        for title, mixed, target in [("31 numbers", False, 0.5), ("and an id, an instant and a category", True, None)]:
            path = table(folder, 300_000, mixed=mixed)
            ours = fastest(partial(send, server, "/v1/datasets?name=timed", path))
            peer = fastest(partial(pd.read_csv, path))
            with pd.option_context("mode.max_threads", 1):
                alone = fastest(partial(pd.read_csv, path))
            row(title, f"{ours:.2f}", f"{peer:.2f}", *verdict(peer / ours, target), f"{alone:.2f}")


def upload_memory(folder):
    header("Upload, rows x 34", "Seconds", "As float64, MB", "Memory before, MB", "Peak", "After")
    for rows in (300_000, 3_000_000):
        path = table(folder, rows, mixed=True)
        with fresh_server() as server:
            server.upload({"warm": [1]})
            seconds, sizes = watched(server, partial(send, server, "/v1/datasets?name=large", path))
        row(f"{rows:,}", f"{seconds:.1f}", f"{rows * 34 * 8 // MEGABYTE:,}", *sizes)


def scoring_speed(folder):
    """Both sides read the CSV file, score it and write a CSV file of the same columns."""
    header("Scoring 1,000,000 x 30", "Oddsmith, k rows/s", "Peer", "Peer, k rows/s", "Ratio")
    path, sample = table(folder, 1_000_000), pd.read_csv(table(folder, 20_000))
    peers = {
        "logistic": ("pandas + scikit-learn", LogisticRegression()),
        "boosting": (
            "pandas + LightGBM",
            LGBMClassifier(n_estimators=TREES["trees"], max_depth=TREES["depth"], verbose=-1),
        ),
    }

    def with_pandas(model):
        p = model.predict_proba(pd.read_csv(path, usecols=FEATURES))
        answer = pd.DataFrame({"label": p.argmax(axis=1), "score": p[:, 1], "p_0": p[:, 0], "p_1": p[:, 1]})
        answer.to_csv(folder / "peer.csv", index_label="row")

    with fresh_server() as server:
        for algorithm, (title, model) in peers.items():
            route = f"/v1/models/{train(server, folder, algorithm)}/predict-file"
            ours = timed("", partial(send, server, route, path)).seconds
            peer = timed("", partial(with_pandas, model.fit(sample[FEATURES], sample["y"]))).seconds
            row(algorithm, f"{1000 / ours:,.0f}", title, f"{1000 / peer:,.0f}", verdict(peer / ours, None)[0])


def scoring_memory(folder):
    header(
        "Scoring, rows x 30", "Seconds", "Memory before, MB", "Peak", "After", "One row meanwhile: p50, p99, most, ms"
    )
    for rows in (0, 250_000, 1_000_000, 2_000_000):
        with fresh_server() as server:
            name, waits = train(server, folder, "boosting"), []
            work = partial(time.sleep, 2)
            if rows:
                path = table(folder, rows, mixed=True)
                work = partial(send, server, f"/v1/models/{name}/predict-file?keep=payment_id", path)
            with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
                score_one(server, connection, name, [])
                seconds, sizes = watched(server, work, partial(score_one, server, connection, name, waits))
        latencies = ", ".join(f"{1000 * wait:.1f}" for wait in np.percentile(waits, [50, 99, 100]))
        row(f"{rows:,}" if rows else "idle", f"{seconds:.1f}", *sizes, latencies)


def score_one(server, connection, name, waits):
    started = time.perf_counter()
    body = json.dumps({"rows": [[0.5] * len(FEATURES)]}).encode()
    connection.request("POST", f"/v1/models/{name}/predict", body, server.authorization)
    assert json.load(connection.getresponse())["predictions"]
    waits.append(time.perf_counter() - started)
    time.sleep(0.005)
