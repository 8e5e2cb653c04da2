"""Dates, text and places, as users have them."""

import csv
import io

import numpy as np
import pytest

from tests.marks import slow
from tests.service import csv_text, succeeded

LETTERS = list("abcdefghijklmnopqrstuvwxyz")
WORDS = ["".join(word) for word in np.random.default_rng(0).choice(LETTERS, (400, 6))]
FOLDS = {"validation": {"folds": 3}}


def sentences(rng, count):
    return [" ".join(words) for words in rng.choice(WORDS, (count, 6))]


def dates(days):
    return (np.datetime64("2020-01-01") + np.asarray(days, int)).astype(str)


def noise_columns(rng, count):
    return {
        "note": sentences(rng, count),
        "shop": rng.choice(sentences(rng, count // 3), count),
        "lat": rng.choice(rng.uniform(40, 50, count // 2), count).round(5),
        "lon": rng.uniform(0, 10, count).round(5),
        "born": dates(rng.integers(-9000, 0, count)),
        "expires": dates(rng.integers(900, size=count)),
    }


def rows_of(columns):
    values = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def test_which_columns_are_text(server):
    rng = np.random.default_rng(0)
    columns = {
        "note": sentences(rng, 300),
        "email": [f"{word}{number}@example.org" for number, word in enumerate(WORDS[:300])],
        "descriptor": [f"SQ*{word.upper()}" for word in rng.choice(WORDS[:80], 300)],
        "few": rng.choice(sentences(rng, 10), 300),
        "code": WORDS[:300],
        "order ref": [f"INV {number}" for number in range(300)],
        "who": [f"Customer {number}" for number in range(300)],
    }
    profile = succeeded(server.try_upload(columns))["columns"]
    assert [column["type"] for column in profile] == ["text", "text", "text", "category", "id", "id", "id"]


@pytest.mark.parametrize("algorithm", ["logistic", "boosting"])
@pytest.mark.slow
def test_random_text_repeated_strings_and_random_places_report_chance(server, algorithm):
    rng = np.random.default_rng(1)
    report = server.report(
        server.train(noise_columns(rng, 3000) | {"y": rng.integers(2, size=3000)}, algorithm=algorithm, **FOLDS)
    )
    assert report["metrics"]["roc_auc"]["value"] == pytest.approx(0.5, abs=0.035)
    assert report["metrics"]["log_loss"]["value"] < 1.01 * np.log(2)


@pytest.mark.slow
def test_noise_costs_the_default_model_under_one_percent(server):
    rng = np.random.default_rng(2)

    def table(count):
        x = rng.normal(size=(2, count)).round(3)
        y = rng.random(count) < 1 / (1 + np.exp(-x[0] - x[0] * x[1]))
        return noise_columns(rng, count) | {"a": x[0], "b": x[1], "y": y.astype(int)}

    train, test = (server.upload(table(count)) for count in (5000, 10_000))
    request = {"algorithm": "auto", "validation": {"method": "none"}}
    losses = [
        server.evaluate(server.train(train, features=features, **request), test)["metrics"]["log_loss"]["value"]
        for features in (["a", "b"], ["a", "b", "note", "shop", "born", "expires"])
    ]
    assert losses[1] < 1.01 * losses[0]


@pytest.mark.parametrize("labels", [["good", "fraud"], list("abcde"), slow([0.5, 10.5, 20.5])])
def test_text_is_learnt_and_served_alike_in_json_and_in_files(server, labels):
    rng = np.random.default_rng(3)

    def table(count):
        y = rng.integers(len(labels), size=count)
        notes = [f"{text} {WORDS[own].upper()}!" for text, own in zip(sentences(rng, count), y, strict=True)]
        notes[::20] = [""] * len(notes[::20])
        return {"note": notes, "x": rng.normal(size=count).round(2), "y": np.array(labels)[y]}

    is_value = isinstance(labels[0], float)
    model = server.train(table(1500), algorithm="ridge" if is_value else "logistic", **FOLDS)
    test = table(300)
    metric = "r2" if is_value else "accuracy"
    reported = server.report(model)["metrics"][metric]["value"]
    assert reported > 0.8
    assert server.evaluate(model, server.upload(test))["metrics"][metric]["value"] == pytest.approx(reported, abs=0.06)

    answer = succeeded(server.post(f"/v1/models/{model}/predict", json={"rows": rows_of(test), "explain": True}))
    assert answer["warnings"] == []
    assert answer["predictions"][1]["reasons"][0].items() >= {"feature": "note", "value": test["note"][1]}.items()
    in_file = csv.DictReader(io.StringIO(server.post(f"/v1/models/{model}/predict-file", content=csv_text(test)).text))
    field = "value" if is_value else "label"
    assert [own[field] for own in in_file] == [str(own[field]) for own in answer["predictions"]]
    assert server.get(f"/console/models/{model}/try").is_success
    assert test["note"][1].split()[0] not in server.get(f"/v1/models/{model}").text


def test_seasons_differences_and_places_are_learnt(server):
    rng = np.random.default_rng(4)

    def table(count):
        start, wait = rng.integers(1000, size=count), rng.integers(30, size=count)
        lat, lon = rng.uniform(0, 3, (2, count)).round(4)
        y = 2 * np.cos(start / 58.13) + wait / 5 + 3 * np.sin(2 * lat) * np.sin(2 * lon) + rng.normal(0, 0.3, count)
        return {"booked": dates(start), "arrives": dates(start + wait), "lat": lat, "lon": lon, "y": y.round(3)}

    training = table(3000)
    training["arrives"][::500] = "9999-12-31"
    model = server.train(training, algorithm="ridge")
    assert server.evaluate(model, server.upload(table(500)))["metrics"]["r2"]["value"] > 0.9
    assert set(succeeded(server.get(f"/v1/models/{model}/explanation"))["importances"]) == {
        "booked",
        "arrives",
        "lat",
        "lon",
    }


@pytest.mark.slow
def test_a_log_with_text_decides_drifts_and_retrains(server):
    rng = np.random.default_rng(5)
    shops = sentences(rng, 100)

    def log(first, count, shops):
        shop = rng.choice(shops, count)
        is_shady = rng.random(count) < 0.2
        return {
            "id": [f"p{number}" for number in range(first, first + count)],
            "paid_at": (np.datetime64("2025-01-01T00:00") + 30 * np.arange(first, first + count)).astype(str),
            "opened": dates(rng.integers(900, size=count)),
            "email": [f"{word}@example.org" for word in rng.choice(WORDS[:90], count)],
            "shop": np.where(is_shady, np.char.add(shop, " crypto"), shop),
            "y": (is_shady & (rng.random(count) < 0.8)).astype(int),
        }

    model = server.train(log(0, 3000, shops), history={"entities": ["email"], "label_delay": "1d"})
    server.set_policy(model, decline_at=0.5)
    age = {"feature": "paid_at - opened (days)", "operator": ">", "value": 1500}
    succeeded(
        server.put(
            f"/v1/models/{model}/rules",
            json={"rules": [{"name": "old", "when": [age], "decision": "review", "shadow": True}]},
        )
    )
    live = rows_of(log(3000, 300, sentences(rng, 100)))
    answers = server.decide_all(model, [(row["id"], row) for row in live])
    assert np.mean([(answers[row["id"]]["decision"] == "decline") == ("crypto" in row["shop"]) for row in live]) > 0.9
    server.label(model, {row["id"]: row["y"] for row in live})
    monitor = server.monitor(model)
    assert (
        "'shop' is a new level" in next(column for column in monitor["drift"] if column["feature"] == "shop")["message"]
    )
    waits = [np.datetime64(row["paid_at"]) - np.datetime64(row["opened"]) for row in live]
    assert monitor["rules"][0]["matches"] == sum(wait > np.timedelta64(1500, "D") for wait in waits)
    succeeded(server.post(f"/v1/models/{model}/retrain?wait=300"))
    assert server.get(f"/v1/models/{model}@2").json()["feature_types"]["shop"] == "text"
    assert server.get(f"/v1/models/{model}/boundary?x=shop").is_success


@pytest.mark.parametrize("days", [120, 365])
@pytest.mark.slow
def test_a_trend_runs_on_and_is_not_taken_for_a_season(server, days):
    day = np.arange(days).repeat(2)
    y = 100 + day + np.random.default_rng(6).normal(size=len(day))
    model = server.train({"date": dates(day), "y": y}, algorithm="ridge")
    [prediction] = server.predict(model, [{"date": str(dates([days + 3])[0])}])
    assert prediction["value"] == pytest.approx(103 + days, rel=0.03)


def test_two_dates_get_only_the_credit_of_their_difference(server):
    rng = np.random.default_rng(7)
    start, wait, x = rng.integers(1000, size=1000), rng.integers(20, size=1000), rng.normal(size=1000)
    model = server.train(
        {"a": dates(start), "b": dates(start + wait), "x": x, "y": 3 * x + wait / 6}, algorithm="ridge"
    )
    assert succeeded(server.get(f"/v1/models/{model}/explanation"))["importances"]["x"] == pytest.approx(0.74, abs=0.05)
    assert server.predict(model, [{"a": "2020-01-01", "b": "2200-01-01", "x": 0}])[0]["value"] < 15


@pytest.mark.slow
def test_long_text_without_spaces_is_read(server):
    rng = np.random.default_rng(8)
    y = rng.integers(2, size=400)
    clauses = [["".join(map(chr, rng.integers(0x4E00, 0x4F00, 5))) for _ in range(15)] for _ in y]
    notes = ["\uff0c".join(own) + "\u9a97\u5b50" * label for own, label in zip(clauses, y, strict=True)]
    assert server.report(server.train({"note": notes, "y": y}))["metrics"]["roc_auc"]["value"] > 0.95
