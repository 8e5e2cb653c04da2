"""Training with labels from a second data set, on a log whose fraud and delays are known."""

import numpy as np
import pytest

from tests.commands import invoke
from tests.marks import slow
from tests.samples import QUICK, payments
from tests.service import Server, csv_text, new_name, refused, succeeded

DAY = 86_400
START = 1_780_000_000
ROWS = 1000
SMALL = {"params": {"strength": 0.001}, "calibrate": False, "validation": {"method": "none"}}


def dates(seconds):
    return np.datetime_as_string((START + seconds).astype("datetime64[s]"))


rng = np.random.default_rng(0)
SECONDS = np.linspace(0, 100 * DAY, ROWS).astype(int)
AGE_DAYS = (SECONDS[-1] - SECONDS) / DAY
IS_FRAUD = rng.random(ROWS) < 0.2
ARRIVALS = SECONDS + rng.integers(2 * DAY, 20 * DAY, ROWS)
IS_REPORTED = IS_FRAUD & (SECONDS[-1] >= ARRIVALS)
IDS = np.array([f"p{row}" for row in range(ROWS)])
LOG = {
    "payment_id": IDS,
    "paid_at": dates(SECONDS),
    "shop": rng.choice(list("abcde"), ROWS),
    "amount": (rng.normal(50, 10, ROWS) + 20 * IS_FRAUD).round(2),
}
CHARGEBACKS = {"payment_id": IDS[IS_REPORTED], "reported_on": dates(ARRIVALS[IS_REPORTED])}


@pytest.fixture(scope="module")
def log(server):
    return server.upload(LOG)


def source(server, file, **fields):
    return {"dataset": server.upload(file), "on": "payment_id", **fields}


def trained(server, log, labels, **request):
    """The model's name, the target that it was given for each row, and the report's warnings."""
    name = server.train(log, labels=labels, **SMALL | request)
    lineage = succeeded(server.get(f"/v1/models/{name}"))["lineage"]
    assert lineage["request"]["labels"]["dataset"] == labels["dataset"]
    rows = succeeded(server.get(f"/v1/datasets/{lineage['dataset']}/rows", params={"limit": ROWS}))["items"]
    warnings = {warning["code"]: warning["message"] for warning in server.report(name)["warnings"]}
    return name, [row["y"] for row in rows], warnings


def truth(min_age, classes=(0, 1)):
    return [classes[int(fraud)] if age >= min_age else None for fraud, age in zip(IS_FRAUD, AGE_DAYS, strict=True)]


def datasets(server):
    return succeeded(server.get("/v1/datasets"))["total"]


def test_the_dates_of_arrival_say_which_rows_are_too_young(server, log):
    labels = source(server, CHARGEBACKS | {"paid_at": LOG["paid_at"][IS_REPORTED]})
    _, target, warnings = trained(server, log, labels)
    assert target == truth(19)  # the delays are of 2 to 20 days
    assert f"{IS_REPORTED.sum()} of 1,000 rows are listed" in warnings["labels_matched"]
    assert f"{target.count(None)} rows are too young" in warnings["young_rows"]
    assert "immature_labels" not in warnings

    stored = datasets(server)
    server.train(log, labels=labels, **SMALL)
    assert datasets(server) == stored


def test_labels_from_long_after_the_log_leave_no_row_out(server, log):
    later = {"payment_id": IDS[IS_FRAUD], "reported_on": dates(np.linspace(130, 140, IS_FRAUD.sum()).astype(int) * DAY)}
    assert trained(server, log, source(server, later, legitimate_after="30d"))[1] == truth(0)


def test_ids_alone_warn_unless_a_wait_is_given(server, log):
    labels = source(server, {"Payment ID": [*IDS[IS_REPORTED], *IDS[IS_REPORTED][:5], "other"]})
    _, target, warnings = trained(server, log, labels)
    assert target == IS_REPORTED.tolist()
    assert "`labels.legitimate_after`" in warnings["immature_labels"]
    assert warnings["unknown_ids"].startswith("1 ")
    assert trained(server, log, labels, validation={"method": "time", "gap": "21d", "folds": 1})[1] == truth(21)


@pytest.mark.parametrize(
    ("own", "listed", "classes"),
    [(None, "yes", ("no", "yes")), slow("", "true", (False, True)), slow("ok", "Fraud", ("ok", "Fraud"))],
)
def test_the_classes_are_spelt_as_the_files_spell_them(server, own, listed, classes):
    log = LOG if own is None else LOG | {"y": np.where(np.arange(ROWS) < 50, own, "")}
    labels = source(server, CHARGEBACKS | {"y": [listed] * IS_REPORTED.sum()}, legitimate_after="25d")
    assert trained(server, server.upload(log), labels)[1] == truth(25, classes)


def test_a_file_of_both_classes_says_nothing_of_the_other_rows(server, log):
    labels = source(server, {"payment_id": ["p0", *IDS[:300]], "label": [1 - IS_FRAUD[0], *IS_FRAUD[:300] * 1]})
    _, target, warnings = trained(server, log, labels)
    assert target == truth(0)[:300] + [None] * 700
    assert "700 rows with none were left out" in warnings["labels_matched"]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (["7", "8", "90", "100", ""], ["007", "90.0", "x", "y", "z"], [1, 0, 1, 0, None]),
        (["007", "008", "090", "100", "x"], ["7", "90"], [1, 0, 1, 0, 0]),
        slow(["007", "7", "090", "100", "x"], ["7", "100"], [0, 1, 0, 1, 0]),
    ],
)
def test_ids_match_as_numbers_and_as_text(server, ours, theirs, expected):
    log = server.upload({"ref": ours, "amount": [1.5, 2, 3, 4, 5]})
    assert trained(server, log, source(server, {"ref": theirs}, on="ref"), features=["amount"])[1] == expected


def test_young_rows_are_history_with_their_chargebacks(server, log):
    history = {"entities": ["shop"], "label_delay": "5d", "label_time": "reported_on", "features": ["shop.count.1d"]}
    name, target, warnings = trained(server, log, source(server, CHARGEBACKS), history=history)
    assert [label is None for label in target] == (AGE_DAYS < 5).tolist()
    assert "19 days" in warnings["immature_labels"]

    name, target, _ = trained(server, log, source(server, CHARGEBACKS, legitimate_after="30d"), history=history)
    assert target == truth(30)
    events = succeeded(server.get(f"/v1/models/{name}/events", params={"limit": ROWS}))["items"]
    assert len(events) == ROWS
    assert {event["event_id"] for event in events if event["label"] == 1} == set(IDS[IS_REPORTED])

    file = "Payment ID,reason\np999,stolen\nother,stolen\n"
    assert "`label=VALUE`" in refused(server.post(f"/v1/models/{name}/labels", content=file))
    assert "not one of" in refused(server.post(f"/v1/models/{name}/labels?label=stolen", content=file))
    posted = succeeded(server.post(f"/v1/models/{name}/labels?label=1", content=file))
    assert (posted["labelled"], posted["unknown"]) == (1, ["other"])
    assert succeeded(server.get(f"/v1/models/{name}/events/p999"))["label"] == 1


def test_posted_ids_may_have_been_through_a_data_frame(server):
    server.set_policy(name := server.train(payments(), **QUICK), decline_at=0.5)
    server.decide(name, 7, {"z": 500, "a": 1})
    posted = succeeded(server.post(f"/v1/models/{name}/labels?label=1&header=false", content="7.0,x\n8.0,y\n"))
    assert (posted["labelled"], posted["unknown"]) == (1, ["8.0"])


def test_a_refusal_says_why_and_leaves_nothing_behind(server, log):
    labels = source(server, CHARGEBACKS)
    cases = [
        ({"labels": source(server, {"payment_id": ["ch_1", "ch_2"]})}, "'ch_1', 'ch_2', and the rows' like 'p0'"),
        ({"labels": source(server, {"payment": ["p1", "p2"]})}, "Did you mean 'payment'?"),
        ({"labels": source(server, {"payment_id": IDS})}, "fewer than two classes"),
        ({"labels": labels | {"legitimate_after": "200d"}}, "All 1,000 rows are too young"),
        ({"labels": labels | {"legitimate_after": "60"}}, "a number and a unit"),
        ({"labels": labels | {"on": "nothing"}}, "no column 'nothing'"),
        ({"labels": labels, "target": None}, "`target`"),
        ({"labels": labels, "features": ["nothing"]}, "no column 'nothing'"),
    ]
    stored = datasets(server)
    for request, named in cases:
        assert named in refused(server.try_train(log, **request))
    assert datasets(server) == stored


@pytest.mark.slow
def test_a_full_queue_leaves_nothing_behind(tmp_path):
    with Server(tmp_path, "--no-worker", max_queued_jobs=1) as server:
        log, labels = server.upload(LOG), source(server, CHARGEBACKS)
        succeeded(server.try_train(log, wait=0, labels=labels))
        refused(server.try_train(log, wait=0, labels=labels | {"legitimate_after": "30d"}, **QUICK), 429)
        assert datasets(server) == 3


@pytest.mark.slow
def test_the_command_line_uploads_both_files(server, tmp_path):
    name = new_name()
    (log := tmp_path / f"{name}.csv").write_text(csv_text(LOG))
    (labels := tmp_path / "chargebacks.csv").write_text(csv_text(CHARGEBACKS))
    command = (
        "train",
        log,
        "--url",
        server.base_url,
        "--target",
        "y",
        "--algorithm",
        "naive_bayes",
        "--labels",
        labels,
    )
    stored = datasets(server)
    assert "use `--on`" in invoke(*command, "--on", "nothing").stderr
    assert datasets(server) == stored
    assert invoke(*command).exit_code == 2
    assert invoke(*command, "--on", "payment_id", "--legitimate-after", "30d").exit_code == 0
    assert server.report(name)["rows"] == (AGE_DAYS >= 30).sum()
