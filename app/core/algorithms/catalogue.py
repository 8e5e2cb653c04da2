"""Every algorithm that can be trained. Validation, OpenAPI and the shared test suite derive from this list."""

from typing import Any

from app.core.algorithms import auto, elo, kmeans, knn, kstar, linear, logistic, mlp, naive_bayes, pca
from app.core.algorithms.ensembles import boosting, forest
from app.core.algorithms.trees import c45, part, ripper
from app.core.contract import Algorithm

_ALGORITHMS: list[Algorithm[Any]] = [
    auto.ALGORITHM,
    boosting.ALGORITHM,
    forest.ALGORITHM,
    logistic.ALGORITHM,
    linear.LEAST_SQUARES,
    linear.RIDGE,
    linear.LASSO,
    linear.STEPWISE,
    knn.ALGORITHM,
    naive_bayes.ALGORITHM,
    kstar.ALGORITHM,
    c45.ALGORITHM,
    part.ALGORITHM,
    ripper.ALGORITHM,
    mlp.ALGORITHM,
    kmeans.ALGORITHM,
    pca.ALGORITHM,
    elo.ALGORITHM,
]

CATALOGUE = {algorithm.name: algorithm for algorithm in _ALGORITHMS}
