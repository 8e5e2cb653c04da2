"""k-means: the centres that minimise each row's squared distance to its nearest one, on prepared features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.kmeans.lloyd import find_centres
from app.core.arrays import Floats, Ints, blocks, ratio
from app.core.contract import Learner, Model, Params, Settings, Trainer, setting
from app.core.preparation import BLOCK_CELLS, DesignEncoder
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Terms

# The silhouette compares every row with every other, so larger tables are sampled.
SILHOUETTE_ROWS = 2000


@dataclass(frozen=True)
class KMeansSettings(Settings):
    k: int = setting(8, "How many clusters. A list is decided by silhouette.", search=range(2, 11), ge=1, le=1000)
    scale: bool = setting(True, "Standardise numbers, so that their units do not decide the distance.")


@dataclass(frozen=True, eq=False)
class KMeansModel(Model, tag="kmeans"):
    encoder: DesignEncoder
    mean: Floats
    centres: Floats  # about the mean

    def predict(self, x: Floats) -> Floats:
        """Each row's cluster, and its distance from that centre."""
        output, halves = np.empty((len(x), 2)), np.vecdot(self.centres, self.centres) / 2
        for rows in blocks(len(x), BLOCK_CELLS // len(self.mean)):
            points = self._points(x[rows])
            cluster = (np.matvec(self.centres, points) - halves).argmax(axis=1)
            points -= self.centres.take(cluster, axis=0)
            output[rows, 0], output[rows, 1] = cluster, np.sqrt(np.vecdot(points, points))
        return output

    def assess(self, sample: Sample) -> Floats:
        output: Floats = self.assess_together([self], sample)[0]
        return output

    @classmethod
    def assess_together(cls, models: Sequence[Self], sample: Sample) -> Floats:
        sampled = np.random.default_rng(0).permutation(len(sample))[:SILHOUETTE_ROWS]
        output = np.full((len(models), len(sample), 4), np.nan)
        spaces = {}
        for model, own in zip(models, output, strict=True):
            if model.encoder not in spaces:
                points = model._points(sample.x)
                spaces[model.encoder] = np.sqrt(np.vecdot(points, points)), _distances(points[sampled])
            own[:, 1], between = spaces[model.encoder]
            own[:, [2, 0]] = model.predict(sample.x)
            own[sampled, 3] = _silhouettes(between, own[sampled, 2].astype(np.intp))
        return output

    def found(self) -> Params:
        return {"k": len(self.centres)}

    def explain(self, terms: Terms) -> Explanation:
        names, own_units = self.encoder.names(terms), self.encoder.in_own_units(self.centres + self.mean)
        lines = [
            f"Cluster {index} stands out by "
            + ", ".join(f"{names[j]}: {values[j]:.4g}" for j in np.argsort(-abs(centre))[:5])
            for index, (centre, values) in enumerate(zip(self.centres, own_units, strict=True))
        ]
        return {"centers": [dict(zip(names, row, strict=True)) for row in own_units.tolist()], "text": "\n".join(lines)}

    def _points(self, x: Floats) -> Floats:
        return self.encoder.encode(x).dense - self.mean


def _trainer(sample: Sample) -> Trainer[KMeansSettings]:
    """There is no target to hold out, so a search fits all rows and the final fit is the search's own."""
    fitted: dict[KMeansSettings, KMeansModel] = {}

    @cache
    def space(scale: bool) -> tuple[DesignEncoder, Floats, Floats]:
        encoder = DesignEncoder.fit(sample, scale=scale, all_dense=True)
        points = encoder.encode(sample.x).dense
        points -= (mean := sample.weights @ points / sample.weights.sum())
        return encoder, mean, points

    def fit(split: Split | None, candidates: Sequence[KMeansSettings], rng: Generator) -> list[KMeansModel]:
        for settings in candidates:
            if settings not in fitted:
                encoder, mean, points = space(settings.scale)
                fitted[settings] = KMeansModel(encoder, mean, find_centres(points, sample.weights, settings.k, rng))
        return [fitted[settings] for settings in candidates]

    return fit


def _distances(points: Floats) -> Floats:
    norms = np.vecdot(points, points)
    squares = norms[:, None] - 2 * points @ points.T + norms
    np.fill_diagonal(squares, 0.0)
    distances: Floats = np.sqrt(squares.clip(0))
    return distances


def _silhouettes(between: Floats, cluster: Ints) -> Floats:
    """(b - a) / max(a, b), where a is the mean distance within the row's cluster and b to the next nearest."""
    is_member = cluster[:, None] == np.unique(cluster)
    if is_member.shape[1] < 2:
        return np.full(len(cluster), np.nan)
    others = is_member.sum(axis=0, dtype=np.float64) - is_member
    means = ratio(between @ is_member.astype(np.float64), others)
    within, nearest = means[is_member], np.where(is_member, np.inf, means).min(axis=1)
    return np.nan_to_num(ratio(nearest - within, np.maximum(within, nearest)))  # a row alone scores 0


ALGORITHM = Learner(
    name="kmeans",
    summary="Groups similar rows. It needs no target, and a row's distance from its centre is an anomaly score.",
    settings=KMeansSettings,
    tasks=("clustering",),
    trainer=_trainer,
)
