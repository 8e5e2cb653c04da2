"""A model with history, through each way of scoring, importing and monitoring."""

import csv
import io
import math
import random
import time

import pytest

from tests.history.small_log import (
    HISTORY,
    NAMES,
    TRAINING_HOURS,
    as_csv,
    defined,
    explained,
    labelled,
    payment,
    train,
    training_rows,
)
from tests.samples import QUICK
from tests.service import Server, eventually, refused, succeeded

ROW = {"time": TRAINING_HOURS * 3600, "card": "a", "shop": "x", "amount": 5}


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(as_csv(training_rows()))


@pytest.fixture(scope="module")
def shared(server, dataset):
    """No test changes its log."""
    return train(server, dataset)


@pytest.fixture
def model(server, dataset):
    return train(server, dataset)


def later_rows(count=30):
    rng = random.Random(2)
    return [labelled(rng, payment(rng, f"n{n}", range(TRAINING_HOURS, TRAINING_HOURS + 12))) for n in range(count)]


def file_scores(server, name, rows):
    response = server.post(f"/v1/models/{name}/predict-file", content=as_csv(rows))
    assert response.is_success, response.text
    return [float(row["score"]) for row in csv.DictReader(io.StringIO(response.text))]


def test_the_first_decision_is_warm_and_its_values_are_stored_and_said_in_words(server, model):
    answer = server.decide(model, "first", ROW)
    event = succeeded(server.get(f"/v1/models/{model}/events/first"))
    assert event["features"] == pytest.approx(defined(ROW | {"id": "first"}, training_rows()))
    assert event["at"] == "1970-01-03T12:00:00Z"
    for reason in answer["reasons"]:
        assert reason["value"] == (event["features"] | ROW)[reason["feature"]]
        assert (" on this " in reason.get("description", "")) == (reason["feature"] in NAMES)
    assert server.scores(model, [ROW | {"id": "first"}]) == [pytest.approx(answer["score"])]


def test_training_rows_get_the_values_that_they_were_trained_on(server, shared):
    rows = training_rows()
    for row, values in zip(rows, explained(server, shared, rows), strict=True):
        assert values == pytest.approx(defined(row, rows))
    assert succeeded(server.get(f"/v1/models/{shared}/events"))["total"] == len(rows)


def test_files_and_the_peers_protocols_agree_with_predict(server, shared):
    rows = [{name: row[name] for name in ("id", *ROW)} for row in later_rows()]
    scores = server.scores(shared, rows)
    assert file_scores(server, shared, rows) == pytest.approx(scores)
    payload = {"dataframe_records": rows, "params": {"predict_method": "predict_proba"}}
    probabilities = succeeded(server.post(f"/v1/models/{shared}/invocations", json=payload))["predictions"]
    assert [fraud for _, fraud in probabilities] == pytest.approx(scores)
    tensors = [
        tensor | {"shape": [len(rows)], "data": [row[tensor["name"]] for row in rows]}
        for tensor in succeeded(server.get(f"/v2/models/{shared}"))["inputs"]
    ]
    request = {"inputs": tensors, "outputs": [{"name": "predict_proba"}]}
    assert succeeded(server.post(f"/v2/models/{shared}/infer", json=request))["outputs"][0]["data"][
        1::2
    ] == pytest.approx(scores)
    assert server.get(f"/console/models/{shared}/try").is_success


def test_labelled_rows_score_the_same_before_and_after_they_are_imported(server, model):
    rows = later_rows(60)
    later = server.upload(as_csv(rows))
    before = file_scores(server, model, rows), server.evaluate(model, later)["metrics"]["log_loss"]["value"]
    result = succeeded(server.post(f"/v1/models/{model}/events", content=as_csv(rows)))
    assert (result["imported"], result["already_logged"]) == (60, 0)
    scores = server.scores(model, rows)
    assert before[0] == pytest.approx(scores) == file_scores(server, model, rows)
    log_loss = -sum(math.log(p if row["fraud"] else 1 - p) for p, row in zip(scores, rows, strict=True)) / len(rows)
    assert before[1] == pytest.approx(log_loss) == server.evaluate(model, later)["metrics"]["log_loss"]["value"]


def test_importing_again_changes_nothing_but_missing_labels_and_decides_nothing(server, model):
    server.decide(model, "decided", ROW)
    server.label(model, {"t0": 1 - training_rows()[0]["fraud"]})
    rows = [training_rows()[0], {"id": "decided"} | ROW | {"amount": 6, "fraud": 1}]
    result = succeeded(server.post(f"/v1/models/{model}/events", content=as_csv(rows)))
    assert (result["imported"], result["already_logged"]) == (0, 2)
    imported, decided = (succeeded(server.get(f"/v1/models/{model}/events/{row['id']}")) for row in rows)
    assert (imported["label"], imported["decision"], imported["score"]) == (1 - rows[0]["fraud"], None, None)
    assert (decided["label"], decided["row"]["amount"]) == (1, 5)
    assert "was imported" in refused(server.try_decide(model, "t0", ROW), 409)
    monitor = server.monitor(model)
    assert (monitor["events"], monitor["labelled"]) == (1, 1)
    assert {column["feature"] for column in monitor["drift"]} >= set(NAMES)
    server.decide(model, "unlabelled", ROW)
    assert succeeded(server.post(f"/v1/models/{model}/events/export", json={"dataset": model}))["rows"] == 302
    server.train(model, name=model, target="fraud", history=HISTORY | {"id": None})
    assert succeeded(server.get(f"/v1/models/{model}/events"))["total"] == 302


def test_a_retrain_completes_the_log_with_its_new_entity_and_its_corrected_labels(server, model):
    rows = [row | {"fraud": 1 - row["fraud"], "ip": "+4.10"} for row in training_rows()]
    history = HISTORY | {"entities": ["ip"], "features": ["ip.count.2h", "ip.frauds.2h"]}
    train(server, as_csv(rows), name=model, history=history)
    answer = server.post(f"/v1/models/{model}@2/predict", json={"rows": [ROW | {"ip": "+4.10"}], "explain": True})
    values = {reason["feature"]: reason["value"] for reason in succeeded(answer)["predictions"][0]["reasons"]}
    ages = [((ROW["time"] - row["time"]) / 3600, row["fraud"]) for row in rows]
    assert values["ip.count.2h"] == sum(age < 2 for age, _ in ages)
    assert values["ip.frauds.2h"] == sum(fraud for age, fraud in ages if 3 <= age < 5)
    renamed = server.upload(as_csv(rows).replace("id,", "ref,", 1))
    assert "goes by 'id'" in refused(
        server.try_train(renamed, name=model, target="fraud", history=history | {"id": "ref"}), 409
    )


def test_a_short_file_keeps_its_keys_as_text_whatever_the_case_of_its_header(server, model):
    succeeded(server.post(f"/v1/models/{model}/events", content="ID,Time,Card,Shop,Amount\n1,9,12E3,2026-01-02,5\n"))
    [values] = explained(server, model, [ROW | {"time": 10, "card": "12E3", "shop": "2026-01-02"}])
    assert values["card+shop.count.5h"] == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"time": 4e9}, "over a day after"),
        ({"time": None}, "no valid time"),
        ({"id": None}, "no 'id'"),
        ({"fraud": 7}, "classes"),
    ],
)
def test_a_file_with_one_bad_row_imports_nothing(server, shared, change, cause):
    rows = later_rows()
    rows[-1] |= change
    assert cause in refused(server.post(f"/v1/models/{shared}/events", content=as_csv(rows)))
    refused(server.get(f"/v1/models/{shared}/events/n0"), 404)


def test_a_decision_needs_a_time_that_is_not_far_ahead(server, shared, payments_dataset):
    assert "over a day after" in refused(server.try_decide(shared, "ahead", ROW | {"time": time.time() + 2e5}))
    assert "no valid time" in refused(server.try_decide(shared, "blank", ROW | {"time": None}))
    server.set_policy(plain := server.train(payments_dataset, **QUICK), decline_at=0.5)
    url = f"/v1/models/{plain}/decide"
    for event_id, at in enumerate(["2020-01-01T01:00:00+01:00", 1577836800]):
        succeeded(server.post(url, json={"event_id": event_id, "row": [500, 1], "at": at}))
        assert succeeded(server.get(f"/v1/models/{plain}/events/{event_id}"))["at"] == "2020-01-01T00:00:00Z"
    for at in ("2999-01-01", "soon", 1577836800000):
        assert server.post(url, json={"event_id": 9, "row": [500, 1], "at": at}).json()["errors"][0]["field"] == "at"


def test_the_challenger_gets_the_same_values_and_retraining_revives_no_erased_event(server, dataset, model):
    assert server.delete(f"/v1/models/{model}/events/t0").is_success
    train(server, dataset, name=model)
    refused(server.get(f"/v1/models/{model}/events/t0"), 404)
    succeeded(server.put(f"/v1/models/{model}/aliases/challenger", json={"version": 2}))
    for number in range(5):
        server.decide(model, number, ROW)
    url = f"/v1/models/{model}/events?imported=false"
    eventually(lambda: all(event["shadow_score"] for event in succeeded(server.get(url))["items"]))
    events = succeeded(server.get(url))["items"]
    assert [event["shadow_score"] for event in events] == pytest.approx([event["score"] for event in events])
    assert len({event["score"] for event in events}) == 5


@pytest.mark.slow
def test_a_retention_that_is_shorter_than_the_features_need_says_so(tmp_path):
    with Server(tmp_path, event_retention_days=0.25) as server:
        name = train(server)
        for warnings in (server.report(name)["warnings"], server.monitor(name)["warnings"]):
            [message] = [warning["message"] for warning in warnings if warning["code"] == "short_retention"]
            assert "card.since_first" in message
            assert "card.count.2h" not in message
        eventually(lambda: "leave the model's history" in server.log)
        newest = max(row["time"] for row in training_rows())  # these times count seconds, and are not of 1970
        kept = sum(row["time"] >= newest - 6 * 3600 for row in training_rows())
        eventually(lambda: succeeded(server.get(f"/v1/models/{name}/events"))["total"] == kept)
