import csv
import io

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as sk

from tests.marks import slow
from tests.samples import QUICK, payments
from tests.service import refused, succeeded

ROWS = 600


def table(seed=0, rows=ROWS):
    rng = np.random.default_rng(seed)
    return payments(rows, seed=seed) | {
        "card": [f"c{number}" for number in rng.integers(60, size=rows)],
        "at": (np.datetime64("2026-01-01T00:00") + rng.integers(60 * 24 * 60, size=rows)).astype(str),
        "part": rng.integers(3, size=rows),
    }


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(table())


def held_out(server, name):
    response = server.get(f"/v1/models/{name}/report/predictions.csv")
    assert response.headers["content-type"].startswith("text/csv")
    header, *rows = csv.reader(io.StringIO(response.text))
    return dict(zip(header, np.array(rows).reshape(-1, len(header)).T, strict=True))


def codes(server, name):
    return {warning["code"]: warning["message"] for warning in server.report(name)["warnings"]}


def test_the_download_reproduces_the_report(server):
    columns = payments(labels=("legit", "=fraud()"))
    columns["y"][5] = ""
    name = server.train(columns, algorithm="naive_bayes")
    report, rows = server.report(name), held_out(server, name)
    assert list(rows) == ["row", "fold", "actual", "predicted", "p_=fraud()", "p_legit"]
    assert rows["row"].astype(int).tolist() == [*range(5), *range(6, 200)]
    assert set(rows["actual"]) == {"legit", "'=fraud()"}
    y, scores = rows["actual"] != "legit", rows["p_=fraud()"].astype(float)
    assert report["metrics"]["log_loss"]["value"] == pytest.approx(sk.log_loss(y, scores))
    by_fold = [sk.roc_auc_score(y[rows["fold"] == fold], scores[rows["fold"] == fold]) for fold in "01234"]
    assert [fold["metrics"]["roc_auc"] for fold in report["folds"]] == pytest.approx(by_fold)
    assert report["metrics"]["roc_auc"]["across_folds"]["value"] == pytest.approx(np.mean(by_fold))
    assert [(c["label"], c["rows"]) for c in report["per_class"]] == [("=fraud()", y.sum()), ("legit", (~y).sum())]


@pytest.mark.parametrize(("method", "column"), [("group", "card"), ("column", "part")])
def test_a_key_keeps_its_rows_in_one_fold_and_is_no_feature(server, dataset, method, column):
    name = server.train(dataset, validation={"method": method, "column": column})
    assert len(set(zip(table()[column], held_out(server, name)["fold"], strict=True))) == len(set(table()[column]))
    assert column not in server.get(f"/v1/models/{name}").json()["features"]


def test_time_folds_keep_the_gap(server, dataset):
    validation = {"method": "time", "column": "at", "folds": 4, "gap": "7d"}
    name = server.train(dataset, validation=validation)
    report, rows, times = server.report(name), held_out(server, name), table()["at"].astype("datetime64[m]")
    assert report["validation"] == validation
    for index, fold in enumerate(report["folds"]):
        start = times[rows["row"][rows["fold"] == str(index)].astype(int)].min()
        assert fold["train_rows"] == np.sum(times <= start - np.timedelta64(7, "D"))
    assert "gap" in refused(server.try_train(dataset, validation=validation | {"gap": "10w"}))
    assert "unit" in refused(server.try_train(dataset, validation=validation | {"gap": 7}))


def test_holdout_and_no_validation(server, dataset):
    report = server.report(server.train(dataset, validation={"method": "holdout", "test": 0.4}))
    assert report["validation"] == {"method": "holdout", "train": 0.45, "development": 0.15, "test": 0.4}
    assert [fold["test_rows"] for fold in report["folds"]] == [240]
    name = server.train(dataset, validation={"method": "none"})
    assert (server.report(name)["metrics"], len(held_out(server, name)["row"])) == ({}, 0)
    assert "not_validated" in codes(server, name)


def test_weights_act_as_repeated_rows(server):
    columns, weights = payments(), np.arange(200) % 4
    fixed = {"params": {"strength": 0.05}, "calibrate": False}
    weighted = server.train(columns | {"w": weights}, weight_column="w", **fixed)
    repeated = server.train({name: np.repeat(values, weights) for name, values in columns.items()}, **fixed)
    assert server.scores(weighted, [[600, 2]]) == pytest.approx(server.scores(repeated, [[600, 2]]), abs=1e-6)


@pytest.mark.parametrize("algorithm", ["logistic", "naive_bayes", "stepwise", slow("knn")])
def test_base_rate_undoes_sampling_down(server, algorithm):
    rng = np.random.default_rng(0)
    y = np.arange(4000) % 2
    name = server.train({"z": rng.normal(y, 1), "y": y}, algorithm=algorithm, base_rate=0.02)
    live = rng.normal(rng.random(5000) < 0.02, 1)
    assert np.mean(server.scores(name, live[:, None].tolist())) == pytest.approx(0.02, rel=0.2)
    assert server.report(name)["metrics"]["average_precision"]["baseline"] == pytest.approx(0.02)


def test_over_and_underfitting_are_visible(server):
    report = server.report(
        server.train(payments(), algorithm="knn", params={"k": [1, 15]}, calibrate=False, learning_curve=True)
    )
    one, many = report["search"]
    assert one["training_loss"] < many["training_loss"] < many["development_loss"] < one["development_loss"]
    curve = report["curves"]["learning"]
    assert curve["rows"] == [10, 20, 40, 80, 160]
    assert curve["development_loss"][-1] == pytest.approx(many["development_loss"], rel=0.5)


def test_each_warning_fires_for_its_cause_alone(server):
    sound, rng = payments(400), np.random.default_rng(5)
    assert codes(server, server.train(sound)) == {}
    refunded = [rng.uniform(1, 99) if label else "" for label in sound["y"]]
    assert "('refund')" in codes(server, server.train(sound | {"refund": refunded}))["likely_leak"]
    assert set(codes(server, server.train({name: [*values, *values] for name, values in sound.items()}))) >= {
        "duplicate_rows"
    }
    assert set(codes(server, server.train(sound | {"y": rng.permutation(sound["y"])}))) == {"no_better_than_baseline"}
    assert "overfit" in codes(server, server.train(sound, algorithm="knn", params={"k": 1}))


def test_regression_warnings(server):
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    y = z + rng.normal(0, 0.5, 300)

    def raised(columns, **request):
        return codes(server, server.train(columns, algorithm="ridge", **request))

    assert raised({"z": z, "y": y}) == {}
    assert "likely_leak" in raised({"z": z, "with_tax": 1.2 * np.exp(3 * y), "y": np.exp(3 * y)})
    assert raised({"z": [*z[:-1], 999_999_999], "y": y})["outlier"].startswith("Row 299")
    assert {"uneven_weights", "narrow_interval"} <= set(
        raised({"z": z, "y": y, "w": [1e18, *[1] * 299]}, weight_column="w")
    )
    assert "duplicate_rows" not in raised({"z": z.round(), "y": y.round()})


def test_evaluate_agrees_with_scoring_the_rows(server, dataset):
    name, other = server.train(dataset, features=["z", "a", "card"], **QUICK), table(seed=1)
    other["card"][0] = "new"
    evaluated = server.evaluate(name, server.upload(dict(reversed(other.items()))))
    scores = server.scores(
        name, [[z, int(a), card] for z, a, card in zip(other["z"], other["a"], other["card"], strict=True)]
    )
    assert evaluated["metrics"]["log_loss"]["value"] == pytest.approx(sk.log_loss(other["y"], scores))
    assert [warning["code"] for warning in evaluated["warnings"]] == ["unseen_category"]
    mixed = server.upload({column: [*table()[column][:300], *values[1:301]] for column, values in other.items()})
    assert "trained on 50%" in server.evaluate(name, mixed)["warnings"][0]["message"]


def test_evaluate_reads_columns_as_the_model_does_and_refuses_what_it_cannot(server):
    name = server.train({"plan": ["1", "2", "gold", "gold"] * 10, "y": ["0", "1", "x", "x"] * 10}, **QUICK)
    assert server.evaluate(name, server.upload({"plan": [1, 2], "y": [0, 1]}))["metrics"]["accuracy"]["value"] == 1
    for columns, named in [({"plan": [1], "y": [7]}, "label 7"), ({"y": [0], "x": [0]}, "'plan'")]:
        assert named in refused(server.post(f"/v1/models/{name}/evaluate", json={"dataset": server.upload(columns)}))


def test_compare_pairs_the_same_rows(server, dataset):
    good, poor = (server.train(dataset, features=[feature], **QUICK) for feature in "za")
    comparison = succeeded(server.get(f"/v1/models/{good}/compare", params={"with": poor}))
    difference = comparison["metrics"]["roc_auc"]
    ours, theirs = (server.report(name)["metrics"]["roc_auc"]["value"] for name in (good, poor))
    assert comparison["with"] == {"model": poor, "version": 1}
    assert 0 < difference["low"] < difference["value"] == pytest.approx(ours - theirs)
    for other, named in [
        (server.train(dataset, validation={"method": "holdout"}), "same rows"),
        (server.train(dataset, target="part", **QUICK), "target"),
        (server.train({name: values[::-1] for name, values in table().items()}, **QUICK), "different data"),
    ]:
        assert named in refused(server.get(f"/v1/models/{good}/compare", params={"with": other}))


@pytest.mark.parametrize(
    ("request_", "link"),
    [
        ({"params": {"strength": 3.0}}, expit),  # so strong a penalty is calibrated away
        ({"positive_label": 0, "params": {"penalty": "l1"}}, expit),
        ({"algorithm": "ridge", "task": "regression"}, float),
        slow({"target": "part"}, softmax),
    ],
)
def test_the_explanation_is_the_served_model_in_the_datas_units(server, request_, link):
    columns = table()
    columns["a"] = [
        "" if label and index % 2 else a
        for index, (a, label) in enumerate(zip(columns["a"], columns["y"], strict=True))
    ]
    name = server.train(columns, features=["z", "a", "card", "at"], **request_)
    explanation = succeeded(server.get(f"/v1/models/{name}/explanation"))
    terms = {"z": 650, "a is missing": 1, "card=c7": 1, "at (hour)=14": 1, "at (weekday)=Sunday": 1}
    terms["at (day)"] = np.datetime64("2026-03-01").astype(int)
    [prediction] = server.predict(name, [[650, None, "c7", "2026-03-01T14:30:00Z"]])

    def total(intercept, weights):
        return intercept + sum(weights.get(term, 0) * value for term, value in terms.items())

    if link is softmax:
        expected = softmax(
            [total(explanation["intercept"][label], explanation["coefficients"][label]) for label in "012"]
        )
        assert list(prediction["probabilities"].values()) == pytest.approx(expected)
    else:
        expected = link(total(explanation["intercept"], explanation["coefficients"]))
        assert prediction.get("score", prediction.get("value")) == pytest.approx(expected)
    assert "[z]" in explanation["text"]


@pytest.mark.parametrize("algorithm", [slow("auto"), "linear", "ridge", slow("lasso"), slow("stepwise"), slow("knn")])
def test_regression_answers_with_an_interval_that_holds(server, algorithm):
    rng = np.random.default_rng(0)
    train, test = ({"z": z, "y": 3 * z + rng.exponential(size=len(z))} for z in rng.normal(size=(2, 2000)))
    name = server.train(train, algorithm=algorithm, interval=0.9)
    report, [prediction] = server.report(name), server.predict(name, [[1.0]])
    assert (report["task"], list(report["metrics"])) == ("regression", ["rmse", "mae", "r2"])
    assert report["prediction_interval"]["level"] == 0.9
    assert prediction == pytest.approx({"value": 4, "low": 3.05, "high": 6}, abs=0.35)
    assert server.evaluate(name, server.upload(test))["interval_coverage"] == pytest.approx(0.9, abs=0.025)
    assert list(held_out(server, name)) == ["row", "fold", "actual", "predicted"]
