"""The report as a page, and decision boundaries."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.linear_model import Lasso

from app.decisions.cost_curve import THRESHOLDS, _costs
from app.decisions.policy import BacktestRows
from tests.marks import slow
from tests.samples import cases, payments
from tests.service import refused, succeeded

TWO_CLASSES = {"Precision and recall", "ROC curve", "Calibration", "Cost curve", "Confusion", "Spread over folds"}
ELO = {"first": "home", "second": "away"}


@pytest.fixture(scope="module")
def dataset(server):
    rng, table = np.random.default_rng(0), payments(150)
    table |= {side: rng.choice(["ann", "bo", "cy", ""], 150) for side in ELO.values()}
    table |= {"at": [f"2026-03-{1 + row // 24:02}T{row % 24:02}:00:00Z" for row in range(150)]}
    return server.upload(table)


@pytest.mark.parametrize(
    ("training", "sections"),
    [
        ({"learning_curve": True}, TWO_CLASSES | {"Tuning curve", "Learning curve", "What matters most"}),
        ({"algorithm": "auto", "time_budget": 1}, TWO_CLASSES | {"What was tried"}),
        ({"algorithm": "c45", "target": "home"}, {"The tree", "Class by class", "ROC curve"}),
        slow({"algorithm": "part", "validation": {"method": "time", "column": "at"}}, {"The rules, in order"}),
        ({"algorithm": "lasso", "target": "z"}, {"Residuals", "Lasso path"}),
        slow({"algorithm": "lasso", "target": "z", "pca": 2, "validation": {"method": "none"}}, {"Lasso path"}),
        slow(
            {"algorithm": "mlp", "params": {"hidden": [4, [4, 4]]}, "validation": {"method": "holdout"}},
            {"Tuning curve"},
        ),
        ({"algorithm": "kmeans", "target": None}, {"Clusters and their centres", "How many clusters"}),
        ({"algorithm": "pca", "target": None}, {"Variance explained", "Anomaly scores"}),
        ({"algorithm": "elo", "params": ELO}, {"Ratings", "Calibration"}),
    ],
)
def test_the_page_stands_alone_and_draws_what_fits(server, dataset, training, sections):
    page = server.get(f"/v1/models/{(name := server.train(dataset, **training))}/report.html").text
    headings = re.findall("<h2>(.*?)</h2>", page)
    assert headings[0] == server.report(name)["verdict"][0]
    assert sections <= set(headings)
    assert all(target.startswith(("#", "data:")) for target in re.findall(r'(?:href="|src="|url\()([^")]*)', page))
    assert not re.search(r"<script|\bnan\b|\bNone\b", page)
    assert server.post(f"/console/models/{name}/try").status_code == 200


def test_the_verdict_tells_good_from_leaky_from_useless(server):
    table = payments(400) | {"noise": np.random.default_rng(1).normal(size=400)}
    dataset = server.upload(table | {"refund": table["y"]})
    good, leaky, useless = (server.report(server.train(dataset, features=[own])) for own in ("z", "refund", "noise"))
    assert "clearly beats" in good["verdict"][0]
    assert all(
        f"{good['metrics']['roc_auc'][part]:.1%}".removesuffix(".0%") in good["verdict"][1] for part in ("value", "low")
    )
    assert "in doubt" in leaky["verdict"][0]
    assert "Do not rely on it" in useless["verdict"][0]


def test_the_lasso_path_is_scikit_learns(server):
    x = np.random.default_rng(0).normal(size=(200, 3)) * [1, 50, 0.1]
    y = x @ [3, 0.02, 0] + np.random.default_rng(1).normal(size=200)
    report = server.report(server.train(dict(zip("abc", x.T, strict=True)) | {"y": y}, algorithm="lasso"))
    expected = [Lasso(tried["params"]["strength"], tol=1e-10).fit(x / x.std(0), y).coef_ for tried in report["search"]]
    np.testing.assert_allclose(np.transpose([report["path"][name] for name in "abc"]), expected, atol=1e-6)


def test_the_cost_curve_adds_up_each_thresholds_errors():
    scores, amounts, weights, luck = np.random.default_rng(0).random((4, 300))
    is_fraud = luck < scores
    spent = [weights @ np.where(scores >= mark, 0.2 * ~is_fraud, amounts * is_fraud) for mark in THRESHOLDS]
    costs = _costs(BacktestRows(scores, is_fraud, weights, amounts), amounts, 0.2)
    np.testing.assert_allclose(costs, spent / (weights @ (amounts * is_fraud)))


def assert_agrees_with_predict(server, name, **features):
    grid = succeeded(server.get(f"/v1/models/{name}/boundary", params=features))
    x, y = (
        [{axis["feature"]: f"2026-03-04T{own:02}:00Z" if axis["scale"] == "hour" else own} for own in axis["values"]]
        for axis in (grid["x"], grid["y"])
    )
    answers = server.predict(name, [grid["fixed"] | across | up for up in y for across in x])
    assert [answer["label"] for answer in answers] == [label for row in grid["labels"] for label in row]
    expected = np.reshape([list(answer["probabilities"].values()) for answer in answers], (len(y), len(x), -1))
    np.testing.assert_allclose(grid["probabilities"], expected, atol=1e-6)
    picture = ElementTree.fromstring(server.get(f"/v1/models/{name}/boundary.svg", params=features).text)
    assert len(picture.findall(".//{*}use")) >= len(grid["points"])
    return grid


@pytest.mark.parametrize("algorithm", [name if name in ("logistic", "c45") else slow(name) for name, _ in cases(2)])
def test_every_classifier_has_a_boundary(server, dataset, algorithm):
    name = server.train(dataset, algorithm=algorithm, features=["z", "a"], validation={"method": "none"}, time_budget=1)
    grid, table = assert_agrees_with_predict(server, name, x="z", y="a"), payments(150)
    assert len(grid["points"]) > 140
    assert {tuple(point.values()) for point in grid["points"]} <= set(zip(*table.values(), strict=True))


def test_boundaries_take_any_kind_of_feature(server, dataset):
    name = server.train(dataset, target="home")
    assert assert_agrees_with_predict(server, name, x="away", y="at")["x"]["values"] == ["ann", "bo", "cy"]
    assert "Did you mean 'away'" in refused(server.get(f"/v1/models/{name}/boundary?x=Away"))
    assert "different" in refused(server.get(f"/v1/models/{name}/boundary?x=z&y=z"))
    assert "classifier" in refused(
        server.get(f"/v1/models/{server.train(dataset, target='z', algorithm='ridge')}/boundary")
    )


def test_pages_outlive_the_data_set(server):
    name = server.train(dataset := server.upload(payments()))
    server.set_policy(name, amount_column="z", false_decline_cost=100)
    server.delete(f"/v1/datasets/{dataset}")
    grid = assert_agrees_with_predict(server, name)
    assert (grid["x"]["feature"], grid["points"], grid["warnings"][0]["code"]) == ("z", [], "no_points")
    assert "Cost curve" in server.get(f"/v1/models/{name}/report.html").text
