"""Tables on which choosing time folds, or tuning on them, could go wrong."""

import numpy as np
import pytest

ROWS, DAY, START = 3000, 86_400, 1_764_547_200  # 1 December 2025
rng = np.random.default_rng(0)
SECONDS = START + np.sort(rng.integers(60 * DAY, size=ROWS))
X = rng.normal(size=ROWS)
IS_FRAUD = rng.logistic(size=ROWS) < 2 * X - 3


def dates(seconds, unit="s"):
    return np.datetime_as_string(np.asarray(seconds).astype("datetime64[s]"), unit=unit)


def years_before(years):
    return dates(START - rng.integers(years * 365 * DAY, size=ROWS))


def report_on(server, columns, y=IS_FRAUD, **request):
    return server.report(server.train(columns | {"x": X, "y": y * 1}, **request))


@pytest.mark.parametrize(
    "is_labelled",
    [np.arange(ROWS) >= 2500, (np.arange(ROWS) < 40) | (np.arange(ROWS) >= 2500), np.arange(ROWS) % 60 == 0],
    ids=["only lately", "a few and then a wave", "a handful"],
)
def test_frauds_that_early_rows_lack_do_not_spoil_the_served_model(server, is_labelled):
    y = IS_FRAUD & is_labelled
    name = server.train({"paid_at": dates(SECONDS), "x": X, "y": y * 1}, features=["x"])
    scores = np.array(server.scores(name, X[:, None].tolist()))
    assert server.report(name)["validation"]["method"] == "time"
    assert scores.mean() == pytest.approx(y.mean(), rel=0.5)
    assert scores[X > 2].mean() > 3 * scores[X < 0].mean()


@pytest.mark.parametrize(
    ("event", "other"),
    [
        ("created", "payment_method_created"),
        ("timestamp", "payer_signup_date"),
        ("timestamp", "payment_card_since_when"),
        ("timestamp", "order_thing"),
        ("reported_date", "policy_start_date"),
        ("card_swipe_time", "d1"),
    ],
)
def test_a_date_of_the_account_never_beats_the_logs_own(server, event, other):
    columns = {other: years_before(3), event: dates(SECONDS), "next_payment_date": dates(SECONDS + 30 * DAY)}
    assert report_on(server, columns, features=["x"])["event_time"] == event


def test_a_date_that_is_passed_over_is_named_but_a_birth_date_is_not(server):
    report = report_on(server, {"member_since": years_before(10), "birth_date": years_before(60)}, features=["x"])
    [message] = [warning["message"] for warning in report["warnings"] if warning["code"] == "no_event_time"]
    assert "'member_since' did not look" in message


def test_dates_that_only_frauds_have_do_not_order_the_folds(server):
    is_fraud = X > -0.3
    report = report_on(server, {"when": np.where(is_fraud, dates(SECONDS), "")}, is_fraud, features=["x"])
    assert report["validation"]["method"] == "kfold"


@pytest.mark.parametrize(
    "numbers",
    [SECONDS, SECONDS * 1000, np.char.replace(dates(SECONDS, "D"), "-", ""), SECONDS // DAY + 25_569],
    ids=["unix", "milliseconds", "yyyymmdd", "day count"],
)
def test_a_date_that_is_a_number_is_used_as_a_date(server, numbers):
    is_sunday = (SECONDS // DAY + 3) % 7 == 6
    y = IS_FRAUD | (is_sunday & (X > 0))
    name = server.train({"date": numbers, "x": X, "y": y * 1}, validation={"method": "time", "gap": "2d"})
    report = server.report(name)
    assert report["verdict"][0] == "This model clearly beats the baseline."
    assert 35 < report["ageing"]["periods"][-1]["max_age"] / DAY < 45
    weights = server.get(f"/v1/models/{name}/explanation").json()["coefficients"]
    assert max(weights, key=lambda term: weights[term] * ("weekday" in term)) == "date (weekday)=Sunday"


def test_one_date_far_ahead_does_not_stretch_the_ages(server):
    report = report_on(server, {"paid_at": [*dates(SECONDS[:-1]), "9999-12-31"]})
    assert report["ageing"]["periods"][-1]["max_age"] < 45 * DAY


def test_a_numbered_card_is_measured_on_new_ones_too(server):
    card = rng.integers(80, size=ROWS)
    y = (rng.random(80) < 0.2)[card]
    report = report_on(server, {"card": card}, y, algorithm="boosting", params={"trees": 60, "depth": 6})
    assert [entry["column"] for entry in report["new_levels"]] == ["card"]
    assert report["new_levels"][0]["metrics"]["roc_auc"]["value"] < 0.75 < report["metrics"]["roc_auc"]["value"]


def test_a_rare_class_that_starts_with_no_is_still_the_positive_one(server):
    table = {"x": X, "y": np.where(IS_FRAUD, "no_show", "show")}
    assert server.report(server.train(table))["positive_label"] == "no_show"


def test_a_large_constant_in_single_precision_is_constant(server):
    report = report_on(server, {"limit": rng.choice([19_999.99, float(np.float32(19_999.99))], ROWS)})
    assert "constant_column" in {warning["code"] for warning in report["warnings"]}
