"""k nearest neighbours: a class's probability is its share of their votes, and a value is their mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.algorithms.neighbours import NeighbourIndex
from app.core.arrays import Floats, Ints, complement_rows, ratio, weighted_crosstab
from app.core.contract import Learner, Model, Settings, setting, stateless_trainer
from app.core.preparation import DesignEncoder
from app.core.sample import Sample
from app.core.terms import Explanation, Vocabulary


@dataclass(frozen=True)
class KnnSettings(Settings):
    k: int = setting(5, "How many neighbours vote.", search=[45, 25, 15, 9, 5, 3], ge=1, le=1000)
    weights: Literal["uniform", "distance"] = setting("uniform", "Equal votes, or votes in proportion to 1 / distance.")
    scale: bool = setting(True, "Standardise numbers, so that their units do not decide the distance.")


@dataclass(frozen=True, eq=False)
class KnnModel(Model, tag="knn"):
    encoder: DesignEncoder
    points: NeighbourIndex
    rows: Ints  # (points,): each one's row number in the training sample
    y: NDArray[Any]  # (points,)
    row_weights: Floats  # (points,)
    classes: int  # 0 for regression
    k: int
    by_distance: bool

    def predict(self, x: Floats) -> Floats:
        return self._vote(*self.points.nearest(self.encoder.encode(x), self.k))

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        """Models that share their points share one search, for the largest of their k."""
        largest = {model.points: model for model in sorted(models, key=lambda model: model.k)}
        nearest = {points: points.nearest(model.encoder.encode(x), model.k) for points, model in largest.items()}
        return np.stack([model._vote(*nearest[model.points]) for model in models])

    def neighbours(self, x: Floats) -> tuple[Ints, Floats]:
        indices, distances = self.points.nearest(self.encoder.encode(x), self.k)
        return self.rows[indices], distances

    def explain(self, terms: Vocabulary) -> Explanation:
        votes = "weighted by 1 / distance" if self.by_distance else "equally weighted"
        return {"text": f"Answers as the {self.k} most similar of {len(self.y):,} stored rows do, {votes}."}

    def _vote(self, indices: Ints, distances: Floats) -> Floats:
        """Predictions from neighbours shaped (queries, k or more), nearest first."""
        indices = indices[:, : self.k]
        distances = distances[:, : self.k]
        votes = self.row_weights[indices]
        if self.by_distance:  # relative to the nearest, so that exact matches take the whole vote
            votes *= ratio(distances[:, :1], distances, 1.0)
        if not self.classes:
            return np.average(self.y[indices], axis=1, weights=votes, keepdims=True)
        queries = np.repeat(np.arange(len(indices)), self.k)
        totals = weighted_crosstab(queries, self.y[indices].ravel(), votes.ravel(), (len(indices), self.classes))
        probabilities: Floats = totals / totals.sum(axis=1, keepdims=True)
        return probabilities


def fit(sample: Sample, candidates: Sequence[KnnSettings], rng: Generator) -> list[KnnModel]:
    # Shuffled, since ties go to the earlier point and files are often sorted by label.
    rows = rng.permutation(len(sample))
    rows = rows[_limit_duplicates(sample.x[rows], max(settings.k for settings in candidates))]
    kept = sample.take(rows)
    encoders = {}
    points = {}
    for scale in {settings.scale for settings in candidates}:
        encoders[scale] = DesignEncoder.fit(sample, scale=scale)
        design = encoders[scale].encode(kept.x)
        points[scale] = NeighbourIndex(design.dense, design.ones)
    return [
        KnnModel(
            encoder=encoders[settings.scale],
            points=points[settings.scale],
            rows=rows,
            y=kept.y,
            row_weights=kept.weights,
            classes=sample.classes,
            k=min(settings.k, len(kept)),
            by_distance=settings.weights == "distance",
        )
        for settings in candidates
    ]


def _limit_duplicates(x: Floats, max_copies: int) -> Ints:
    """The rows that have fewer than `max_copies` identical rows before them. Only k copies can be neighbours."""
    row_bytes = np.ascontiguousarray(x).view(f"V{x.shape[1] * x.itemsize}").ravel()
    order = np.argsort(row_bytes, kind="stable")
    is_surplus = row_bytes[order[max_copies:]] == row_bytes[order[:-max_copies]]
    return complement_rows(order[max_copies:][is_surplus], len(x))


def _min_seconds(rows: int, features: int) -> float:
    return 4e-12 * rows**2 * (features + 30)  # every query meets every row


ALGORITHM = Learner(
    name="knn",
    summary="A vote among the most similar training rows, by exact Euclidean distance.",
    settings=KnnSettings,
    min_seconds=_min_seconds,
    tasks=("classification", "regression"),
    trainer=stateless_trainer(fit),
)
