"""With no options, a report must promise what later rows, or new cards, then deliver."""

import csv
import gzip
import random

import numpy as np
import pytest

from tests.marks import slow
from tests.service import refused

DAY = 86_400
NO_SEARCH = {"params": {"strength": 0.001}, "calibrate": False}


def payment_log(days=12, lasts=3.0, seed=0):
    """Shuffled payments. At any time a tenth of the terminals are compromised, each for `lasts` days."""
    rng, rows = np.random.default_rng(seed), 500 * days
    seconds, terminal = rng.integers(days * DAY, size=rows), rng.integers(100, size=rows)
    spell = (seconds / (lasts * DAY) + rng.random(100)[terminal]).astype(int)
    is_compromised = rng.random((100, spell.max() + 1)) < 0.1
    return {
        "paid_at": np.datetime_as_string(np.datetime64("2026-03-01T00:00:00") + seconds),
        "terminal_id": terminal,
        "amount": rng.lognormal(3, 1, rows).round(2),
        "y": (rng.random(rows) < np.where(is_compromised[terminal, spell], 0.9, 0.01)).astype(int),
    }


def precision(figures):
    return figures["metrics"]["average_precision"]["value"]


def codes(report):
    return {warning["code"] for warning in report["warnings"]}


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(payment_log())


def test_a_table_with_an_event_time_is_validated_on_later_rows(server, dataset):
    name = server.train(dataset)
    report = server.report(name)
    assert report["validation"] == {"method": "time", "column": "paid_at", "folds": 5, "gap": 0}
    assert "paid_at" in server.get(f"/v1/models/{name}").json()["features"]
    assert any("paid_at was taken for" in line and "`validation`" in line for line in report["verdict"])
    assert "As the model ages" in server.get(f"/v1/models/{name}/report.html").text

    at_random = server.report(server.train(dataset, validation={"method": "kfold"}))
    assert precision(at_random) > precision(report) + 0.1
    assert "random_folds" in codes(at_random) - codes(report)
    assert "in doubt" in at_random["verdict"][0]


def test_a_gap_needs_no_column_and_a_named_time_can_stay_a_feature(server, dataset):
    name = server.train(dataset, validation={"method": "time", "gap": "2d"}, **NO_SEARCH)
    assert server.report(name)["validation"] == {"method": "time", "column": "paid_at", "folds": 5, "gap": "2d"}
    named = {"method": "time", "column": "paid_at"}
    for options, features in [({}, ["terminal_id", "amount"]), ({"features": ["paid_at"]}, ["paid_at"])]:
        name = server.train(dataset, validation=named, **NO_SEARCH, **options)
        assert server.get(f"/v1/models/{name}").json()["features"] == features
    undated = server.upload({"x": range(40), "z": [1, 2, 3, 5] * 10, "y": [0, 1] * 20})
    assert "validation.column" in refused(server.try_train(undated, validation={"method": "time"}))


def test_a_time_that_is_no_feature_still_orders_the_folds(server, dataset):
    assert server.report(server.train(dataset, exclude=["paid_at"], **NO_SEARCH))["validation"]["method"] == "time"


def test_labels_of_one_day_only_get_random_folds(server):
    days = np.arange(400) % 4
    table = {"day": [f"2026-03-0{1 + day}" for day in days], "x": np.arange(400) % 7}
    table["y"] = np.where(days == 0, np.arange(400) % 7 // 4, "")
    assert server.report(server.train(table))["validation"]["method"] == "kfold"


@pytest.mark.parametrize(("lasts", "falls"), [(8.0, True), slow(10_000.0, False)])
def test_the_score_falls_with_age_only_where_the_fraud_moves(server, lasts, falls):
    report = server.report(server.train(payment_log(lasts=lasts)))
    first, *_, last = periods = report["ageing"]["periods"]
    assert [round(period["max_age"] / DAY) for period in periods] == [2, 4, 6, 8]
    assert precision(last) < precision(first) - 0.3 if falls else abs(precision(last) - precision(first)) < 0.1
    assert any("worse as it ages" in line for line in report["verdict"]) == falls


def card_table(cards, card_effect, seed=0):
    rng = np.random.default_rng(seed)
    card, amount = rng.choice(cards, 3000), rng.normal(size=3000)
    risk = np.random.default_rng(1).normal(size=1000)
    log_odds = card_effect * risk[card] + amount - 2
    return {"card": [f"c{own}" for own in card], "amount": amount, "y": (rng.logistic(size=3000) < log_odds) * 1}


def test_a_model_that_leans_on_cards_is_measured_on_new_ones(server):
    name = server.train(card_table(range(300), 3))
    report = server.report(name)
    [new] = report["new_levels"]
    truth = precision(server.evaluate(name, server.upload(card_table(range(300, 1000), 3, seed=1))))
    assert report["validation"]["method"] == "kfold"
    assert new["column"] == "card"
    assert precision(new) == pytest.approx(truth, abs=0.08)
    assert precision(report) > truth + 0.25
    assert "new_levels" in codes(report)
    assert any("card is one that it has never seen" in line for line in report["verdict"])


@pytest.mark.slow
def test_cards_that_tell_nothing_raise_no_doubt(server):
    report = server.report(server.train(card_table(range(300), 0)))
    assert "new_levels" not in codes(report)
    assert report["verdict"][0] == "This model clearly beats the baseline."


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_the_handbooks_week_promises_what_the_next_two_days_give(server, reference, is_shuffled):
    with gzip.open(reference / "data/fraud_handbook_raw.csv.gz", "rt") as file:
        header, *rows = (row[:6] for row in csv.reader(file))

    def period(start, end):
        own = [row for row in rows if start <= row[1] < end]
        if is_shuffled:
            random.Random(0).shuffle(own)
        return dict(zip(header, zip(*own, strict=True), strict=True))

    name = server.train(period("2018-07-25", "2018-08-01"), target="TX_FRAUD", algorithm="auto")
    delivered = server.evaluate(name, server.upload(period("2018-08-01", "2018-08-03")))
    assert precision(server.report(name)) == pytest.approx(precision(delivered), abs=0.1)
