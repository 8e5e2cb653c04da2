import time

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from tests.monitoring.world import COSTS, DAY, START, cost_of_version, payments, post_labels, replay, true_cost
from tests.service import eventually, refused, succeeded

pytestmark = pytest.mark.slow


def new_model(server, **request):
    name = server.train(payments(6000, 0), **request)
    server.set_policy(name, **COSTS)
    return name


def warning_codes(answer):
    return [warning["code"] for warning in answer["warnings"]]


def test_figures_are_near_the_truth_however_labels_come(server):
    model = new_model(server, algorithm="boosting")
    world = payments(15_000, 1)
    y = world["y"]
    ids, scores, is_declined = replay(server, model, world, at=START + np.linspace(0, 3 * DAY - 1, len(y)))

    def relabel(is_labelled):
        server.label(model, dict(zip(ids.tolist(), np.where(is_labelled, y, None).tolist(), strict=True)))
        return server.monitor(model)

    def assert_near_truth(monitor):
        assert monitor["metrics"]["average_precision"]["value"] == pytest.approx(
            average_precision_score(y, scores), abs=0.08
        )
        assert monitor["outcome"]["fraud_caught"] == pytest.approx(is_declined[y == 1].mean(), abs=0.08)

    monitor = relabel(True)
    assert monitor["outcome"]["cost"] == pytest.approx(true_cost(is_declined, world))
    assert monitor["outcome"]["amount_caught"] == pytest.approx(world["amount"] @ (y * is_declined))
    assert monitor["outcome"]["good_declined"] == (is_declined & (y == 0)).sum()
    assert set(monitor["outcome"]["estimated"].values()) == {0}
    assert [(day["day"], day["events"]) for day in monitor["days"]] == [(f"2025-06-{n}", 5000) for n in (16, 17, 18)]
    assert sum(day["outcome"]["cost"] for day in monitor["days"]) == pytest.approx(monitor["outcome"]["cost"])

    monitor = relabel(~is_declined)
    assert_near_truth(monitor)
    assert monitor["estimated_share"] == pytest.approx(monitor["outcome"]["fraud_caught"])
    assert monitor["outcome"]["estimated"].items() >= {"amount_approved": 0, "amount_caught": 1}.items()

    assert_near_truth(relabel(~is_declined & (np.random.default_rng(0).random(len(y)) < 0.1)))

    monitor = relabel(~is_declined & (y == 1))
    assert (monitor["metrics"], monitor["outcome"], monitor["days"][0]["outcome"]) == ({}, None, None)
    assert "legitimate_after" in monitor["warnings"][0]["message"]
    assert "legitimate_after" in refused(server.post(f"/v1/models/{model}/retrain"), 409)

    path = f"/v1/models/{model}/labelling"
    assert "unit" in refused(server.put(path, json={"legitimate_after": "60"}))
    succeeded(server.put(path, json={"legitimate_after": "60d"}))
    assert_near_truth(server.monitor(model))
    succeeded(server.put(path, json={"legitimate_after": f"{time.time() - START - DAY:.0f}s"}))
    monitor = server.monitor(model)
    assert monitor["outcome"]["events"] == pytest.approx(5000, abs=10)
    assert monitor["days"][2]["outcome"] is None
    succeeded(server.put(path, json={"legitimate_after": "1000w"}))
    assert "too_young" in warning_codes(server.monitor(model))


def test_training_on_an_export_does_not_forget_what_was_declined(server):
    model = new_model(server)
    world = payments(6000, 1)
    ids, _, is_declined = replay(server, model, world)
    post_labels(server, model, ids, world["y"], ~is_declined)
    exported = succeeded(server.post(f"/v1/models/{model}/events/export", json={"dataset": f"{model}-events"}))
    assert [column["name"] for column in exported["columns"]][-2:] == ["P(y=1)", "y"]
    trained = server.train(exported["name"])
    assert server.get(f"/v1/models/{trained}").json()["features"] == ["a", "b", "amount"]
    assert "estimated_labels" in warning_codes(server.report(trained))
    future = payments(20_000, 2)
    assert cost_of_version(server, trained, future) < 1.15 * cost_of_version(server, server.train(world), future)


def shadow_after(server, model, round_number):
    world = payments(3000, 10 + round_number)
    ids, _, is_declined = replay(server, model, world, f"r{round_number}-")
    post_labels(server, model, ids, world["y"], ~is_declined)
    return eventually(
        lambda: (shadow := server.monitor(model)["shadow"]) is None or (shadow["scored"] == 3000 and shadow)
    )


def test_cost_does_not_creep_up_over_five_rounds_of_retraining(server):
    model = new_model(server, algorithm="boosting", validation={"folds": 2})
    future = payments(30_000, 2)
    costs = [cost_of_version(server, model, future)]
    shadow_after(server, model, 0)
    for version in range(2, 7):
        job = succeeded(server.post(f"/v1/models/{model}/retrain?wait=300"))
        assert (job["version"], job["live"]) == (version, False)
        costs.append(cost_of_version(server, f"{model}@challenger", future))
        shadow = shadow_after(server, model, version)
        assert shadow["preferred"] != "challenger" or costs[-1] < 1.1 * costs[-2]
        promoted = succeeded(server.put(f"/v1/models/{model}/aliases/live", json={"version": version}))
        assert promoted["aliases"] == {"live": version}
    assert max(costs) < 1.05 * costs[0]
    assert succeeded(server.get(f"/v1/datasets/{model}-retrain"))["rows"] == 6000 + 5 * 3000

    monitor = server.monitor(model)
    assert (monitor["version"], monitor["metrics"], monitor["shadow"]) == (6, {}, None)
    assert [(part["version"], part["events"]) for part in monitor["versions"]][:2] == [(1, 6000), (2, 3000)]
    assert server.monitor(model, version=2)["metrics"] == monitor["versions"][1]["metrics"]


@pytest.mark.parametrize(
    ("live", "challenger", "preferred"), [(["b"], ["a", "b"], "challenger"), (["a", "b"], ["b"], "live")]
)
def test_the_verdict_follows_the_true_difference_in_cost(server, live, challenger, preferred):
    model = new_model(server, features=live)
    server.train(payments(6000, 0), name=model, features=challenger, challenge=True)
    shadow = shadow_after(server, model, 0)
    world = payments(3000, 10)
    truth = cost_of_version(server, f"{model}@2", world) - cost_of_version(server, model, world)
    assert shadow["cost_difference"]["low"] < truth < shadow["cost_difference"]["high"]
    assert shadow["preferred"] == preferred
    assert f"would change {shadow['decisions_changed']} of 3,000" in shadow["verdict"]


def test_a_change_of_policy_is_not_credited_to_the_challenger(server):
    model = new_model(server)
    server.set_policy(model, **COSTS, decline_at=0.001)
    server.train(payments(6000, 0), name=model, challenge=True)
    assert shadow_after(server, model, 0)["decisions_changed"] < 30
    server.set_policy(model, **COSTS)
    assert server.monitor(model)["shadow"].items() >= {"decisions_changed": 0, "preferred": None}.items()
