"""Every algorithm that can be trained. Validation, OpenAPI and the shared test suite derive from this list."""

from typing import Any

from app.core.algorithms import auto, elo, knn, naive_bayes, pca
from app.core.algorithms.ensembles import boosting, forest
from app.core.algorithms.kmeans import kmeans
from app.core.algorithms.kstar import kstar
from app.core.algorithms.linear import linear
from app.core.algorithms.logistic import logistic
from app.core.algorithms.mlp import mlp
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
