"""Training with `history`, on logs whose fraud only an entity's past can tell."""

import csv
import io

import numpy as np
import pytest

from app.core.algorithms.catalogue import CATALOGUE
from tests.service import succeeded

DAY = 86_400
START = 1_780_000_000
ENTITIES = ["card_id", "shop"]


def raw_log(rows=6000, days=40, seed=0):
    """Stolen cards make bursts of payments, and a shop that is broken into has only fraud for twelve days."""
    rng = np.random.default_rng(seed)
    seconds = rng.integers(days * DAY, size=rows)
    cards = rng.integers(rows // 20, size=rows)
    shops = rng.integers(60, size=rows)
    burst = np.arange(rows // 30)
    seconds[burst] = seconds[burst // 8 * 8] + rng.integers(900, size=len(burst))
    cards[burst] = cards[burst // 8 * 8]
    since_break_in = seconds / DAY - np.linspace(-12, 10 * days, 60)[shops]
    is_fraud = (since_break_in > 0) & (since_break_in < 12)
    is_fraud[burst] = True
    order = np.argsort(seconds)
    return {
        "payment_id": [f"p{row}" for row in range(rows)],
        "paid_at": np.datetime_as_string((START + seconds[order]).astype("datetime64[s]")),
        "card_id": np.array([f"secret{card}" for card in cards[order]]),
        "shop": shops[order] + 987_600,
        "amount": rng.lognormal(3, 1, rows).round(2),
        "y": is_fraud[order].astype(int),
    }


def history(**fields):
    return {"entities": ENTITIES, "label_delay": "1d", **fields}


@pytest.fixture(scope="module")
def dataset(server):
    log = raw_log()
    others = {"shop.count.1h": log["amount"], "price": log["amount"], "country": np.resize(["DE", "FR", "US"], 6000)}
    return server.upload(log), server.upload(log | others)


@pytest.fixture(scope="module")
def model(server, dataset):
    top_k = {"k": 5, "day": "paid_at", "entity": "card_id"}
    return server.train(dataset[0], history=history(), precision_at_k=top_k)


def held_out(server, name):
    return list(csv.DictReader(io.StringIO(server.get(f"/v1/models/{name}/report/predictions.csv").text)))


def codes(document):
    return {warning["code"] for warning in document["warnings"]}


def test_history_finds_what_the_row_cannot_tell(server, dataset, model):
    report = server.report(model)
    found = report["history"]
    assert (found["id"], found["time"], found["amount"]) == ("payment_id", "paid_at", "amount")
    assert report["validation"] == {"method": "time", "column": "paid_at", "folds": 5, "gap": "1d"}
    assert report["rows"] + found["warm_up_rows"] == 6000
    assert found["warm_up_seconds"] == pytest.approx(10 * DAY, rel=0.01)
    assert 0 < len(found["features"]) < found["candidates"]
    assert report["metrics"]["average_precision"]["value"] > 0.7
    assert report["metrics"]["precision_at_k"]["value"] > 3 * report["metrics"]["precision_at_k"]["baseline"]
    assert not codes(report) & {"likely_leak", "untuned", "no_history"}

    plain = server.train(dataset[0], exclude=ENTITIES)
    [advice] = [warning["message"] for warning in server.report(plain)["warnings"] if warning["code"] == "no_history"]
    assert '"entities": ["card_id", "shop"]' in advice
    compared = succeeded(server.get(f"/v1/models/{model}/compare", params={"with": plain}))
    assert compared["rows"] == len(held_out(server, model))
    assert compared["metrics"]["average_precision"]["low"] > 0.4


def test_the_card_describes_a_row_and_holds_no_key(server, model):
    card = server.get(f"/v1/models/{model}")
    assert card.json()["features"] == ["payment_id", "paid_at", "card_id", "shop", "amount"]
    assert card.json()["history"] == server.report(model)["history"]
    assert "secret" not in card.text
    assert "9876" not in str(card.json()["example"])


def test_features_are_named_in_words_beside_their_names(server, dataset):
    named = history(features=["card_id.count.1h", "shop.fraud_streak", "shop.since_first"])
    name = server.train(dataset[0], history=named, algorithm="ripper", validation={"method": "none"})
    words = "payments on this card in the last hour"
    explanation = succeeded(server.get(f"/v1/models/{name}/explanation"))
    assert explanation["descriptions"]["card_id.count.1h"] == words
    assert f"card_id.count.1h: {words}" in explanation["text"]
    assert words in server.get(f"/console/models/{name}/report").text

    axes = {"x": "card_id.count.1h", "y": "shop.fraud_streak"}
    boundary = succeeded(server.get(f"/v1/models/{name}/boundary", params=axes))
    assert (boundary["labels"][0][0], boundary["labels"][0][-1]) == (0, 1)
    assert {point["label"] for point in boundary["points"] if point["x"] >= 3} == {1}


def test_a_policy_and_an_evaluation_find_their_rows(server, model):
    policy = server.set_policy(model, amount_column="amount", false_decline_cost=5)
    log = raw_log()
    rows = [int(row["row"]) for row in held_out(server, model)]
    assert policy["outcome"]["cost_of_approving_all"] == pytest.approx(log["amount"][rows] @ log["y"][rows])

    del log["payment_id"]
    assert "training_data" in codes(server.evaluate(model, server.upload(log)))


def test_a_label_is_not_used_before_it_arrives(server):
    log = raw_log()
    seconds = log["paid_at"].astype("datetime64[s]").astype(int) - START
    log |= {"paid_at": seconds, "told_at": np.where(log["y"], (seconds + 50 * DAY).astype(str), "")}
    dataset = server.upload(log)

    def skill(**fields):
        named = history(time="paid_at", features=["shop.frauds.1d"], **fields)
        report = server.report(server.train(dataset, history=named, features=["amount"]))
        return report["metrics"]["roc_auc"]["value"]

    assert skill(label_time="told_at") < 0.6 < skill()


def test_rows_that_are_not_trained_on_are_still_history(server):
    """Each card pays twice within a minute, or once. Only the second payment is fraud, and the first has no say."""
    rows = [("", 3600 * card, card, 0, 1) for card in range(0, 400, 2)]
    for card in range(1, 400, 2):
        rows += [(f"a{card}", 3600 * card, card, *(("", 1) if card % 4 == 1 else (0, 0)))]
        rows += [(f"b{card}", 3600 * card + 60, card, 1, 1)]
    rows += [("c", 3600 * 500, 500, 0, 1), ("c", 3600 * 500, 500, 0, 1), ("d", "", 501, 0, 1)]
    log = dict(zip(["ref", "t", "card", "y", "w"], zip(*rows, strict=True), strict=True))
    named = {"id": "ref", "time": "t", "entities": ["card"], "label_delay": "0s", "features": ["card.count.1h"]}
    report = server.report(server.train(log, history=named, weight_column="w", exclude=["t"]))
    assert report["metrics"]["accuracy"]["value"] == 1
    assert report["rows"] + report["history"]["warm_up_rows"] == 401
    assert codes(report) >= {"missing_labels", "missing_times", "missing_ids", "repeated_ids"}


def test_a_compound_key_a_counted_column_and_an_entity_as_a_feature(server, dataset):
    named = history(entities=["card_id", ["card_id", "shop"]], features=["card_id+shop.since_last"])
    named["features"] += ["card_id.distinct_country.1d", "card_id.distinct_amount.1h"]
    name = server.train(dataset[1], history=named, features=["shop", "country"], validation={"method": "none"})
    card = succeeded(server.get(f"/v1/models/{name}"))
    assert card["features"] == ["payment_id", "paid_at", "card_id", "shop", "amount", "country"]
    assert "9876" not in str(card["example"])
    coefficients = succeeded(server.get(f"/v1/models/{name}/explanation"))["text"]
    assert "shop=9876" in coefficients
    assert server.evaluate(name, dataset[1])["metrics"]["roc_auc"]["value"] > 0.8


@pytest.mark.parametrize(
    ("fields", "others", "field", "words"),
    [
        ({"entities": ["cardid"]}, {}, "history.entities", "Did you mean 'card_id'"),
        ({"entities": ["y"]}, {}, "history.entities", "`target`"),
        ({"entities": ["shop", ["shop"]]}, {}, "history.entities", "twice"),
        ({"entities": ["shop"]}, {}, "history.entities", "'shop.count.1h' has a history feature's name"),
        ({"id": "shop"}, {}, "history.id", "a different id for each event"),
        ({"time": "country"}, {}, "history.time", "dates, or numbers of seconds"),
        ({"amount": "country"}, {}, "history.amount", "numbers"),
        ({"label_time": "price"}, {}, "history.label_time", "times like those of 'paid_at'"),
        ({"label_delay": "7"}, {}, "history.label_delay", "a unit"),
        ({"label_delay": "30d"}, {}, "history.label_delay", "The log covers 40 days"),
        ({"features": ["card_id.count.60d"]}, {}, "history.features", "shorter windows"),
        ({"features": ["card_id.cont.1h"]}, {}, "history.features", "Did you mean 'card_id.count.1h'"),
        ({"features": ["card_id.distinct_y.1h"]}, {}, "history.features", "not known"),
        ({}, {"validation": {"method": "kfold"}}, "validation.method", "only later rows"),
        ({}, {"validation": {"method": "time", "gap": "1h"}}, "validation.gap", "at least the label delay"),
        ({}, {"target": "country"}, "history", "two classes"),
    ],
)
def test_a_mistake_is_refused_at_submission(server, dataset, fields, others, field, words):
    response = server.try_train(dataset[1], history=history(**{"entities": ["card_id"], **fields}), **others)
    assert response.status_code == 422
    [error] = response.json()["errors"]
    assert error["field"] == field
    assert words in error["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *({"algorithm": name} for name, algorithm in CATALOGUE.items() if "classification" in algorithm.tasks),
        {"pca": 10, "learning_curve": True, "base_rate": 0.01, "weight_column": "amount"},
    ],
    ids=lambda options: options.get("algorithm", "steps"),
)
def test_any_algorithm_learns_from_history(server, options):
    validation = {"method": "time", "folds": 1}
    name = server.train(raw_log(2000), history=history(), validation=validation, **options)
    assert server.report(name)["metrics"]["roc_auc"]["value"] > 0.6
    [prediction] = server.predict(name, server.get(f"/v1/models/{name}").json()["example"]["rows"])
    assert 0 <= prediction["score"] <= 1
    assert server.get(f"/console/models/{name}/report").status_code == 200
    assert server.get(f"/console/models/{name}/boundary").status_code == 200


def test_a_model_does_not_change_as_the_log_ages(server):
    """Only an account's first two days are risky. Uncapped, its age would take a linear model ever further out."""
    rng = np.random.default_rng(0)
    accounts = rng.integers(300, size=3000)
    ages = rng.uniform(0, 20, 3000)
    log = {"id": range(3000), "ts": ((accounts / 10 + ages) * DAY).round(), "user": accounts, "y": 1 * (ages < 2)}
    named = {"time": "ts", "entities": ["user"], "label_delay": "1h", "features": ["user.since_first"]}
    name = server.train(log, history=named, exclude=["ts"], validation={"method": "none"})
    rows = [{"ts": 0, "user": "new"}, *({"ts": days * DAY, "user": "new"} for days in (1, 20, 45))]
    _, young, old, older = server.scores(name, rows)
    assert young > old == older


def test_a_column_in_doubt_is_not_guessed(server):
    log = raw_log(600)
    log |= {"order_id": log["payment_id"], "amount_eur": log["amount"]}
    errors = server.try_train(server.upload(log), history=history()).json()["errors"]
    assert [error["field"] for error in errors] == ["history.id", "history.amount"]
    assert "'payment_id', 'order_id'" in errors[0]["message"]
