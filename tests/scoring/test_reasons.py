import numpy as np
import pytest
from scipy.special import logit

from tests.marks import slow
from tests.samples import payments
from tests.service import refused, succeeded

ROWS = [
    {"z": 950, "a": None, "shop": "new", "at": "2026-03-01T03:00:00Z"},
    {"z": 300.5, "a": 2, "shop": "s1", "at": None},
]


@pytest.fixture(scope="module")
def dataset(server):
    rng, table = np.random.default_rng(1), payments(300)
    times = np.datetime64("2026-01-01T00:00") + rng.integers(10**5, size=300)
    return server.upload(
        table
        | {
            "shop": [f"s{n}" for n in rng.integers(9, size=300)],
            "at": times.astype(str),
            "tier": (table["z"] + rng.normal(0, 40, 300)) // 250,
            "value": table["z"] * 2 + rng.normal(0, 50, 300),
        }
    )


def explained(server, name, rows=ROWS):
    return succeeded(server.post(f"/v1/models/{name}/predict", json={"rows": rows, "explain": True}))["predictions"]


@pytest.mark.parametrize(
    ("algorithm", "target"),
    [
        slow("auto", "y"),
        ("logistic", "y"),
        ("boosting", "tier"),
        ("forest", "value"),
        ("c45", "y"),
        ("mlp", "y"),
        ("kmeans", None),
    ],
)
def test_contributions_add_up_to_the_served_score(server, dataset, algorithm, target):
    params = {"trees": 30} if algorithm == "forest" else {}
    name = server.train(
        dataset,
        algorithm=algorithm,
        params=params,
        target=target,
        features=list(ROWS[0]),
        validation={"method": "holdout"},
    )
    for row, plain, answer in zip(ROWS, server.predict(name, ROWS), explained(server, name), strict=True):
        if "label" in plain:
            served = logit(plain.get("score", plain["probabilities"][str(plain["label"])]))
        else:
            served = plain.get("value", plain.get("distance"))
        sizes = [abs(reason["contribution"]) for reason in answer["reasons"]]
        assert answer.items() >= plain.items()
        assert answer["base"] + sum(reason["contribution"] for reason in answer["reasons"]) == pytest.approx(served)
        assert answer["raw_score"] == pytest.approx(served)
        assert {reason["feature"]: reason["value"] for reason in answer["reasons"]} == row
        assert sizes == sorted(sizes, reverse=True)
    importances = succeeded(server.get(f"/v1/models/{name}/explanation"))["importances"]
    assert sum(importances.values()) == pytest.approx(1)
    assert next(iter(importances)) == "z" or algorithm == "kmeans"


def test_a_linear_contribution_is_the_weight_times_the_distance_from_the_example(server, dataset):
    name = server.train(dataset, features=["z", "a"])
    weight = server.get(f"/v1/models/{name}/explanation").json()["coefficients"]["z"]
    typical = server.get(f"/v1/models/{name}").json()["example"]["rows"][0]["z"]
    assert explained(server, name)[0]["reasons"][0]["contribution"] == pytest.approx(weight * (950 - typical))
    assert "explain" in refused(server.post(f"/v1/models/{name}/predict", json={"rows": ROWS, "explain": "yes"}))


def test_the_neighbours_are_knns_reasons(server):
    name = server.train(
        {"z": [0, 50, 1, 2, 60, 70], "y": [0, 1, "", 0, 1, 1]}, algorithm="knn", params={"k": 2, "scale": False}
    )
    assert explained(server, name, [[1.5]])[0]["neighbours"] == [
        {"row": 3, "distance": pytest.approx(0.5)},
        {"row": 0, "distance": pytest.approx(1.5)},
    ]
