"""Every algorithm that can be trained. Validation, OpenAPI and the shared test suite derive from this list."""

from typing import Any

from app.core.algorithms import auto, knn, logistic, naive_bayes
from app.core.contract import Algorithm

_ALGORITHMS: list[Algorithm[Any]] = [
    auto.ALGORITHM,
    logistic.ALGORITHM,
    knn.ALGORITHM,
    naive_bayes.ALGORITHM,
]

CATALOGUE = {algorithm.name: algorithm for algorithm in _ALGORITHMS}
