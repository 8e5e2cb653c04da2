"""The demo: a model that is trained on a synthetic log of card payments, and its policy."""

import time
from contextlib import suppress
from typing import Any

from app.core.errors import ConflictError, NotFoundError, UnavailableError
from app.decisions.policy import build_policy
from app.jobs.demo_log import write_payments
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
TRAINING: dict[str, Any] = {
    "name": MODEL,
    "dataset": DATASET,
    "target": "fraud",
    "algorithm": "boosting",
    "params": {"depth": 4},
    "history": {
        "entities": ["card_id", "terminal_id"],
        # Naming a few saves the search, and keeps an explained answer short enough to read.
        "features": ["card_id.count.1h", "card_id.ratio.7d", "terminal_id.fraud_rate.7d", "terminal_id.fraud_streak"],
    },
}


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
    job = submit(TrainingRequest(**TRAINING), registry, job_id)
    while not job.finished_at:
        time.sleep(POLL_SECONDS)
        job = registry.jobs.get(job.id)
    if job.status != "succeeded":
        raise UnavailableError(f"The demo's model was not trained. {job.error}", code="training_failed")
    registry.policies.set(build_policy(MODEL, PolicyRequest(**POLICY), registry))
