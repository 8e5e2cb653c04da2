import csv
import gzip

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from tests.monitoring.world import COSTS, cost_of_version, post_labels, replay
from tests.service import succeeded


def test_a_retrain_without_the_declines_labels_costs_little_more(server, reference):
    with gzip.open(reference / "data/fraud_handbook_simulated.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    names = {name: name for name in rows[0] if name.startswith("TX_DURING") or name.endswith("_WINDOW")}
    names |= {"amount": "TX_AMOUNT", "y": "TX_FRAUD"}

    def week(*splits):
        chosen = [row for row in rows if row["split"] in splits]
        return {name: np.array([row[source] for row in chosen], float) for name, source in names.items()}

    request = {"algorithm": "boosting", "validation": {"folds": 2}}
    model = server.train(week("train"), **request)
    server.set_policy(model, **COSTS)
    second = week("delay")
    ids, scores, is_declined = replay(server, model, second)
    post_labels(server, model, ids, second["y"], ~is_declined)
    precision = server.monitor(model)["metrics"]["average_precision"]["value"]
    assert precision == pytest.approx(average_precision_score(second["y"], scores), abs=0.08)

    succeeded(server.post(f"/v1/models/{model}/retrain?wait=600"))
    ideal = server.train(week("train", "delay"), **request)
    retrained, best = (cost_of_version(server, ref, week("test")) for ref in (f"{model}@challenger", ideal))
    assert retrained <= 1.15 * best
