"""`python -m tests.releases.make` keeps a data directory of this release, with what the service answered from it.

Run it once for each release, and never for one that is out: every later release must open what it wrote.
"""

import json
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from app.core.algorithms.catalogue import CATALOGUE
from tests.samples import payments
from tests.service import Server, eventually, succeeded

ROWS = 120


def table():
    rng, columns = np.random.default_rng(0), payments(ROWS, labels=("ok", "fraud"))
    return columns | {
        "id": [f"p-{row}" for row in range(ROWS)],
        "at": [f"2026-03-{1 + row // 24:02}T{row % 24:02}:00:00Z" for row in range(ROWS)],
        "home": rng.choice(["ann", "bo", "cy"], ROWS),
        "away": rng.choice(["di", "ed"], ROWS),
        "flag": rng.choice(["true", "false", ""], ROWS),
        "won": [int(label == "ok") for label in columns["y"]],
    }


def requests():
    for name, algorithm in CATALOGUE.items():
        for task in algorithm.tasks:
            request = {"name": f"{name}-{task}", "algorithm": name, "task": task, "validation": {"folds": 2}}
            if task == "rating":
                yield request | {"target": "won", "params": {"first": "home", "second": "away"}, "validation": None}
            else:
                small = {"params": {"trees": 10}} if name == "forest" else {}
                target = {"classification": "y", "regression": "z"}.get(task)
                yield request | small | {"target": target, "exclude": ["won"]}
    yield {"name": "on-components", "pca": 3, "target": "home"}


def fill(server):
    """Returns the calls that read it all back."""
    server.upload(table(), name="table")
    rows = succeeded(server.get("/v1/datasets/table/rows"))["items"]
    calls = [("GET", f"/v1/{path}", None) for path in ("datasets", "datasets/table/rows", "jobs", "models")]
    for request in requests():
        model = f"/v1/models/{server.train('table', **request)}"
        calls += [("POST", f"{model}/predict", {"rows": rows[:3], "explain": True})]
        calls += [("GET", model + path, None) for path in ("", "/report", "/explanation", "/report/predictions.csv")]

    for _ in range(2):
        server.train("table", name="cards", exclude=["won"])
    server.set_policy("cards", amount_column="z", false_decline_cost=200, review_cost=30)
    succeeded(server.put("/v1/models/cards/aliases/challenger", json={"version": 2}))
    server.decide_all("cards", [(row["id"], row) for row in rows[:40]])
    server.label("cards", {row["id"]: row["y"] for row in rows[:30]})
    eventually(lambda: server.monitor("cards")["shadow"]["scored"] == 40)
    calls += [("GET", f"/v1/models/cards/{path}", None) for path in ("events", "policies", "history", "monitor")]
    return [*calls, ("POST", "/v1/models/cards/decide", {"event_id": "p-0", "row": rows[0]})]


def answer(server, method, path, body):
    response = server.request(method, path, json=body)
    assert response.is_success, response.text
    return response.text if path.endswith(".csv") else response.json()


def main():
    target = Path(__file__).with_name(f"{version('oddsmith')}.zip")
    with TemporaryDirectory() as folder, ZipFile(target, "w", ZIP_DEFLATED) as archive:
        with Server(Path(folder)) as server:
            answers = [[call, answer(server, *call)] for call in fill(server)]
            keys = {name: server.cli("keys", "create", name, "--scope", "admin") for name in ("valid", "revoked")}
            server.cli("keys", "revoke", keys["revoked"].split("_")[1])
            server.cli("backup", backup := Path(folder, "backup.zip"))
        with ZipFile(backup) as saved:
            for name in saved.namelist():
                archive.writestr(name, saved.read(name))
        archive.writestr("expected.json", json.dumps({"keys": keys, "answers": answers}))


if __name__ == "__main__":
    main()
