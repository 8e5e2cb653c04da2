"""The default: several learners compete on development rows, and the best one is served."""

from dataclasses import dataclass
from typing import Any

from app.core.algorithms import knn, linear, logistic, naive_bayes
from app.core.contract import Algorithm, Grid, Learner, Params, Settings
from app.core.sample import Sample

# Neighbour search grows with the square of the rows, so it competes on small tables only.
MOST_ROWS_FOR_KNN = 10_000


@dataclass(frozen=True, kw_only=True)
class Auto(Algorithm[Settings]):
    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        learners: list[Learner[Any]] = [logistic.ALGORITHM, naive_bayes.ALGORITHM] if sample.classes else [linear.RIDGE]
        if len(sample) <= MOST_ROWS_FOR_KNN:
            learners.append(knn.ALGORITHM)
        return [grid for learner in learners for grid in learner.grids({}, sample)]


ALGORITHM = Auto(
    name="auto",
    summary="Tunes several algorithms on development rows, and keeps the best.",
    settings=Settings,
    tasks=("classification", "regression"),
)
