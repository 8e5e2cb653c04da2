"""The demo: synthetic card payments, and a model trained on them."""

import csv
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats
from app.core.errors import ConflictError, NotFoundError, UnavailableError
from app.decisions.policy import build_policy
from app.jobs.training import submit
from app.registry.documents.policy import PolicyRequest
from app.registry.documents.training_request import TrainingRequest
from app.registry.registry import Registry
from app.registry.storage.files import file_sha256
from app.tables.options import ReadOptions

DATASET = "payments"
MODEL = "cards"
JOB_ID = "demo"
POLL_SECONDS = 0.05
POLICY: dict[str, Any] = {
    "amount_column": "amount",
    "false_decline_cost": 15,
    "review_cost": 3,
    "max_review_rate": 0.01,
}
SUSPICIOUS_PAYMENT = {
    "paid_at": "2026-03-01T03:12:00Z",
    "amount": 940.0,
    "country": "US",
    "merchant_type": "gift cards",
    "card_present": False,
    "account_age_days": 12,
    "payments_last_hour": 3,
    "km_from_home": 310.0,
}
# Each level's share of the payments, and what it adds to the log-odds of fraud.
_COUNTRIES = {"DE": (0.35, 0.0), "FR": (0.2, 0.1), "GB": (0.2, 0.2), "US": (0.15, 0.9), "BR": (0.1, 0.6)}
_MERCHANTS = {
    "groceries": (0.4, -0.8),
    "fuel": (0.15, 0.0),
    "restaurants": (0.2, -0.3),
    "travel": (0.1, 0.8),
    "electronics": (0.1, 1.3),
    "gift cards": (0.05, 2.0),
}


def write_payments(path: Path) -> None:
    """Eight weeks of made-up payments, about one in sixty of them fraud. No real person is behind them."""
    rng = np.random.default_rng(0)
    rows = 20_000

    def draw(levels: dict[str, tuple[float, float]]) -> tuple[NDArray[np.str_], Floats]:
        """A level for each payment, and its risk."""
        shares, risks = np.array(list(levels.values())).T
        picks = rng.choice(len(levels), rows, p=shares)
        return np.array(list(levels))[picks], risks[picks]

    seconds = np.sort(rng.integers(56, size=rows) * 86_400 + rng.normal(14, 5, rows) % 24 * 3600).astype(int)
    country, country_risk = draw(_COUNTRIES)
    merchant, merchant_risk = draw(_MERCHANTS)
    amount = rng.lognormal(3.4 + 0.4 * merchant_risk, 0.9).round(2)
    is_present = rng.random(rows) < 0.6
    age = rng.exponential(700, rows).astype(int)
    recent = rng.poisson(0.4, rows)
    distance = rng.lognormal(2, 1.3, rows).round(1)
    log_odds = (
        -7.3
        + country_risk
        + merchant_risk
        + 0.9 * np.log1p(amount / 60)
        + 1.6 * ~is_present
        + 1.7 * (age < 60)
        + 0.9 * recent
        + 1.5 * (seconds % 86_400 < 5 * 3600)
        + 1.4 * (is_present & (distance > 100))
    )
    columns = {
        "payment_id": [f"p-{number:06}" for number in range(rows)],
        "paid_at": np.datetime_as_string(np.datetime64("2026-01-05T00:00:00") + seconds, timezone="UTC"),
        "amount": amount,
        "country": country,
        "merchant_type": merchant,
        "card_present": np.where(is_present, "true", "false"),
        "account_age_days": age,
        "payments_last_hour": recent,
        "km_from_home": np.where(is_present, distance.astype(str), ""),
        "fraud": (rng.logistic(size=rows) < log_odds).astype(int),
    }
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def load_demo(registry: Registry) -> None:
    """Uploads the payments, trains the model and sets its policy, unless the model exists. Needs a running worker."""
    with suppress(NotFoundError):
        registry.models.get(MODEL)
        return
    with registry.files.scratch() as folder:
        upload = folder / "upload"
        write_payments(upload)
        with suppress(NotFoundError):
            if registry.datasets.get(DATASET).sha256 != file_sha256(upload):
                raise ConflictError(
                    f"The demo would hide your data set '{DATASET}'. Give it another --data-dir.", code="dataset_exists"
                )
        registry.datasets.ingest(DATASET, upload, ReadOptions())
    job_id: str | None = JOB_ID  # the documentation's examples name it
    with suppress(NotFoundError):
        registry.jobs.get(JOB_ID)
        job_id = None
    job = submit(
        TrainingRequest(name=MODEL, dataset=DATASET, target="fraud", algorithm="boosting", params={"depth": 4}),
        registry,
        job_id,
    )
    while not job.finished_at:
        time.sleep(POLL_SECONDS)
        job = registry.jobs.get(job.id)
    if job.status != "succeeded":
        raise UnavailableError(f"The demo's model was not trained. {job.error}", code="training_failed")
    registry.policies.set(build_policy(MODEL, PolicyRequest(**POLICY), registry))
