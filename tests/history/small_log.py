"""A small raw log, and models whose features are named, so that their values can be checked by brute force."""

import random

from tests.features.history.reference import expected
from tests.service import csv_text, succeeded

HOUR = 3600
DELAY = 3 * HOUR
ENTITIES = ["card", "card+shop", "shop"]
NAMES = [
    *(f"card.{kind}.2h" for kind in ("count", "sum", "mean", "ratio", "fraud_rate", "frauds", "distinct_shop")),
    *(f"card.{kind}" for kind in ("since_last", "since_first", "since_fraud", "fraud_streak")),
    "card+shop.count.5h",
    "shop.frauds.5h",
]
HISTORY = {
    "id": "id",
    "time": "time",
    "entities": ["card", ["card", "shop"], "shop"],
    "amount": "amount",
    "label_delay": "3h",
    "features": NAMES,
}
TRAINING_HOURS = 60


def payment(rng, event_id, hours):
    """Times fall on the half hour, so ties are common."""
    return {
        "id": event_id,
        "time": rng.randrange(2 * hours.start, 2 * hours.stop) * HOUR // 2,
        "card": rng.choice(["a", "b", "c", "007", None]),
        "shop": rng.choice(["x", "y", "z", None]),
        "amount": rng.choice([None, 0.1, 19.99, 250.5]),
    }


def labelled(rng, row):
    return row | {"fraud": int(rng.random() < (0.7 if row["amount"] == 250.5 else 0.2))}


def as_csv(rows):
    return csv_text({name: [row[name] for row in rows] for name in rows[0]})


def defined(row, others):
    return dict(zip(NAMES, expected(NAMES, ENTITIES, row, others, DELAY), strict=True))


def explained(server, ref, rows):
    """The history values that `predict` gives each row."""
    predictions = succeeded(server.post(f"/v1/models/{ref}/predict", json={"rows": rows, "explain": True}))
    return [
        {reason["feature"]: reason["value"] for reason in prediction["reasons"] if reason["feature"] in NAMES}
        for prediction in predictions["predictions"]
    ]


def training_rows():
    rng = random.Random(0)
    return [labelled(rng, payment(rng, f"t{number}", range(TRAINING_HOURS))) for number in range(300)]


def train(server, dataset=None, **request):
    """Trains on `training_rows`, sets a policy, and returns the model's name."""
    options = {"target": "fraud", "history": HISTORY, "params": {"strength": 0.001}, "calibrate": False}
    name = server.train(dataset or as_csv(training_rows()), **options | request)
    server.set_policy(name, decline_at=0.5)
    return name
