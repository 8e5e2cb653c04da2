"""The default: several learners compete on development rows, and the best one is served."""

from dataclasses import dataclass

from app.core.algorithms import knn, logistic, naive_bayes
from app.core.contract import Algorithm, Grid, Params, Settings
from app.core.sample import Sample

# Neighbour search grows with the square of the rows, so it competes on small tables only.
MOST_ROWS_FOR_KNN = 10_000


@dataclass(frozen=True, kw_only=True)
class Auto(Algorithm[Settings]):
    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        grids = logistic.ALGORITHM.grids({}, sample) + naive_bayes.ALGORITHM.grids({}, sample)
        if len(sample) <= MOST_ROWS_FOR_KNN:
            grids += knn.ALGORITHM.grids({}, sample)
        return grids


ALGORITHM = Auto(
    name="auto",
    summary="Tunes logistic, naive_bayes and (on small tables) knn, and keeps the best.",
    settings=Settings,
)
