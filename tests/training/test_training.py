from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from app.core.algorithms.catalogue import CATALOGUE
from tests.marks import slow
from tests.samples import QUICK, payments, slow_request
from tests.service import csv_text, eventually, new_name, refused, succeeded


@pytest.fixture(scope="module")
def dataset(payments_dataset):
    return payments_dataset


def warnings(report):
    return {warning["code"]: warning["message"] for warning in report["warnings"]}


def test_a_job_is_accepted_and_can_be_waited_for(server, dataset):
    accepted = server.try_train(dataset, wait=0)
    assert (accepted.status_code, accepted.json()["status"]) == (202, "queued")
    job = server.get(accepted.headers["location"], params={"wait": 60}).json()
    expected = {"status": "succeeded", "progress": 1.0, "stage": "done", "version": 1, "live": True, "error": None}
    assert job.items() >= expected.items()
    assert server.get("/v1/jobs?limit=1").json()["items"] == [job]
    assert server.try_train(dataset).status_code == 201


def test_the_report_tells_the_whole_story(server, dataset):
    report = server.report(server.train(dataset, params={"strength": [0.001, 10]}))
    assert (report["task"], report["classes"], report["positive_label"]) == ("classification", [0, 1], 1)
    assert report["validation"] == {"method": "kfold", "folds": 5}
    assert [(entry["params"]["strength"], entry["chosen"]) for entry in report["search"]] == [
        (0.001, True),
        (10, False),
    ]
    assert [(fold["train_rows"], fold["test_rows"]) for fold in report["folds"]] == [(160, 40)] * 5
    assert all(metric["low"] <= metric["value"] <= metric["high"] for metric in report["metrics"].values())
    assert report["metrics"]["roc_auc"]["low"] > report["metrics"]["roc_auc"]["baseline"] == 0.5
    assert np.trace(report["confusion"]) / 200 == report["metrics"]["accuracy"]["value"]
    assert set(report["curves"]) == {"roc", "precision_recall", "calibration"}


def test_the_same_seed_gives_the_same_report(server, dataset):
    first, again, other = (server.report(server.train(dataset, seed=seed))["metrics"] for seed in (1, 1, 2))
    assert first == again != other


def test_the_catalogue_is_listed_with_its_settings(server):
    listed = {item["name"]: item for item in server.get("/v1/algorithms").json()["items"]}
    assert list(listed) == list(CATALOGUE)
    assert set(listed["knn"]["params"]["properties"]) == {"k", "weights", "scale"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"target": "Y"}, "Did you mean 'y'"),
        ({"target": None}, "Name the `target`"),
        ({"algorithm": "kmeans"}, "takes no `target`"),
        ({"algorithm": "elo"}, "params.first"),
        ({"pca": 0}, "pca"),
        ({"exclude": ["nope"]}, "'nope'"),
        ({"exclude": ["z", "a"]}, "No column is left"),
        ({"features": ["z", "y"]}, "target"),
        ({"features": ["z", "z"]}, "twice"),
        ({"features": ["z"], "exclude": ["a"]}, "not both"),
        ({"algorithm": "magic"}, "'logistic'"),
        ({"algoritm": "knn"}, "algoritm"),
        ({"params": {"strenght": 1}}, "Did you mean 'strength'"),
        ({"params": {"strength": -1}}, "params.strength"),
        ({"params": {"strength": [1, "2"]}}, "params.strength"),
        ({"params": {"strength": []}}, "params.strength"),
        ({"params": {"strength": list(range(300))}}, "ODDSMITH_MAX_CANDIDATES"),
        ({"validation": {"folds": 1}}, "folds"),
        ({"positive_label": "fraud"}, "not one of the classes"),
        ({"algorithm": "auto", "params": {"k": 3}}, "name another `algorithm`"),
        ({"target": "z"}, "is regression"),
        ({"target": "a", "algorithm": "stepwise"}, "takes 2"),
        ({"target": "a", "base_rate": 0.01}, "two classes"),
        ({"validation": {"method": "group", "column": "y"}}, "cannot also"),
        ({"metric": "rmse"}, "does not measure classification"),
        ({"weight_column": "nope"}, "'nope'"),
        ({"weight_column": "z", "features": ["z"]}, "weight"),
        ({"validation": {"method": "magic"}}, "holdout"),
        ({"validation": {"method": "group"}}, "column"),
        ({"validation": {"method": "group", "column": "a", "folds": 10}}, "too few"),
        ({"validation": {"method": "group", "column": "a"}, "features": ["a"]}, "cannot also be"),
        ({"validation": {"method": "time", "column": "z", "gap": "7d"}}, "as a number"),
        ({"validation": {"method": "column", "column": "z"}}, "`group`"),
        ({"validation": {"method": "holdout", "train": 0.9, "test": 0.2}}, "add up to 1"),
        ({"precision_at_k": {"day": "z", "entity": "a"}}, "dates"),
    ],
)
def test_a_mistake_is_refused_before_any_job_exists(server, dataset, change, named):
    jobs = server.get("/v1/jobs").json()["total"]
    assert named in refused(server.try_train(dataset, wait=0, **change))
    assert server.get("/v1/jobs").json()["total"] == jobs


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b'{"name": "m", "dataset": "d", "target": "y", "seed": NaN}'])
def test_a_malformed_body_is_a_422(server, body):
    assert refused(server.post("/v1/models", content=body))


def test_json_needs_no_content_type(server, dataset):
    body = f'{{"name": "{new_name()}", "dataset": "{dataset}", "target": "y", "algorithm": "knn"}}'
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.post("/v1/models?wait=60", content=body, headers=headers).status_code == 201


def test_one_class_is_refused(server):
    assert "fewer than two classes" in refused(server.try_train(server.upload(payments(labels=(1, 1)))))


def test_the_rarer_class_is_positive_unless_told_otherwise(server):
    dataset = server.upload({"z": np.linspace(0, 1, 100), "y": ["legit"] * 98 + ["fraud"] * 2})
    for request, positive in [({}, "fraud"), ({"positive_label": "legit"}, "legit")]:
        name = server.train(dataset, **QUICK, **request)
        [prediction] = server.predict(name, [[0.5]])
        assert server.report(name)["positive_label"] == positive
        assert prediction["score"] == prediction["probabilities"][positive]


@pytest.mark.parametrize("algorithm", [slow("auto"), "logistic", "knn", "naive_bayes"])
def test_a_class_with_one_row_keeps_its_place(server, algorithm):
    z = np.concatenate([np.linspace(0, 1, 20), np.linspace(5, 6, 20), [3]])
    name = server.train({"z": z, "y": ["ok"] * 20 + ["fraud"] * 20 + ["abuse"]}, algorithm=algorithm)
    report, predictions = server.report(name), server.predict(name, [[0.5], [5.5]])
    assert report["classes"] == list(predictions[0]["probabilities"]) == ["abuse", "fraud", "ok"]
    assert [prediction["label"] for prediction in predictions] == ["ok", "fraud"]
    assert np.sum(report["confusion"], axis=1).tolist() == [1, 20, 20]
    assert "'abuse'" in warnings(report)["rare_class"]


def test_a_class_with_one_row_does_not_flatten_the_probabilities(server):
    table = {"z": np.random.default_rng(0).normal(size=41), "y": ["ok"] * 20 + ["fraud"] * 20 + ["abuse"]}
    assert server.predict(server.train(table), [[0]])[0]["probabilities"]["abuse"] < 0.1


def test_rows_without_a_label_are_left_out_and_counted(server):
    table = payments()
    table["y"][:7] = [""] * 7
    report = server.report(server.train(table))
    assert (report["rows"], report["classes"]) == (193, [0, 1])
    assert warnings(report)["missing_labels"].startswith("7 rows")


def test_precision_is_null_when_nothing_is_predicted_positive(server, dataset):
    metrics = server.report(server.train(dataset, params={"strength": 1e6}, calibrate=False))["metrics"]
    assert [metrics["precision"][key] for key in ("value", "low", "high", "baseline")] == [None] * 4
    assert metrics["recall"]["value"] == 0


def test_ids_counters_and_constants_are_left_out_unless_named(server):
    useless = {"ref": [f"t{n}" for n in range(200)], "line": range(1, 201), "currency": ["EUR"] * 200}
    dataset = server.upload(useless | payments())
    name = server.train(dataset)
    assert server.get(f"/v1/models/{name}").json()["features"] == ["z", "a"]
    assert set(warnings(server.report(name))) >= {"id_column", "row_counter", "constant_column"}
    name = server.train(dataset, features=["z", *useless], **QUICK)
    assert server.get(f"/v1/models/{name}").json()["features"] == ["z", *useless]


@pytest.mark.slow
def test_eight_simultaneous_trainings_of_one_name_make_eight_versions(server, dataset):
    name, live, big = new_name(), server.train(dataset), csv_text(payments(50_000))
    with ThreadPoolExecutor(12) as pool:
        trainings = [pool.submit(server.try_train, dataset, name=name) for _ in range(8)]
        uploads = [pool.submit(server.try_upload, big, name=name) for _ in range(3)]
        while wait(trainings + uploads, 0.02).not_done:  # without a pause, scoring would starve the trainings
            server.predict(live, [[500, 1]])
    jobs = [succeeded(training.result()) for training in trainings]
    assert sorted((job["version"], job["live"]) for job in jobs) == [(n, n == 1) for n in range(1, 9)]
    assert sorted(succeeded(upload.result())["version"] for upload in uploads) == [1, 2, 3]


def test_running_and_queued_jobs_can_be_cancelled(server, dataset):
    running, queued = (succeeded(server.try_train(dataset, wait=0, **slow_request())) for _ in range(2))
    eventually(lambda: "fold" in server.get(f"/v1/jobs/{running['id']}").json()["stage"])
    for job in (queued, running):
        assert server.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    assert server.try_train(dataset, wait=20).status_code == 201  # the worker is free again
    refused(server.get(f"/v1/models/{running['model']}"), 404)


def train_auto(server, dataset):
    return server.report(server.train(dataset, algorithm="auto", validation={"folds": 2}))


@pytest.fixture(scope="module")
def auto_report(server, dataset):
    return train_auto(server, dataset)


def test_auto_shows_its_leaderboard(auto_report):
    board = auto_report["leaderboard"]
    assert {entry["algorithm"] for entry in board} - {"blend"} == {"logistic", "boosting", "mlp"}
    assert [entry["development_loss"] for entry in board] == sorted(entry["development_loss"] for entry in board)
    assert sum(entry["weight"] for entry in board if entry["algorithm"] != "blend") == pytest.approx(1)


@pytest.mark.slow
def test_auto_repeats_itself(server, dataset, auto_report):
    again = train_auto(server, dataset)
    assert (auto_report["metrics"], auto_report["leaderboard"]) == (again["metrics"], again["leaderboard"])


def test_a_tiny_budget_still_gives_a_model_and_says_so(server, dataset):
    report = server.report(server.train(dataset, algorithm="auto", time_budget=0.001))
    assert [entry["algorithm"] for entry in report["leaderboard"]] == ["logistic"]
    assert "time_budget" in warnings(report)


@pytest.mark.parametrize(("hidden", "tried"), [(8, [[8]]), ([4, 8], [[4], [8]]), ([[8, 4]], [[8, 4]])])
def test_layers_are_a_list_within_a_search(server, dataset, hidden, tried):
    report = server.report(
        server.train(
            dataset, algorithm="mlp", params={"hidden": hidden, "strength": 0.01, "epochs": 5}, validation={"folds": 2}
        )
    )
    assert [candidate["params"]["hidden"] for candidate in report["search"]] == tried
    assert "params.hidden" in refused(server.try_train(dataset, algorithm="mlp", params={"hidden": [[]]}))


@pytest.mark.parametrize(
    ("algorithm", "part"), [("c45", "tree"), ("part", "rules"), ("ripper", "rules"), ("kstar", "text")]
)
def test_classic_learners_are_served_and_explained(server, dataset, algorithm, part):
    name = server.train(dataset, algorithm=algorithm, validation={"folds": 2})
    assert [prediction["label"] for prediction in server.predict(name, [[300, 0], [900, 5]])] == [0, 1]
    assert succeeded(server.get(f"/v1/models/{name}/explanation"))[part]
