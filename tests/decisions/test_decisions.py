import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.marks import slow
from tests.samples import QUICK, payments
from tests.service import Server, refused, succeeded

COSTS = {"amount_column": "amount", "false_decline_cost": 15, "review_cost": 3}
ROW = {"z": 640, "a": 3, "amount": 80}


def table(rows=1000):
    return payments(rows) | {"amount": np.random.default_rng(1).lognormal(3, 1, rows).round(2)}


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(table())


@pytest.fixture
def model(server, dataset):
    return server.train(dataset, features=["z", "a"], **QUICK)


@pytest.fixture(scope="module")
def idle_model(server, dataset):
    """It has a policy but no events. Tests of refusals share it."""
    name = server.train(dataset, features=["z", "a"], **QUICK)
    server.set_policy(name, decline_at=0.5)
    return name


def promote(server, name, version):
    return server.put(f"/v1/models/{name}/aliases/live", json={"version": version})


def test_thresholds_decide_and_the_event_is_logged(server, model):
    assert "policy" in refused(server.try_decide(model, "early", ROW), 409)
    server.set_policy(model, review_at=0.2, decline_at=0.8)
    rows = {"approve": {"z": 400, "a": 0}, "review": {"z": 620, "a": 3, "card": "c/1"}, "decline": {"z": 900, "a": 5}}
    for decision, row in rows.items():
        answer = server.decide(model, f"t/{decision}", row)
        assert (answer["decision"], answer["score"], answer["policy"]) == (decision, *server.scores(model, [row]), 1)
        event = succeeded(server.get(f"/v1/models/{model}/events/t/{decision}"))
        assert event.items() >= (answer | {"row": row, "label": None}).items()
    assert answer["reasons"][0].items() >= {"feature": "z", "value": 900}.items()
    queue = server.get(f"/v1/models/{model}/events?decision=review&labelled=false").json()
    assert ([event["event_id"] for event in queue["items"]], queue["total"]) == (["t/review"], 1)


def test_a_cost_policy_picks_the_cheapest_and_its_preview_is_true(server, model):
    preview = succeeded(server.put(f"/v1/models/{model}/policy?preview=true", json=COSTS))
    refused(server.get(f"/v1/models/{model}/policy"), 404)
    held_out = list(csv.DictReader(server.get(f"/v1/models/{model}/report/predictions.csv").text.splitlines()))
    scores, y = (np.array([float(row[column]) for row in held_out]) for column in ("p_1", "actual"))
    amounts = table()["amount"]
    cheapest = np.argmin([scores * amounts, np.full(1000, 3), (1 - scores) * 15], axis=0)
    outcome = preview["outcome"]
    assert list(outcome["shares"].values()) == pytest.approx(np.bincount(cheapest) / 1000)
    assert outcome["fraud_caught"] == pytest.approx(y[cheapest > 0].sum() / y.sum())
    assert outcome["money_saved"] == pytest.approx(
        y @ amounts - np.choose(cheapest, [y * amounts, 3, 15 * (1 - y)]).sum()
    )

    server.set_policy(model, **COSTS)
    assert [server.decide(model, amount, ROW | {"amount": amount})["decision"] for amount in (1, 500)] == [
        "approve",
        "review",
    ]
    assert "'amount'" in refused(server.try_decide(model, "x", {"z": 1, "a": 1}))
    assert server.set_policy(model, **COSTS, max_review_rate=0.02)["outcome"]["shares"]["review"] == pytest.approx(0.02)
    assert [policy["policy"] for policy in server.get(f"/v1/models/{model}/policies").json()["items"]] == [1, 2]


@pytest.mark.parametrize(
    ("policy", "named"),
    [
        ({}, "review_at"),
        ({"review_at": 0.9, "decline_at": 0.1}, "above"),
        (COSTS | {"amount_column": "amont"}, "'amount'"),
    ],
)
def test_a_bad_policy_is_named(server, idle_model, policy, named):
    assert named in refused(server.put(f"/v1/models/{idle_model}/policy", json=policy))


@pytest.mark.parametrize("policy", [COSTS | {"max_review_rate": 0.05}, slow({"review_at": 0.2, "decline_at": 0.8})])
def test_a_promotion_derives_the_policy_again_and_a_rollback_restores_it(server, dataset, model, policy):
    first = server.set_policy(model, **policy)
    job = succeeded(
        server.try_train(dataset, name=model, features=["z"], params={"strength": 0.1}, calibrate=False, promote=True)
    )
    second = server.get(f"/v1/models/{model}/policy").json()
    assert "derived" in job["warning"]
    assert (second["version"], second["derived_from"], second["request"]) == (2, 1, policy)
    assert second["rule"] != first["rule"]
    assert second["outcome"]["shares"]["review"] == pytest.approx(first["outcome"]["shares"]["review"], abs=0.002)
    assert server.decide(model, "new", ROW).items() >= {"version": 2, "policy": 2}.items()

    server.train(dataset, name=model, features=["a"], **QUICK)
    assert succeeded(promote(server, model, 3))["warnings"][0]["code"] == "policy_derived"
    assert succeeded(promote(server, model, 1))["warnings"] == []
    assert server.decide(model, "back", ROW).items() >= {"version": 1, "policy": 1}.items()


def test_a_version_that_can_have_no_policy_is_not_promoted(server, dataset, model):
    server.set_policy(model, **COSTS)
    job = succeeded(server.try_train(dataset, name=model, validation={"method": "none"}, promote=True))
    assert (job["version"], job["live"], "held-out" in job["warning"]) == (2, False, True)
    assert "held-out" in refused(promote(server, model, 2), 409)
    assert server.decide(model, "still", ROW)["version"] == 1


def test_a_version_with_another_positive_label_cannot_take_over(server, dataset, model):
    server.set_policy(model, decline_at=0.5)
    server.train(dataset, name=model, positive_label=0, **QUICK)
    assert "classes differ" in refused(promote(server, model, 2), 409)
    server.set_policy(f"{model}@2", decline_at=0.5)
    assert "classes differ" in refused(promote(server, model, 2), 409)


def test_numbers_as_labels_may_be_spelt_as_exports_do(server, model):
    server.set_policy(model, decline_at=0.5)
    server.decide_all(model, dict.fromkeys("abc", ROW).items())
    succeeded(server.post(f"/v1/models/{model}/labels", content="Event ID,y\na,1.0\nb,FALSE\nc,\n"))
    assert [server.get(f"/v1/models/{model}/events/{id_}").json()["label"] for id_ in "abc"] == [1, 0, None]


def test_a_retry_gets_the_first_answer_whatever_is_live(server, dataset, model):
    server.set_policy(model, decline_at=0.5)
    first = server.decide(model, 7, [640, 3])
    server.train(dataset, name=model, promote=True, **QUICK)  # it needs `amount` too
    assert server.decide(model, "7", {"a": 3.0, "z": 640}) == first
    assert server.decide(model, 7, [640, 3]) == first
    assert "another row" in refused(server.try_decide(model, 7, ROW), 409)
    server.delete(f"/v1/models/{model}?events=delete")
    server.set_policy(server.train(dataset, name=model, **QUICK), decline_at=0.5)
    assert server.decide(model, 7, ROW)["version"] == 3


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('{"row": {"z": 1, "a": 1}}', "event_id"),
        ('{"event_id": " padded", "row": {"z": 1, "a": 1}}', "space"),
        ('{"event_id": "e", "row": {"z": NaN, "a": 1}}', "'z'"),
        ('{"event_id": "e", "row": {"z": 1}}', "'a'"),
        ('{"event_id": "e", "row": [1]}', "'a'"),
        ("", "event_id"),
    ],
)
def test_a_bad_request_is_named_and_not_logged(server, idle_model, body, named):
    assert named in refused(server.post(f"/v1/models/{idle_model}/decide", content=body))
    assert server.get(f"/v1/models/{idle_model}/events").json()["total"] == 0


@pytest.mark.slow
def test_simultaneous_retries_across_processes_make_one_event(tmp_path):
    with Server(tmp_path, "--workers", "2") as server, ThreadPoolExecutor(8) as pool:
        server.headers["Connection"] = "close"
        server.set_policy(name := server.train(payments()), decline_at=0.5)
        for event in range(15):
            responses = list(pool.map(server.try_decide, [name] * 8, [event] * 8, [[500 + n % 2, 1] for n in range(8)]))
            assert sorted(response.status_code for response in responses) == [200] * 4 + [409] * 4
            assert len({response.text for response in responses if response.is_success}) == 1
        assert server.get(f"/v1/models/{name}/events").json()["total"] == 15
        assert (
            f'oddsmith_decisions_total{{decision="approve",model="{name}",version="1"}} 15.0'
            in server.get("/metrics").text
        )


def test_an_erased_event_leaves_no_trace_on_disk(server, model):
    server.set_policy(model, decline_at=0.5)
    server.decide(model, "gone", ROW | {"email": "forget-me@example.com"})
    assert server.delete(f"/v1/models/{model}/events/gone").status_code == 204
    refused(server.get(f"/v1/models/{model}/events/gone"), 404)
    assert not any(b"forget-me" in path.read_bytes() for path in server.data_dir.glob("registry.db*"))
