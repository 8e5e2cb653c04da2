"""The main job on public data sets, against the results that their authors published."""

import csv
import gzip
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from tests.service import Server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def handbook(reference):
    """The Fraud Detection Handbook's training week as columns, its test week as rows, and its features."""
    with gzip.open(reference / "data/fraud_handbook_simulated.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    features = [name for name in rows[0] if name == "TX_AMOUNT" or "_DURING_" in name or name.endswith("_WINDOW")]
    train = {name: [row[name] for row in rows if row["split"] == "train"] for name in rows[0]}
    return train, [row for row in rows if row["split"] == "test"], features


def test_logistic_reaches_the_handbooks_results_also_after_a_kill(handbook, tmp_path):
    train, test, features = handbook
    rows, y = [[float(row[name]) for name in features] for row in test], [int(row["TX_FRAUD"]) for row in test]
    with Server(tmp_path) as server:
        name = server.train(train, target="TX_FRAUD", features=features)
        scores = server.scores(name, rows)
        server.kill()
        server.start()
        assert server.scores(name, rows) == scores
    assert roc_auc_score(y, scores) == pytest.approx(0.871, abs=0.005)
    assert average_precision_score(y, scores) == pytest.approx(0.606, abs=0.005)


@pytest.mark.parametrize("params", [{}, {"k": 5, "scale": False}])
def test_knn_reaches_96_percent_on_breast_cancer(server, reference, params):
    table = (reference / "data/data8_breast_cancer.csv").read_bytes()
    report = server.report(server.train(table, target="Class", algorithm="knn", params=params))
    assert report["metrics"]["accuracy"]["value"] >= 0.96


def test_the_handbooks_card_precision_is_reproduced(server, handbook):
    train, test, features = handbook
    top = {"k": 100, "day": "TX_DATETIME", "entity": "CUSTOMER_ID"}
    name = server.train(train, target="TX_FRAUD", features=features, precision_at_k=top)
    test_week = server.upload({column: [row[column] for row in test] for column in train})
    metrics = server.evaluate(name, test_week)["metrics"]
    assert metrics["precision_at_k"]["value"] == pytest.approx(0.291, abs=0.002)
    assert metrics["roc_auc"]["value"] == pytest.approx(0.871, abs=0.005)
    assert server.report(name)["warnings"] == []


def test_the_handbooks_leaking_column_is_named(server, handbook):
    train, _, features = handbook
    name = server.train(train, target="TX_FRAUD", features=[*features, "TX_FRAUD_SCENARIO"], algorithm="naive_bayes")
    assert "('TX_FRAUD_SCENARIO')" in server.report(name)["warnings"][0]["message"]


def test_least_squares_gives_the_textbooks_error_on_prostate(server, reference):
    header, *lines = (reference / "data/esl_prostate.csv").read_text().splitlines()
    train, test = ("\n".join([header, *(line for line in lines if line.endswith(part))]) for part in ("True", "False"))
    name = server.train(train, target="lpsa", algorithm="linear")
    assert server.evaluate(name, server.upload(test))["metrics"]["rmse"]["value"] ** 2 == pytest.approx(0.521, abs=5e-4)


def test_elo_matches_fivethirtyeight_on_nfl_games_since_2000(server, reference):
    table = (reference / "data/nfl_games.csv.gz").read_bytes()
    games, dataset = list(csv.DictReader(gzip.decompress(table).decode().splitlines())), server.upload(table)
    columns = {
        "first": "team1",
        "second": "team2",
        "first_score": "score1",
        "second_score": "score2",
        "season": "season",
        "neutral": "neutral",
    }

    def brier(**params):
        name = server.train(dataset, algorithm="elo", target=None, params=columns | params)
        forecasts = csv.DictReader(server.get(f"/v1/models/{name}/report/predictions.csv").text.splitlines())
        recent = [row for row in forecasts if int(games[int(row["row"])]["season"]) >= 2000 and row["actual"] != "0.5"]
        assert len(recent) == 5582
        return sum((float(row["predicted"]) - float(row["actual"])) ** 2 for row in recent) / len(recent)

    assert brier() <= 0.220
    assert brier(k=20, advantage=65, reversion=1 / 3) == pytest.approx(0.22002, abs=2e-5)  # their settings, from 1500


def test_the_handbooks_test_week_replayed_through_decide(server, handbook):
    train, test, features = handbook
    name = server.train(train, target="TX_FRAUD", features=features)
    server.set_policy(name, amount_column="TX_AMOUNT", false_decline_cost=15, review_cost=3, max_review_rate=0.01)
    rows = {row["TRANSACTION_ID"]: {column: float(row[column]) for column in features} for row in test}
    answers = server.decide_all(name, rows.items())
    assert server.monitor(name)["metrics"] == {}
    frauds = {row["TRANSACTION_ID"]: int(row["TX_FRAUD"]) for row in test}
    server.label(name, frauds)

    y, amounts = np.array(list(frauds.values())), np.array([row["TX_AMOUNT"] for row in rows.values()])
    scores, decisions = (
        np.array(server.scores(name, list(rows.values()))),
        np.array([answers[id_]["decision"] for id_ in rows]),
    )
    monitor = server.monitor(name)
    assert (monitor["events"], monitor["labelled"], monitor["decisions"]) == (58_264, 58_264, Counter(decisions))
    for metric, offline in [
        ("roc_auc", roc_auc_score),
        ("average_precision", average_precision_score),
        ("log_loss", log_loss),
    ]:
        assert monitor["metrics"][metric]["value"] == pytest.approx(offline(y, scores))

    def lost(decisions):
        return (
            (amounts * y)[decisions == "approve"].sum()
            + 3 * np.sum(decisions == "review")
            + 15 * (1 - y)[decisions == "decline"].sum()
        )

    assert lost(decisions) < lost(np.where(scores >= 0.5, "decline", "approve"))
