import random

import numpy as np
import pytest

from tests.history import small_log
from tests.monitoring.world import COSTS, START, payments, post_labels, replay
from tests.service import refused, succeeded


def retrained_rows(server, model, **overrides):
    succeeded(server.post(f"/v1/models/{model}/retrain?wait=300", json=overrides))
    return succeeded(server.get(f"/v1/datasets/{model}-retrain/rows?limit=10000"))["items"]


def test_with_history_chargebacks_are_enough_and_no_event_comes_twice(server):
    model = small_log.train(server)
    server.set_policy(model, decline_at=0.9)
    assert "no events" in refused(server.post(f"/v1/models/{model}/retrain"), 409)
    rng = random.Random(1)
    rows = {f"n{n}": small_log.labelled(rng, small_log.payment(rng, f"n{n}", range(60, 90))) for n in range(100)}
    frauds = [event_id for event_id, row in rows.items() if row.pop("fraud")]
    answers = server.decide_all(model, rows.items())
    server.label(model, dict.fromkeys(frauds, 1) | {"t0": 1, "t1": 0})
    stored = {row["id"]: row["fraud"] for row in retrained_rows(server, model, promote=True)}
    assert len(stored) == 400
    assert (stored["t0"], stored["t1"]) == (1, 0)
    approved = [event_id for event_id in rows if answers[event_id]["decision"] == "approve"]
    assert sum(stored[event_id] == (event_id in frauds) for event_id in approved) == len(approved)

    server.delete(f"/v1/models/{model}/events/n5")
    assert len(retrained_rows(server, model, algorithm="naive_bayes")) == 400
    assert succeeded(server.get(f"/v1/models/{model}@challenger"))["algorithm"] == "naive_bayes"
    refused(server.get(f"/v1/models/{model}/events/n5"), 404)


def test_sampled_down_training_rows_keep_their_weight_and_columns_that_events_lack_stay_out(server):
    table = payments(20_000, 0)
    kept = (table["y"] == 1) | (np.arange(20_000) % 10 == 0)
    table = {name: values[kept] for name, values in table.items()} | {"row": np.arange(kept.sum())}
    model = server.train(table, base_rate=0.04)
    server.set_policy(model, **COSTS)
    world = payments(1000, 1)
    ids, _, is_declined = replay(server, model, world)
    post_labels(server, model, ids, world["y"], ~is_declined)
    assert "`target`" in refused(server.post(f"/v1/models/{model}/retrain", json={"target": "a"}))
    assert "nope" in refused(server.post(f"/v1/models/{model}/retrain", json={"weight_column": "nope"}))
    refused(server.get(f"/v1/datasets/{model}-retrain"), 404)
    retrained_rows(server, model)
    assert succeeded(server.get(f"/v1/models/{model}@2"))["features"] == ["a", "b", "amount"]
    rows = [{"a": a, "b": b, "amount": 30} for a, b in zip(world["a"].tolist(), world["b"].tolist(), strict=True)]
    assert np.mean(server.scores(f"{model}@2", rows)) == pytest.approx(0.04, abs=0.01)


@pytest.mark.slow
def test_events_take_their_place_in_time_and_replace_their_own_rows(server):
    table = payments(2000, 0)
    dated = {"payment_id": [f"e{n}" for n in range(-1900, 100)], "paid": START + 600 * np.arange(-2000, 0)} | table
    log, labels = (
        {n: v for n, v in dated.items() if n != "y"},
        {"payment_id": np.array(dated["payment_id"])[table["y"] == 1]},
    )
    source = {"dataset": server.upload(labels), "on": "payment_id", "legitimate_after": "1h"}
    validation = {"method": "time", "column": "paid"}
    model = server.train(server.upload(log, types="payment_id:id"), labels=source, validation=validation)
    server.set_policy(model, **COSTS)
    world = payments(1500, 1)
    ids, _, is_declined = replay(server, model, world, at=START + 600.0 * np.arange(1500))
    post_labels(server, model, ids, world["y"], ~is_declined & (world["y"] == 1))
    rows = retrained_rows(server, model, promote=True)
    assert (len(rows), rows[-1]["paid"]) == (1900 + 1500, START + 600 * 1499)
    assert server.get(f"/v1/models/{model}/labelling").json()["legitimate_after"] == "1h"
    assert succeeded(server.get(f"/v1/models/{model}/compare", params={"with": f"{model}@1"}))["rows"] > 1000
