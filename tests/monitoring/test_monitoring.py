import numpy as np
import pytest
from sklearn.metrics import log_loss

from tests.samples import QUICK, payments
from tests.service import eventually, refused, succeeded

LABELS = ("legit", "fraud")


def table(rows, seed):
    rng = np.random.default_rng(seed + 100)
    days = (np.datetime64("2026-01-13") + seed * 100 + rng.integers(18, size=rows)).tolist()
    extra = {"zip": rng.choice(["02134", "2134", "10115"], rows), "shop": [f"s{n}" for n in rng.zipf(1.2, rows) % 5000]}
    return payments(rows, LABELS, seed) | extra | {"at": [f"{day:%d/%m/%Y} 10:00" for day in days]}


def events(columns):
    """Each row by its id, and each label."""
    rows = [
        dict(zip(columns, values, strict=True))
        for values in zip(*(np.array(c).tolist() for c in columns.values()), strict=True)
    ]
    labels = {f"e{index}": row.pop("y") for index, row in enumerate(rows)}
    return dict(zip(labels, rows, strict=True)), labels


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(table(3000, 0))


@pytest.fixture
def model(server, dataset):
    name = server.train(dataset, params={"strength": 0.01}, calibrate=False)
    server.set_policy(name, review_at=0.3, decline_at=0.8)
    return name


def drifted(monitor):
    return [column["feature"] for column in [*monitor["drift"], monitor["score_drift"]] if column["drifted"]]


def test_a_fresh_sample_raises_no_alarm(server, model):
    assert server.monitor(model).items() >= {"events": 0, "labelled": 0, "metrics": {}, "shadow": None}.items()
    server.decide_all(model, events(table(300, 1))[0].items())
    monitor = server.monitor(model, window="1h")
    assert (monitor["events"], drifted(monitor)) == (300, [])
    assert server.monitor(model, until="2020-01-01")["events"] == 0
    assert server.monitor(model, until="9999-12-31T23:59:59.999999Z")["events"] == 300
    assert "2026-03-01" in refused(server.get(f"/v1/models/{model}/monitor?since=20270101"))


def test_weights_that_only_stress_some_rows_raise_no_alarm(server):
    columns = table(1000, 0)
    server.set_policy(
        name := server.train(columns | {"w": (columns["z"] / 500) ** 6}, weight_column="w", **QUICK), decline_at=0.5
    )
    server.decide_all(name, events(table(300, 1))[0].items())
    assert drifted(server.monitor(name)) == []


def shifted_rows():
    rows, _ = events(table(300, 1))
    return [(id_, row | {"z": row["z"] + 150, "zip": "99999", "a": None}) for id_, row in rows.items()]


def test_shifts_gaps_and_new_levels_raise_one_but_not_on_a_handful(server, model):
    rows = shifted_rows()
    server.decide_all(model, rows[:20])
    assert drifted(server.monitor(model)) == []
    server.decide_all(model, rows)
    monitor = server.monitor(model)
    columns = {column["feature"]: column for column in monitor["drift"]}
    assert drifted(monitor) == ["z", "a", "zip", "score"]
    assert (columns["a"]["missing_rate"], columns["zip"]["unseen_rate"]) == (1, 1)


@pytest.mark.slow  # the worker refreshes the gauges only every few seconds
def test_drift_reaches_the_metrics(server, model):
    server.decide_all(model, shifted_rows())
    eventually(
        lambda: (
            f'oddsmith_monitor_drifted{{feature="z",model="{model}",window="1d"}} 1.0' in server.get("/metrics").text
        )
    )


def test_labels_come_late_and_can_be_corrected(server, model):
    rows, labels = events(table(100, 1))
    answers = server.decide_all(model, rows.items())
    known = dict(list(labels.items())[:40])
    assert server.label(model, dict.fromkeys([*known, "e40", "nope"], "fraud")) == {
        "labelled": 41,
        "unknown": ["nope"],
        "unknown_count": 1,
    }
    file = "Chargebacks\r\n\r\nnote;label;event_id\r\n" + "".join(
        f"01/02/2026;{label};{id_}\r\n" for id_, label in known.items()
    )
    assert succeeded(server.post(f"/v1/models/{model}/labels", files={"file": file.encode("utf-16")}))["labelled"] == 40
    server.label(model, {"e40": None})
    bad = {"labels": [{"event_id": "e50", "label": "fraud"}, {"event_id": "e51", "label": "Fraud?"}]}
    assert "'e51'" in refused(server.post(f"/v1/models/{model}/labels", json=bad))
    assert "'label'" in refused(server.post(f"/v1/models/{model}/labels", content="event_id,x\ne1,fraud\n"))

    monitor = server.monitor(model)
    assert (monitor["events"], monitor["labelled"]) == (100, 40)
    assert "partly_labelled" in [warning["code"] for warning in monitor["warnings"]]
    server.label(model, dict(list(labels.items())[40:]))
    monitor = server.monitor(model)
    offline = log_loss([label == "fraud" for label in labels.values()], [answers[id_]["score"] for id_ in labels])
    assert monitor["metrics"]["log_loss"]["value"] == pytest.approx(offline)
    assert monitor["metrics"]["log_loss"]["report"]["value"] == server.report(model)["metrics"]["log_loss"]["value"]


def test_the_challenger_is_compared_on_the_same_events_and_breaks_nothing(server, model):
    rows, labels = events(table(200, 1) | {"bonus": np.arange(200) % 7})
    server.decide(model, "before", rows["e0"])
    server.train(table(500, 2) | {"bonus": np.arange(500) % 7}, name=model, features=["a", "bonus"], **QUICK)
    server.put(f"/v1/models/{model}/aliases/challenger", json={"version": 2})
    server.decide(model, "lacking", {column: value for column, value in rows["e0"].items() if column != "bonus"})
    server.decide_all(model, rows.items())
    server.label(model, labels | {"before": "fraud", "lacking": "fraud"})
    shadow = eventually(lambda: (found := server.monitor(model)["shadow"])["labelled"] == 200 and found)
    y, contest = [label == "fraud" for label in labels.values()], shadow["metrics"]["log_loss"]
    assert (shadow["version"], shadow["failed"], shadow["scored"]) == (2, 1, 200)
    for side, ref in [("live", model), ("challenger", f"{model}@2")]:
        assert contest[side] == pytest.approx(log_loss(y, server.scores(ref, list(rows.values()))))
    assert contest["difference"]["low"] > 0


def test_labelled_events_become_a_data_set_that_scores_as_they_did(server, model):
    rows, labels = events(table(120, 1))
    rows["e3"] |= {"z": None, "shop": 'a "b"\tc', "card": "007", "event_id": "theirs"}
    answers = server.decide_all(model, rows.items())
    path, request = f"/v1/models/{model}/events/export", {"dataset": f"{model}-events"}
    assert "labelled" in refused(server.post(path, json=request))
    server.label(model, dict(list(labels.items())[:100]))
    exported = succeeded(server.post(path, json=request))
    stored = server.get(f"/v1/datasets/{exported['name']}/rows?limit=200").json()["items"]
    assert {row["event_id"]: row["y"] for row in stored if row["y"]} == dict(list(labels.items())[:100])
    assert all(answers[row["event_id"]]["decision"] != "approve" for row in stored if not row["y"])
    assert server.scores(model, stored) == [answers[row["event_id"]]["score"] for row in stored]
    retrained = server.train(exported["name"], **QUICK)
    assert server.get(f"/v1/models/{retrained}").json()["features"] == ["z", "a", "zip", "shop", "at"]
    wider = succeeded(server.post(path, json=request | {"columns": ["decided_at", "card"]}))
    assert [(column["name"], column["type"]) for column in wider["columns"][6:8]] == [
        ("decided_at", "datetime"),
        ("card", "category"),
    ]
