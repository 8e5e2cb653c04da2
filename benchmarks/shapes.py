"""Every algorithm through every interface, on small and large tables of shapes that the other benchmarks lack.

`shapes:wide` or `shapes:knn` runs those alone. The last table has each algorithm's slowest figures.
"""

import time
from collections import defaultdict
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from app.core.algorithms.catalogue import CATALOGUE
from benchmarks.tables import header, row
from tests.service import Server, csv_text

SMALL, LARGE, MAX_SECONDS = 300, 8000, 120
MEASURES = ["Job, s", "One row, ms", "1,000 rows, ms", "Their file, ms", "`explain`, ms", "`decide`, ms", "Page, ms"]


def table(shape, rows):
    """Features, a class `y`, a value `v`, and two sides with a result for Elo."""
    rng = np.random.default_rng(1)
    rows, width = (rows // 5, 500) if shape == "wide" else (rows, 20)
    x = rng.normal(size=(width, rows)) + rng.normal(size=rows)
    value = x[0] - x[1] + np.abs(x[2]) + x[3] * x[4] / 2 + rng.normal(size=rows)
    columns = {f"x{index}": column.round(3).astype(str) for index, column in enumerate(x)}
    for index, name in enumerate(columns):
        if shape == "categories" and index % 10:
            columns[name] = np.char.add("c", (x[index] * [1, 3, 200][index % 3]).round().astype(int).astype(str))
        if shape == "missing":
            columns[name][rng.random(rows) < 0.4] = ""
    cuts = {"classes": np.arange(1, 20) / 20, "balanced": [0.5]}.get(shape, [0.9])
    columns |= {side: np.char.add("t", rng.integers(200, size=rows).astype(str)) for side in ("first", "second")}
    return columns | {"y": np.searchsorted(np.quantile(value, cuts), value), "v": value, "won": (value > 1) * 1}


def request_for(name, shape):
    algorithm = CATALOGUE[name]
    if algorithm.tasks == ("rating",):
        return {"target": "won", "params": {"first": "first", "second": "second"}}
    task = "regression" if shape == "classes" and algorithm.max_classes else algorithm.tasks[0]
    target = {"classification": "y", "regression": "v"}.get(task)
    others = {"y", "v", "won", "first", "second"} - {target}
    return {"target": target, "exclude": sorted(others), "validation": {"folds": 3}}


def measure(server, dataset, name, shape):
    started = time.perf_counter()
    if (job := server.try_train(dataset, algorithm=name, **request_for(name, shape))).status_code != 201:
        return print(f"| {name} | {dataset} | {job.json()['detail']} |")
    seconds, model, ids = time.perf_counter() - started, job.json()["model"], count()
    rows = (server.get(f"/v1/datasets/{dataset}/rows?limit=1000").json()["items"] * 10)[:1000]
    file = csv_text({key: [own[key] for own in rows] for key in rows[0]}).encode()
    encode, can_decide = (
        msgspec.json.encode,
        server.put(f"/v1/models/{model}/policy", json={"review_at": 0.5}).is_success,
    )
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:

        def milliseconds(route, body, tries=3):
            times = []
            for _ in range(tries):
                sent, started = body(), time.perf_counter()
                connection.request("POST" if sent else "GET", f"/v1/models/{model}/{route}", sent, server.authorization)
                with connection.getresponse() as response:
                    assert (response.read(), response.status)[1] == 200, (name, dataset, route)
                times.append(1000 * (time.perf_counter() - started))
            return min(times)

        return [
            seconds,
            milliseconds("predict", lambda: encode({"rows": rows[:1]}), tries=10),
            milliseconds("predict", lambda: encode({"rows": rows}), tries=2),
            milliseconds("predict-file", lambda: file, tries=1),
            milliseconds("predict", lambda: encode({"rows": rows[:1], "explain": True})),
            milliseconds("decide", lambda: encode({"event_id": next(ids), "row": rows[0]})) if can_decide else 0,
            milliseconds("report.html", lambda: None, tries=1),
        ]


def main(word):
    worst = defaultdict(list)
    header("Algorithm", "Table", *MEASURES)
    with TemporaryDirectory() as folder, Server(Path(folder), max_job_seconds=MAX_SECONDS) as server:
        for shape in ("balanced", "wide", "categories", "classes", "missing"):
            for size, rows in [("small", SMALL), ("large", LARGE)]:
                dataset = server.upload(table(shape, rows), name=f"{size}-{shape}")
                for name in CATALOGUE:
                    is_wanted = word in (dataset if word not in CATALOGUE else "") or word == name
                    if is_wanted and (figures := measure(server, dataset, name, shape)):
                        row(
                            name, dataset, *(f"{figure:.3g}" if figure < 100 else f"{figure:.0f}" for figure in figures)
                        )
                        worst[name].append([(figure, shape) for figure in figures])
    print()
    header("Slowest of the ten", *MEASURES)
    for name, runs in worst.items():
        slowest = map(max, zip(*runs, strict=True))
        row(f"`{name}`", *(f"{float(f'{figure:.2g}'):,g} {shape[:3]}" if figure else "" for figure, shape in slowest))
