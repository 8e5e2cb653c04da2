"""One value is one value, however it is spelt or rounded, and a name keeps the meaning of its score."""

import csv
import io

import numpy as np
import pytest

from app.core.algorithms.catalogue import CATALOGUE
from tests.marks import slow
from tests.samples import QUICK, payments
from tests.service import csv_text, new_name, refused, succeeded

rng = np.random.default_rng(0)
SIGNAL = rng.normal(size=200)
IS_FRAUD = SIGNAL + rng.normal(size=200) > 0.5
ROUNDINGS = {
    "last digit": (0.19, np.nextafter(0.19, 1)),
    "single precision": (0.19, float(np.float32(0.19))),
    "around zero": (0.0, 0.1 + 0.2 - 0.3),
}


def answers(server, name, rows):
    return [own.get("score", own.get("value")) for own in server.predict(name, rows)]


@pytest.mark.parametrize("kind", ROUNDINGS)
def test_a_column_that_is_constant_but_for_rounding_is_left_out(server, kind):
    rate = np.choose(IS_FRAUD, ROUNDINGS[kind])
    report = server.report(server.train({"x": SIGNAL, "rate": rate, "y": IS_FRAUD}, **QUICK))
    assert {own["code"]: own["message"] for own in report["warnings"]}["constant_column"].count("'rate'")
    assert "nothing to learn" in refused(server.try_train(server.upload({"x": SIGNAL, "y": rate}), algorithm="ridge"))


@pytest.fixture(scope="module")
def rounded(server):
    """The rounding follows the target, so any algorithm that sees it will use it."""
    rates = {name: np.choose(IS_FRAUD, pair) for name, pair in ROUNDINGS.items()}
    return server.upload({"x": SIGNAL, **rates, "y": IS_FRAUD, "value": 50 + SIGNAL + 5 * IS_FRAUD})


@pytest.mark.parametrize(
    "algorithm",
    [
        slow(name) if name in ("auto", "boosting") else name
        for name, entry in CATALOGUE.items()
        if entry.tasks != ("rating",)
    ],
)
def test_every_algorithm_takes_it_for_a_constant_where_it_is_asked_for(server, rounded, algorithm):
    target = {"classification": "y", "regression": "value"}.get(CATALOGUE[algorithm].tasks[0])
    options = {"algorithm": algorithm, "target": target, "validation": {"method": "none"}}
    if algorithm == "forest":
        options["params"] = {"trees": 30}
    name = server.train(rounded, features=["x", *ROUNDINGS], **options)
    usual, other = server.predict(name, [[0.3, 0.19, 0.19, 0.0], [0.3, 0.2, 0.2, 0.01]])
    field = next(field for field in ("score", "value", "distance", "reconstruction_error") if field in usual)
    assert other[field] == pytest.approx(usual[field], abs=0.01)


def test_a_column_that_is_constant_within_a_fold_spoils_no_figure(server):
    rate = rng.choice(ROUNDINGS["last digit"], 200)
    rate[-1] = 0.2
    table = {"x": SIGNAL, "rate": rate, "y": 50 + SIGNAL + rng.normal(size=200)}
    assert server.report(server.train(table, algorithm="ridge"))["metrics"]["rmse"]["value"] < 1.2


def test_small_real_differences_stay(server):
    for values in (1e-19 * SIGNAL, 1.7e9 + SIGNAL, 51.5 + 1e-3 * SIGNAL):
        assert server.report(server.train({"x": values, "y": IS_FRAUD}, **QUICK))["metrics"]["roc_auc"]["value"] > 0.75


def labelled(labels, share):
    return {"x": SIGNAL, "y": np.where(np.quantile(SIGNAL, 1 - share) < SIGNAL, labels[1], labels[0])}


@pytest.mark.parametrize("labels", [("No", "Yes"), ("legit", "fraud"), ("N", "Y"), ("not churned", "churned"), (0, 1)])
def test_words_such_as_yes_are_positive_even_where_they_are_common(server, labels):
    assert server.report(server.train(labelled(labels, 0.7), **QUICK))["positive_label"] == labels[1]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        slow(("No", "Yes"), ("No", "Yes"), {}),
        slow(("stayed", "left"), ("stayed", "left"), {}),
        (("stayed", "left"), ("Stayed", "LEFT"), {}),
        (("yes", "no"), ("Y", "N"), {"positive_label": "no"}),
    ],
)
def test_a_name_keeps_its_classes_and_its_positive_label(server, first, second, options):
    name = server.train(labelled(first, 0.48), **QUICK, **options)
    server.set_policy(name, decline_at=0.9)
    [before] = server.predict(name, [[2.0]])
    server.train(labelled(second, 0.56), name=name, promote=True, **QUICK)
    after = succeeded(server.try_predict(name, [[2.0]]))
    assert after["version"] == 2
    assert after["predictions"][0]["label"] == before["label"] == first[1]
    assert min(after["predictions"][0]["score"], before["score"]) > 0.9


def test_promoting_a_version_with_the_other_positive_label_says_so(server):
    server.train(payments(), name=(name := new_name()), **QUICK)
    server.train(payments(), name=name, positive_label=0, **QUICK)
    promoted = succeeded(server.put(f"/v1/models/{name}/aliases/live", json={"version": 2}))
    assert [warning["code"] for warning in promoted["warnings"]] == ["positive_label"]


def test_a_target_in_several_cases_has_one_class_for_each_word(server):
    frauds = rng.choice(["Fraud", "fraud", "FRAUD"], 200, p=[0.6, 0.2, 0.2])
    dataset = server.upload({"x": SIGNAL, "y": np.where(IS_FRAUD, frauds, "ok")})
    name = server.train(dataset, base_rate=0.1, positive_label="FRAUD")
    report = server.report(name)
    assert (report["classes"], report["positive_label"]) == (["Fraud", "ok"], "Fraud")
    assert "merged_spellings" in {warning["code"] for warning in report["warnings"]}
    assert server.evaluate(name, dataset)["rows"] == 200
    server.set_policy(name, decline_at=0.5)
    server.decide(name, "a", [1.0])
    server.label(name, {"a": "fraud"})
    assert server.get(f"/v1/models/{name}/events/a").json()["label"] == "Fraud"


@pytest.mark.parametrize(
    ("column", "risky", "safe", "sent", "is_same"),
    [
        ("country", ["DE", "DE", "de"], ["FR"], "De", True),
        ("city", ["Köln", "KÖLN"], ["Gießen"], "köln", True),
        ("wallet", ["PayPal"], ["eBay", "Visa"], "paypal", True),
        ("abroad", ["Yes"], ["No"], True, True),
        ("abroad", ["Y", "yes"], ["N", "maybe"], 1, True),
        ("abroad", [True], [False], "Yes", True),
        ("country", ["NO"], ["SE", "DK", "FI"], False, False),
        ("state", ["Y"], ["N", "T"], "T", False),
        ("shop_id", ["ab"], ["AB"], "AB", False),
        ("token", ["aB3x"], ["Ab3X", "qT7z"], "Ab3X", False),
    ],
)
def test_spellings_of_a_level_score_alike_and_ids_stay_apart(server, column, risky, safe, sent, is_same):
    values = np.where(IS_FRAUD, rng.choice(risky, 200), rng.choice(safe, 200)).tolist()
    name = server.train({column: values, "y": IS_FRAUD}, **QUICK)
    known, other = answers(server, name, [[risky[0]], [sent]])
    assert known > 0.9
    assert other == known if is_same else other < 0.8
    scored = server.post(f"/v1/models/{name}/predict-file", content=csv_text({column: [risky[0], sent]}))
    assert [float(row["score"]) for row in csv.DictReader(io.StringIO(scored.text))] == pytest.approx([known, other])


def test_two_spellings_of_a_group_stay_in_one_fold(server):
    shops = np.arange(200) % 20
    table = {"shop": [f"{'sS'[row // 100]}{shop}" for row, shop in enumerate(shops)], "x": SIGNAL, "y": IS_FRAUD}
    name = server.train(table, validation={"method": "group", "column": "shop"})
    held_out = csv.DictReader(io.StringIO(server.get(f"/v1/models/{name}/report/predictions.csv").text))
    assert len({(shops[int(row["row"])], row["fold"]) for row in held_out}) == 20


def test_a_file_of_labels_names_the_encoding_that_was_assumed(server):
    name = server.train({"x": SIGNAL, "y": np.where(IS_FRAUD, "böse", "gut")}, **QUICK)
    answer = server.post(f"/v1/models/{name}/labels", content="event_id,label\na,böse\n".encode("cp1252"))
    assert [warning["code"] for warning in succeeded(answer)["warnings"]] == ["encoding"]
