"""Whole jobs through HTTP, report included: beside peers' bare cross-validation, at scale, and beside scoring."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import lightgbm
import numpy as np
import psutil
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from app.core.algorithms.logistic.logistic import LogisticSettings
from benchmarks.boosting import REGULARISED
from benchmarks.files import fresh_server, send
from benchmarks.tables import header, row
from benchmarks.timing import report, timed
from tests.samples import payments
from tests.service import ODDSMITH, Server, succeeded

FOLDS, CORES = 5, psutil.cpu_count()
STRENGTHS = np.array(LogisticSettings.__dataclass_fields__["strength"].metadata["search"])


def main(word):
    with TemporaryDirectory() as scratch:
        for part in (peers, scale_up, responsiveness):
            if word in part.__name__:
                part(Path(scratch))
                print()


@cache
def table(folder, rows):
    """Thirty numbers, four of them amounts, 2% positives by noisy rules, and folds."""
    rng = np.random.default_rng(0)
    weights, x = rng.normal(0, 0.5, 8), rng.normal(size=(30, rows))
    risk = weights @ x[:8] + x[8] * x[9] + 2 * (x[10] > 1) * (x[11] < 0) + np.sin(3 * x[12]) + rng.logistic(size=rows)
    x[20:24] = np.exp(x[20:24] + 3)
    x, y, fold = x.round(4), (risk > np.quantile(risk, 0.98)).astype(int), np.arange(rows) % FOLDS
    with duckdb.connect() as database:
        database.register("made", {f"x{index}": column for index, column in enumerate(x)} | {"y": y, "fold": fold})
        database.execute(f"SET enable_progress_bar = false; COPY made TO '{(path := folder / f'{rows}.csv')}'")
    return path, np.ascontiguousarray(x.T), y, fold


def job(server, algorithm, **request):
    name = server.train("table", algorithm=algorithm, validation={"method": "column", "column": "fold"}, **request)
    return server.report(name)["metrics"]["log_loss"]["value"]


def peers(folder):
    """A peer has the table in memory, uses every core, and only predicts the folds: no final model, no report."""
    path, x, y, fold = table(folder, 250_000)

    def cross_validated(fit_and_predict, features=lambda: x):
        table = features()
        with ThreadPoolExecutor(CORES) as pool:
            parts = pool.map(lambda k: fit_and_predict(table[fold != k], y[fold != k], table[fold == k]), range(FOLDS))
            return log_loss(y[np.argsort(fold, kind="stable")], np.concatenate(list(parts)))

    def fixed(train, labels, test):
        return LogisticRegression(C=1 / (1e-4 * len(train)), tol=1e-3).fit(train, labels).predict_proba(test)[:, 1]

    def searched(train, labels, test):
        rows = np.arange(len(train))
        options = {"cv": [(rows[rows % 5 > 0], rows[::5])], "scoring": "neg_log_loss", "l1_ratios": (0,), "tol": 1e-3}
        model = LogisticRegressionCV(Cs=1 / (STRENGTHS * len(train)), use_legacy_attributes=False, **options)
        return model.fit(train, labels).predict_proba(test)[:, 1]

    def trees(train, labels, test, stops=False):
        options = REGULARISED | {"objective": "binary", "num_threads": 1, "verbose": -1}
        if not stops:
            return lightgbm.train(options, lightgbm.Dataset(train, labels), 200).predict(test, num_threads=1)
        is_held, rounds = np.arange(len(train)) % 5 == 0, {}
        for depth in (4, 6):
            own = options | {"max_depth": depth, "num_leaves": 2**depth, "early_stopping_round": 50}
            parts = [lightgbm.Dataset(train[rows], labels[rows]) for rows in (~is_held, is_held)]
            model = lightgbm.train(own, parts[0], 1500, parts[1:])
            rounds[model.best_score["valid_0"]["binary_logloss"]] = depth, model.best_iteration
        depth, count = rounds[min(rounds)]
        options |= {"max_depth": depth, "num_leaves": 2**depth}
        return lightgbm.train(options, lightgbm.Dataset(train, labels), count).predict(test, num_threads=1)

    scaled, shape = partial(scale, x), {"trees": 200, "depth": 6, "learning_rate": 0.1}
    contests = [
        ("logistic", "ten strengths searched in each fold", {}, "LogisticRegressionCV", (searched, scaled)),
        ("logistic", "one strength", {"strength": 1e-4}, "LogisticRegression", (fixed, scaled)),
        ("boosting", "two depths, stopped early in each fold", {}, "LightGBM", (partial(trees, stops=True),)),
        ("boosting", "200 trees of depth 6", shape, "LightGBM", (trees,)),
    ]
    header("250,000 x 30, five folds", "Oddsmith, s", "Peer, s", "Ratio", "Target", "Log-loss, ours / theirs")
    with fresh_server() as server, threadpool_limits(1):
        send(server, "/v1/datasets?name=table", path)
        job(server, "logistic")
        for algorithm, title, params, name, work in contests:
            ours = timed("", partial(job, server, algorithm, params=params))
            peer = timed(name, partial(cross_validated, *work))
            report(f"`{algorithm}`, {title}", ours, peer, 2, f"{ours.answer:.4f} / {peer.answer:.4f}")


def scale_up(folder):
    """Memory is the sum over all of the service's processes, with shared pages counted once."""
    header("30 columns", "300,000 rows, s", "3,000,000, s", "Growth", "Peak MB", "Peak MB", "Times the table")
    figures = {}
    for rows in (300_000, 3_000_000):
        path = table(folder, rows)[0]
        table.cache_clear()
        with fresh_server() as server, ThreadPoolExecutor(1) as pool:
            server.train(payments())
            steps = {"upload": partial(send, server, "/v1/datasets?name=table", path)}
            for name, step in (steps | {own: partial(job, server, own) for own in ("logistic", "boosting")}).items():
                started, peak, working = (
                    time.perf_counter(),
                    0,
                    pool.submit(lambda run=step: (run(), time.perf_counter())),
                )
                while not working.done():
                    peak = max(peak, memory(server))
                    time.sleep(0.25)
                figures[name, rows] = working.result()[1] - started, peak
    for name in ("upload", "logistic", "boosting"):
        (small, small_peak), (large, peak) = figures[name, 300_000], figures[name, 3_000_000]
        sizes = f"{small_peak >> 20:,}", f"{peak >> 20:,}", f"{peak / (3_000_000 * 30 * 8):.1f}x"
        row(name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}x", *sizes)


def memory(server):
    try:
        return sum(own.memory_full_info().pss for own in [psutil.Process(server.process.pid), *server.descendants()])
    except psutil.NoSuchProcess:  # a fork has just ended
        return 0


def responsiveness(folder):
    header("Measure", "Figure", "Target")
    with fresh_server() as server:
        name = server.train(dataset := server.upload(payments(1000)))
        small = timed("", lambda: server.report(server.train(dataset))).seconds
        row("`logistic` on 1,000 rows, from request to report", f"{small:.2f} s", "0.5 s")
        command = [ODDSMITH, "models", "--url", str(server.base_url), "--data-dir", server.data_dir]
        row(
            "`oddsmith models`", f"{timed('', partial(subprocess.run, command, capture_output=True)).seconds:.2f} s", ""
        )
        send(server, "/v1/datasets?name=table", table(folder, 250_000)[0])
        idle, busy = [], []
        for _ in range(3):
            idle += latencies(server, name)
            running = succeeded(server.try_train("table", wait=1.5, algorithm="boosting"))
            busy += latencies(server, name)
            assert succeeded(server.post(f"/v1/jobs/{running['id']}/cancel"))["status"] == "cancelled"
            time.sleep(3)
        calm, loaded = (1000 * np.percentile(own, 99) for own in (idle, busy))
        row(
            "One-row p99, idle and while a job uses every core",
            f"{calm:.2f} and {loaded:.2f} ms: {loaded / calm:.1f}x",
            "2x",
        )
    with TemporaryDirectory() as home:
        started = time.perf_counter()
        with Server(Path(home)) as server:
            row("Ready after a first start", f"{time.perf_counter() - started:.2f} s", "2 s")
            row("An idle API process", f"{psutil.Process(server.process.pid).memory_info().rss >> 20} MB", "150 MB")


def latencies(server, name, seconds=3):
    """Of one caller who sends a row every millisecond or so."""
    body, waits, end = json.dumps({"rows": [[500, 1]]}).encode(), [], time.perf_counter() + seconds
    headers = server.authorization
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        while (started := time.perf_counter()) < end:
            connection.request("POST", f"/v1/models/{name}/predict", body, headers)
            connection.getresponse().read()
            waits.append(time.perf_counter() - started)
            time.sleep(0.001)
    return waits
