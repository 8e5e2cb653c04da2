"""Answers that must not mislead, on tables whose truth is known."""

import csv
import io
import json

import numpy as np
import pytest

from tests.marks import slow
from tests.service import csv_text, succeeded


def codes(answer):
    return [warning["code"] for warning in answer["warnings"]]


def values(server, name, rows):
    answer = succeeded(server.try_predict(name, rows))
    return [prediction["value"] for prediction in answer["predictions"]], codes(answer)


def amounts(rows, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    return {"a": a, "b": b, "y": np.exp(3 + 0.8 * a - 0.4 * b + rng.normal(0, 0.5, rows))}


def ages(wild=()):
    """y = 2 age - 60, with an r² of 0.98. `wild` replaces the first ages."""
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 80, 300).round()
    y = 2 * age - 60 + rng.normal(0, 6.5, 300)
    age[: len(wild)] = wild
    return {"age": age, "other": rng.normal(size=300), "y": y}


@pytest.fixture(scope="module")
def age_model(server):
    return server.train(ages(), algorithm="ridge")


@pytest.mark.parametrize("algorithm", [slow("ridge"), slow("auto")])
def test_a_skewed_target_is_covered_in_every_tenth_and_never_negative(server, algorithm):
    name = server.train(amounts(3000), algorithm=algorithm)
    fresh = amounts(10_000, seed=1)
    scored = server.post(f"/v1/models/{name}/predict-file", content=csv_text(fresh)).text
    _, value, low, high = np.array(list(csv.reader(io.StringIO(scored)))[1:], float).T
    assert ((low >= 0) & (low <= value) & (value <= high)).all()
    is_held = (low <= fresh["y"]) & (fresh["y"] <= high)
    tenths = np.argsort(value).reshape(10, -1)
    assert is_held[tenths].mean(axis=1).min() >= 0.9
    assert 0.94 < is_held.mean() < 0.975
    widths = (high - low)[tenths].mean(axis=1)
    assert widths[-1] > 5 * widths[0]

    assert server.evaluate(name, server.upload(fresh))["interval_coverage"] == pytest.approx(is_held.mean())
    row = [fresh["a"][0], fresh["b"][0]]
    assert server.predict(name, [row]) == [pytest.approx({"value": value[0], "low": low[0], "high": high[0]})]
    tensor = {"name": "x", "shape": [1, 2], "datatype": "FP64", "data": row}
    outputs = succeeded(server.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))["outputs"]
    assert [output["data"][0] for output in outputs] == pytest.approx([value[0], low[0], high[0]])
    assert server.report(name)["prediction_interval"]["by_value"]
    assert "Shaded: the prediction interval" in server.get(f"/v1/models/{name}/report.html").text


def test_the_width_follows_a_feature_that_moves_only_the_noise(server):
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        z, is_noisy = rng.normal(size=rows), rng.random(rows) < 0.2
        return {"z": z, "sensor": np.where(is_noisy, "old", "new"), "y": z + rng.normal(0, 1 + 4 * is_noisy)}

    name = server.train(table(2000, 0), algorithm="ridge")
    assert server.report(name)["prediction_interval"]["by_features"]
    new, old = (row["high"] - row["low"] for row in server.predict(name, [[0, "new"], [0, "old"]]))
    assert (new, old) == pytest.approx((2 * 1.96, 10 * 1.96), rel=0.3)
    fresh = table(4000, 1)
    for sensor in ("new", "old"):
        own = server.upload({column: cells[fresh["sensor"] == sensor] for column, cells in fresh.items()})
        assert 0.9 < server.evaluate(name, own)["interval_coverage"] < 0.98


def test_even_errors_get_one_width_and_a_signed_target_no_floor(server, age_model):
    young, old = server.predict(age_model, [[0, 0], [80, 0]])
    assert young == pytest.approx({"value": -60, "low": -73, "high": -47}, abs=3)
    assert young["high"] - young["low"] == pytest.approx(old["high"] - old["low"])


def test_the_report_gives_the_margins_that_are_served(server):
    name = server.train(amounts(200), algorithm="ridge")
    points = server.report(name)["prediction_interval"]["by_value"]
    knots, belows, aboves = np.array([(point["value"], point["below"], point["above"]) for point in points]).T
    for prediction in server.predict(name, [[-3, 3], [0, 0], [2, -2]]):
        value = prediction["value"]
        assert prediction["low"] == pytest.approx(max(value + np.interp(value, knots, belows), 0))
        assert prediction["high"] == pytest.approx(value + np.interp(value, knots, aboves))


def test_few_skewed_rows_get_an_interval_at_a_lower_level(server):
    name = server.train(amounts(15), algorithm="ridge")
    assert server.report(name)["prediction_interval"]["level"] == 0.875
    for prediction in server.predict(name, [[-3, 3], [2, -2]]):
        assert 0 <= prediction["low"] <= prediction["value"] < prediction["high"]


@pytest.mark.parametrize(
    ("algorithm", "wild"),
    [("linear", [999_999]), ("ridge", [999, -9999, 999]), slow("lasso", [1e30]), slow("auto", [999_999])],
)
def test_wild_training_values_wreck_neither_the_model_nor_its_report(server, algorithm, wild):
    name = server.train(ages(wild), algorithm=algorithm)
    report = server.report(name)
    assert report["metrics"]["r2"]["value"] > 0.95
    assert any(
        warning["message"].startswith("Row 0 ") and "'age'" in warning["message"] for warning in report["warnings"]
    )
    assert values(server, name, [[10, 0], [70, 0]]) == (pytest.approx([-40, 80], abs=4), [])
    assert values(server, name, [[wild[0], 0]]) == (values(server, name, [[None, 0]])[0], ["out_of_range"])


def test_a_wild_training_value_does_not_blind_a_classifier(server):
    table = ages([999_999])
    name = server.train(table | {"y": (table["y"] > 20).astype(int)})
    assert server.report(name)["metrics"]["roc_auc"]["value"] > 0.98
    young, old, absurd = server.scores(name, [[20, 0], [60, 0], [999_999, 0]])
    assert young < 0.1 < 0.9 < old <= absurd


def test_a_huge_value_is_believed_if_its_target_is_huge_too(server):
    rng = np.random.default_rng(0)
    size = np.append(rng.uniform(1, 100, 299), 50_000)
    name = server.train({"size": size, "y": 3 * size + rng.normal(size=300)}, algorithm="linear")
    assert values(server, name, [[50], [40_000]]) == (pytest.approx([150, 120_000], rel=0.01), [])


def test_a_value_far_out_of_range_gets_a_bounded_answer_and_a_warning(server, age_model):
    assert values(server, age_model, [[110, 0], [None, 0]]) == (pytest.approx([160, 25], abs=6), [])
    (far, farther, below), raised = values(server, age_model, [[9999, 0], [1e40, 0], [-9999, 0]])
    assert -260 < below < -60 < 100 < far == farther < 300
    assert raised == ["out_of_range"]

    table = {"age": [30, 9999], "other": [0, 0], "y": [0, 0]}
    scored = server.post(f"/v1/models/{age_model}/predict-file", content=csv_text(table))
    [warning] = json.loads(scored.headers["oddsmith-warnings"])
    assert warning["message"].startswith("A row has a value in 'age' far outside")
    assert float(scored.text.splitlines()[2].split(",")[1]) == pytest.approx(far)
    assert warning in server.evaluate(age_model, server.upload(table))["warnings"]
    tensor = {"name": "x", "shape": [1, 2], "datatype": "FP64", "data": [9999, 0]}
    inferred = succeeded(server.post(f"/v2/models/{age_model}/infer", json={"inputs": [tensor]}))
    assert warning["message"] in inferred["parameters"]["warnings"]


def test_a_trend_runs_on_into_the_future(server):
    month = np.arange(1, 61)
    table = {"step": month, "y": 100 + 10 * month + np.random.default_rng(0).normal(size=60)}
    name = server.train(table, algorithm="linear", features=["step"])
    assert values(server, name, [[72], [180]]) == (pytest.approx([820, 1900], rel=0.01), [])


def test_a_large_payment_is_in_range_and_an_absurd_one_scores_no_lower(server):
    rng = np.random.default_rng(0)
    amount = rng.lognormal(3, 1.2, 2000)
    name = server.train({"amount": amount, "y": (rng.random(2000) < amount / (amount + 500)).astype(int)})
    assert "outlier" not in codes(server.report(name))
    large, absurd = (succeeded(server.try_predict(name, [[factor * amount.max()]])) for factor in (10, 1000))
    assert (codes(large), codes(absurd)) == ([], ["out_of_range"])
    assert absurd["predictions"][0]["score"] >= large["predictions"][0]["score"] > server.scores(name, [[500]])[0]


def test_counts_are_regression_unless_the_request_says_otherwise(server):
    rng = np.random.default_rng(0)
    z = rng.normal(size=400)
    dataset = server.upload({"z": z, "y": rng.poisson(np.exp(1.2 + 0.5 * z)).clip(max=14)})
    assert server.report(server.train(dataset, algorithm="knn"))["task"] == "regression"
    report = server.report(server.train(dataset, algorithm="naive_bayes"))
    assert report["task"] == "classification"
    assert any('"task": "regression"' in warning["message"] for warning in report["warnings"])
