"""Which whole numbers are counts, and which are codes of classes."""

import numpy as np
import pytest

from app.registry.documents.training_request import TrainingRequest
from app.tables.profile import Column, Count
from app.training.targets import infer_task


def task_of(y, name="y", **request):
    common = [Count(value=int(value), rows=rows) for value, rows in zip(*np.unique(y, return_counts=True), strict=True)]
    column = Column(name=name, type="number", missing=0, distinct=len(common), whole=True, common=common)
    return infer_task(TrainingRequest(name="m", dataset="d", target=name, **request), column)


COUNTS = {
    "Poisson": lambda rng, rows: rng.poisson(5, rows),
    "overdispersed, up to 14 or more": lambda rng, rows: rng.negative_binomial(2, 0.3, rows).clip(max=14),
    "with many zeros": lambda rng, rows: rng.poisson(6, rows) * (rng.random(rows) < 0.6),
    "geometric": lambda rng, rows: rng.geometric(0.35, rows).clip(max=19),
}
CODES = {
    "three classes": lambda rng, rows: rng.choice(3, rows, p=[0.8, 0.17, 0.03]),
    "digits": lambda rng, rows: rng.integers(10, size=rows),
    "twenty classes": lambda rng, rows: rng.integers(20, size=rows),
    "uneven classes": lambda rng, rows: rng.choice(7, rows, p=[0.3, 0.02, 0.35, 0.02, 0.03, 0.26, 0.02]),
    "status codes": lambda rng, rows: 100 * rng.geometric(0.5, rows).clip(max=8),
}


@pytest.mark.parametrize("rows", [200, 5000])
@pytest.mark.parametrize("kind", COUNTS | CODES)
def test_counts_are_told_from_codes_by_their_shape(kind, rows):
    tasks = [task_of((COUNTS | CODES)[kind](np.random.default_rng(seed), rows)) for seed in range(50)]
    assert tasks.count("regression" if kind in COUNTS else "classification") >= (45 if kind in COUNTS else 49)


def test_the_name_and_the_request_outrank_the_shape():
    counts = np.random.default_rng(0).poisson(5, 500)
    assert task_of(np.arange(500) % 4, "ClaimCount") == task_of(np.arange(500) % 4, metric="mae") == "regression"
    assert task_of(counts, "product_class") == task_of(np.arange(500) % 2, "n_claims") == "classification"
    assert task_of(counts, metric="accuracy") == task_of(counts, task="classification") == "classification"
