"""Comparing versions that were trained on different data, where the truth is known."""

import csv
import io

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from tests.samples import QUICK
from tests.service import refused, succeeded
from tests.training.test_history import history, raw_log


def drifting(rows, seed=0):
    """After the first 600 rows, `b` tells fraud where `a` did."""
    rng = np.random.default_rng(seed)
    a, b, chance = *rng.normal(size=(2, rows)).round(6), rng.random(rows)
    return {"a": a, "b": b, "y": (chance < expit(3 * np.where(np.arange(rows) < 600, a, b))).astype(int)}


def part(table, rows):
    return {name: np.array(values)[rows] for name, values in table.items()}


def try_compare(server, ref, other):
    return server.get(f"/v1/models/{ref}/compare", params={"with": other})


def held_out(server, name):
    return list(csv.DictReader(io.StringIO(server.get(f"/v1/models/{name}/report/predictions.csv").text)))


def test_a_retrain_is_compared_on_the_rows_that_neither_met(server):
    table = drifting(2000)
    old_rows = part(table, slice(600))
    old_rows["y"][:50] = 0  # their chargebacks had not come yet
    dataset = server.upload(table)
    new = server.train(dataset, **QUICK)
    old = server.train(old_rows | {"y": old_rows["y"].astype(bool)}, **QUICK)

    forward, backward = (succeeded(try_compare(server, *pair)) for pair in [(new, old), (old, new)])
    assert (forward["rows"], forward["dataset"]) == (1400, f"{dataset}@1")
    assert forward["rows_used"] == backward["rows_used"]
    new_scores = [float(row["p_1"]) for row in held_out(server, new)[600:]]
    old_scores = server.scores(old, np.column_stack([table["a"], table["b"]])[600:].tolist())
    expected = log_loss(table["y"][600:], new_scores) - log_loss(table["y"][600:], old_scores)
    difference = forward["metrics"]["log_loss"]
    assert difference["value"] == pytest.approx(expected) == -backward["metrics"]["log_loss"]["value"]
    assert difference["high"] < 0

    renamed = server.train({"c": table["a"][:100], "y": table["y"][:100]}, **QUICK)
    assert "lacks" in refused(try_compare(server, new, renamed))
    server.delete(f"/v1/datasets/{dataset}")
    assert "was deleted" in refused(try_compare(server, old, new))


def test_later_rows_are_new_even_if_they_look_like_old_ones(server):
    rng = np.random.default_rng(0)
    plan = rng.integers(3, size=600)
    table = {"at": np.datetime64("2026-01-01") + np.arange(600), "plan": plan, "y": plan + rng.normal(size=600).round()}
    request = {"algorithm": "ridge", "task": "regression", "features": ["plan"]}
    new, old = (server.train(part(table, slice(rows)), **request) for rows in (600, 300))
    compared = succeeded(try_compare(server, old, new))
    assert compared["rows"] >= 300
    assert abs(compared["metrics"]["rmse"]["value"]) < 0.02


@pytest.mark.slow
def test_a_version_with_history_is_scored_with_it(server):
    log = raw_log()
    old = server.train(part(log, slice(4000)), history=history())
    new = server.train(log, history=history())
    compared = succeeded(try_compare(server, new, old))
    assert compared["rows"] == 2000
    assert abs(compared["metrics"]["average_precision"]["value"]) < 0.15

    plain = server.train(log, features=["amount"])
    compared = succeeded(try_compare(server, old, plain))
    assert compared["rows"] == 2000
    assert compared["metrics"]["average_precision"]["low"] > 0.3
