"""History features: for a table, in a whole job, in `decide`, and at start-up."""

import os
import sqlite3
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import polars as pl
import psutil
from sklearn.datasets import make_classification
from sklearn.metrics import average_precision_score

from app.features.history.history import History, amount_unit
from app.features.schema import Schema
from benchmarks.boosting import REGULARISED
from benchmarks.checkout import deciding
from benchmarks.load import Load, median_rates
from benchmarks.servers import serving
from benchmarks.tables import header, row, verdict
from benchmarks.timing import report, timed
from tests.service import Server, eventually, succeeded

DAY = 86_400
START = 1_700_000_000
DAYS = 90
DELAY_DAYS = 7
WINDOW_DAYS = (1, 7, 30)
ROWS = 550_000
STORED = 5_000_000
KINDS = {"card": ("count", "mean"), "terminal": ("frauds", "fraud_rate")}
NAMES = [f"{entity}.{kind}.{days}d" for entity, kinds in KINDS.items() for kind in kinds for days in WINDOW_DAYS]
HISTORY = {"id": "id", "time": "time", "amount": "amount", "entities": list(KINDS), "features": NAMES}
TREES = {"trees": 200, "depth": 6}
KEY = "benchmark"


def raw_log(rows):
    """In the order of time, with no two at one instant. Some terminals are compromised for a month."""
    rng = np.random.default_rng(0)
    times = START + np.sort(rng.choice(DAYS * DAY, rows, replace=False))
    cards, terminals = rng.integers(rows // 100, size=rows), rng.integers(rows // 50, size=rows)
    since = times - (START + rng.uniform(0, 30 * DAYS * DAY, rows // 50))[terminals]
    amounts = rng.lognormal(3, 1, rows).round(2)
    fraud = ((since > 0) & (since < 30 * DAY)) | (amounts > 500) | (rng.random(rows) < 0.001)
    columns = {"id": np.arange(rows), "time": times, "card": cards, "terminal": terminals, "amount": amounts}
    return pl.DataFrame(columns | {"fraud": fraud.astype(int)})


def our_features(log):
    columns = {name: log[name].to_numpy().astype(float) for name in ("time", "card", "terminal", "amount")}
    columns["id"] = np.full(len(log), np.nan)
    entities = tuple((name,) for name in KINDS)
    unit = amount_unit(columns["amount"])
    history = History(Schema(()), tuple(NAMES), "id", "time", entities, "amount", DELAY_DAYS * DAY, unit)
    return history.table_values(history.events(columns, log["fraud"].to_numpy() == 1))


def polars_features(log):
    """Rolling sums within each entity. A delayed window is the difference of two."""

    def within(column, entity, days):
        return pl.col(column).rolling_sum_by("time", f"{days * DAY}i").over(entity)

    def delayed(column, days):
        return within(column, "terminal", DELAY_DAYS + days) - within(column, "terminal", DELAY_DAYS)

    counts = [within("one", "card", days) - 1 for days in WINDOW_DAYS]
    sums = [within("amount", "card", days) - pl.col("amount") for days in WINDOW_DAYS]
    means = [pl.when(count > 0).then(total / count) for total, count in zip(sums, counts, strict=True)]
    frauds = [delayed("fraud", days) for days in WINDOW_DAYS]
    rates = [fraud / delayed("one", days) for fraud, days in zip(frauds, WINDOW_DAYS, strict=True)]
    named = dict(zip(NAMES, counts + means + frauds + rates, strict=True))
    return log.lazy().with_columns(one=1).select(**named).collect().to_numpy()


def table(folder):
    header("Twelve features", "Oddsmith, s", "Peer, s", "Ratio", "Target", "Answers")
    growth = []
    for rows in (ROWS, 10 * ROWS):
        log = raw_log(rows)
        ours = timed("", lambda log=log: our_features(log))
        peer = timed("Polars", lambda log=log: polars_features(log))
        np.testing.assert_allclose(ours.answer, peer.answer, atol=1e-6)
        report(f"{rows:,} rows", ours, peer, 2, "equal")
        tracemalloc.start()
        our_features(log)
        growth.append([ours.seconds, tracemalloc.get_traced_memory()[1]])
        tracemalloc.stop()
    print(
        "\nTen times the log takes {:.1f}x the time and {:.1f}x the memory (target: 12x).".format(
            *np.divide(*growth[::-1])
        )
    )


def train(server, name="live", **request):
    request = {"target": "fraud", "algorithm": "boosting", "params": TREES, "history": HISTORY} | request
    return server.train("log", name=name, **request)


def job(folder):
    """The peer has the log in memory. It fits the same folds and a final model, with no report and no event log."""
    log = raw_log(ROWS)

    def peer():
        x = np.column_stack([polars_features(log), log["amount"]])
        y = log["fraud"].to_numpy()
        first = ours["history"]["warm_up_rows"]

        def fit(rows):
            options = REGULARISED | {"objective": "binary", "num_threads": 1, "verbose": -1}
            return lightgbm.train(options, lightgbm.Dataset(x[first:][:rows], y[first:][:rows]), TREES["trees"])

        def fold(number):
            model = fit(ours["folds"][number]["train_rows"])
            tested = held_out.filter(fold=number)["row"].to_numpy()
            return average_precision_score(y[tested], model.predict(x[tested], num_threads=1))

        with ThreadPoolExecutor(psutil.cpu_count()) as pool:
            pool.submit(fit, ours["rows"])
            return np.mean(list(pool.map(fold, reversed(range(len(ours["folds"]))))))

    with Server(folder / "job", admin_key=KEY) as server:
        server.upload(log.write_csv(), name="log")
        started = time.perf_counter()
        with ThreadPoolExecutor() as pool:
            training = pool.submit(train, server)
            eventually(lambda: time.sleep(0.1) or server.get("/v1/models/live/report").is_success, 600)
            to_report = time.perf_counter() - started
            training.result()
        to_end = time.perf_counter() - started
        ours = server.report("live")
        held_out = pl.read_csv(server.get("/v1/models/live/report/predictions.csv").content)
    precision = np.mean([fold["metrics"]["average_precision"] for fold in ours["folds"]])
    theirs = timed("Polars + LightGBM", peer)
    header(f"{ROWS:,} rows, 200 trees", "Oddsmith, s", "Peer, s", "Ratio", "Target", "Average precision")
    quality = f"{precision:.3f} / {theirs.answer:.3f}"
    report("To the report", replace(theirs, seconds=to_report), theirs, 2, quality)
    report("And into the event log", replace(theirs, seconds=to_end), theirs, None, "")


def commit_seconds(folder):
    with closing(sqlite3.connect(folder / "commits.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (row)")
        times = []
        for _ in range(1000):
            started = time.perf_counter()
            database.execute("INSERT INTO t VALUES (?)", ["x" * 500])
            times.append(time.perf_counter() - started)
    return median(times)


def add_rules(server):
    """No rule matches, so each is tried, and its first condition holds."""
    values = "".join(f"{number * 7919 % 10**9 + 2}\n" for number in range(10**6))
    succeeded(server.post("/v1/lists/stolen/items", content=f"value\n{values}"))
    listed = [[(entity, "in_list", "stolen")] for entity in KINDS]
    counted = [f"{entity}.count.{window}" for entity in KINDS for window in ("10m", "1h", "1d")]
    others = [("amount", ">", 1000), ("score", ">", 1), ("card", "in", [2, 3, 4])]
    rules = [
        {
            "name": f"rule {number}",
            "when": [dict(zip(("feature", "operator", "value"), parts, strict=True)) for parts in conditions],
            "decision": "decline",
        }
        for number, conditions in enumerate(listed + [[(name, ">=", 0), other] for name in counted for other in others])
    ]
    succeeded(server.put("/v1/models/live/rules", json={"rules": rules}))


def decide(folder):
    """Every payment is of one card and one terminal, which soon have tens of thousands of events in their windows."""
    payment = {"time": "@TIME", "card": 1, "terminal": 1, "amount": 20}
    x, y = make_classification(20_000, 30, n_informative=15, weights=[0.98], random_state=0)
    with Server(folder / "decide", admin_key=KEY) as server, serving(["MLServer"], x, y) as peers:
        server.upload(raw_log(ROWS // 5).write_csv(), name="log")
        server.set_policy(train(server), review_at=0.2, decline_at=0.8)
        started = time.perf_counter()
        add_rules(server)
        print(f"The list and the rules took {time.perf_counter() - started:.0f} s to store.\n")
        ours = Load(f"{server.base_url}/v1/models/live/decide", {"event_id": "@ID", "row": payment}, KEY)
        rates = median_rates({"ours": ours, "peer": peers["MLServer"]("boosting", x[:1])}, 32, rounds=5, seconds=2)
        with deciding(server, payment, 1) as latencies:
            time.sleep(3)
    header("`decide` with history, 20 rules, a list of a million, 200 trees", "Oddsmith", "Peer", "Ratio", "Target")
    figures = f"{rates['ours']:,.0f} a second", f"MLServer's plain prediction: {rates['peer']:,.0f}"
    row("32 callers", *figures, *verdict(rates["ours"] / rates["peer"], 4))
    figures = f"{median(latencies) * 1000:.1f} ms", f"One commit: {commit_seconds(folder) * 1000:.1f} ms"
    row("One caller's median", *figures, "", "1 ms more")


def start(folder):
    """The stored events are as long as decided ones, and there are 100 for each card and 50 for each terminal."""
    with Server(folder / "start", admin_key=KEY) as server:
        server.upload(raw_log(20_000).write_csv(), name="log")
        server.set_policy(train(server), decline_at=0.8)
    header("Events stored", "Seconds to the first prediction (target: 10)", "Bytes an event (target: 100)")
    memory = []
    for count in (0, STORED // 10, STORED):
        add_events(server.data_dir, count)
        started = time.perf_counter()
        with Server(folder / "start", "--no-worker", admin_key=KEY) as server:
            server.scores("live", [{"time": START + DAYS * DAY, "card": 1, "terminal": 1, "amount": 20}])
            seconds = time.perf_counter() - started
            memory.append(psutil.Process(server.process.pid).memory_info().rss)
        row(f"{count:,}", f"{seconds:.1f}", f"{(memory[-1] - memory[0]) / count:.0f}" if count else "")


def add_events(data_dir, count):
    with closing(sqlite3.connect(data_dir / "registry.db", isolation_level=None)) as database:
        database.executescript(
            f"""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000;
            DELETE FROM events WHERE policy = 1;
            WITH RECURSIVE numbers(n) AS (SELECT 1 WHERE {count} UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            INSERT INTO events (model, event_id, at, version, policy, score, decision, label, row, grounds, features)
            SELECT 'live', 'p' || n, {START} + n * {DAYS * DAY} / {count}, 1, 1, 0.1, 'approve', n % 100 = 0,
                json_object('time', {START} + n * {DAYS * DAY} / {count},
                    'card', 'c' || (abs(random()) % {count // 100}),
                    'terminal', 't' || (abs(random()) % {count // 50}), 'amount', n % 9999 / 100.0),
                printf('%400s', ''), printf('%300s', '')
            FROM numbers;
            DELETE FROM changes"""
        )
    os.sync()


def main(word):
    with TemporaryDirectory() as scratch:
        for part in (table, job, decide, start):
            if word in part.__name__:
                part(Path(scratch))
                print()
