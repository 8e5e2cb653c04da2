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
from app.core.terms import Explanation, Vocabulary

# The silhouette compares every row with every other, so larger tables are sampled.
SILHOUETTE_ROWS = 2000
COLUMNS_IN_TEXT = 5  # for each cluster; `centers` has them all


@dataclass(frozen=True)
class KMeansSettings(Settings):
    k: int = setting(8, "How many clusters. A list is decided by silhouette.", search=range(2, 11), ge=1, le=1000)
    scale: bool = setting(True, "Standardise numbers, so that their units do not decide the distance.")


@dataclass(frozen=True, eq=False)
class KMeansModel(Model, tag="kmeans"):
    encoder: DesignEncoder
    mean: Floats  # (width,), of the encoded rows
    centres: Floats  # (k, width), relative to the mean

    def predict(self, x: Floats) -> Floats:
        """Each row's cluster and its distance from that cluster's centre, shaped (rows, 2)."""
        output = np.empty((len(x), 2))
        half_squared_norms = np.vecdot(self.centres, self.centres) / 2
        for rows in blocks(len(x), BLOCK_CELLS // len(self.mean)):
            points = self._centred_points(x[rows])
            labels = (np.matvec(self.centres, points) - half_squared_norms).argmax(axis=1)  # the nearest centre
            points -= self.centres.take(labels, axis=0)
            output[rows, 0] = labels
            output[rows, 1] = np.sqrt(np.vecdot(points, points))
        return output

    def scoring_output(self, sample: Sample) -> Floats:
        output: Floats = self.scoring_outputs_together([self], sample)[0]
        return output

    @classmethod
    def scoring_outputs_together(cls, models: Sequence[Self], sample: Sample) -> Floats:
        """Shaped (models, rows, 4): the distances from the centre and from the mean, the cluster, and the silhouette.

        The silhouette is NaN in rows that were not sampled for it.
        """
        sampled = np.random.default_rng(0).permutation(len(sample))[:SILHOUETTE_ROWS]
        outputs = np.full((len(models), len(sample), 4), np.nan)
        distances_by_encoder = {}
        for model, output in zip(models, outputs, strict=True):
            if model.encoder not in distances_by_encoder:
                points = model._centred_points(sample.x)
                norms = np.sqrt(np.vecdot(points, points))
                distances_by_encoder[model.encoder] = norms, _pairwise_distances(points[sampled])
            from_mean, pairwise = distances_by_encoder[model.encoder]
            labels, from_centre = model.predict(sample.x).T
            output[:, 0] = from_centre
            output[:, 1] = from_mean
            output[:, 2] = labels
            output[sampled, 3] = _silhouettes(pairwise, labels[sampled].astype(np.intp))
        return outputs

    def fitted_params(self) -> Params:
        return {"k": len(self.centres)}

    def explain(self, terms: Vocabulary) -> Explanation:
        names = self.encoder.names(terms)
        unscaled = self.encoder.unstandardise(self.centres + self.mean)
        lines = []
        for index, centre in enumerate(self.centres):
            columns = np.argsort(-abs(centre))[:COLUMNS_IN_TEXT]
            values = ", ".join(f"{names[column]}: {unscaled[index, column]:.4g}" for column in columns)
            lines.append(f"Cluster {index} stands out by {values}")
        return {"centers": [dict(zip(names, row, strict=True)) for row in unscaled.tolist()], "text": "\n".join(lines)}

    def _centred_points(self, x: Floats) -> Floats:
        return self.encoder.encode(x).dense - self.mean


def _trainer(sample: Sample) -> Trainer[KMeansSettings]:
    """There is no target to hold out, so a search fits on all rows, and the final fit reuses its model."""
    fitted: dict[KMeansSettings, KMeansModel] = {}

    @cache
    def encode(scale: bool) -> tuple[DesignEncoder, Floats, Floats]:
        encoder = DesignEncoder.fit(sample, scale=scale, all_dense=True)
        points = encoder.encode(sample.x).dense
        mean = sample.weights @ points / sample.weights.sum()
        points -= mean
        return encoder, mean, points

    def fit(split: Split | None, candidates: Sequence[KMeansSettings], rng: Generator) -> list[KMeansModel]:
        for settings in candidates:
            if settings not in fitted:
                encoder, mean, points = encode(settings.scale)
                fitted[settings] = KMeansModel(encoder, mean, find_centres(points, sample.weights, settings.k, rng))
        return [fitted[settings] for settings in candidates]

    return fit


def _pairwise_distances(points: Floats) -> Floats:
    """Shaped (points, points), by |a - b|^2 = |a|^2 - 2 a . b + |b|^2."""
    squared_norms = np.vecdot(points, points)
    squared_distances = squared_norms[:, None] - 2 * points @ points.T + squared_norms
    np.fill_diagonal(squared_distances, 0.0)
    distances: Floats = np.sqrt(squared_distances.clip(0))
    return distances


def _silhouettes(distances: Floats, labels: Ints) -> Floats:
    """Each row's (b - a) / max(a, b): a is its mean distance within its cluster, and b that to the next nearest."""
    is_member = labels[:, None] == np.unique(labels)  # (rows, clusters)
    if is_member.shape[1] < 2:
        return np.full(len(labels), np.nan)
    other_members = is_member.sum(axis=0, dtype=np.float64) - is_member
    mean_distances = ratio(distances @ is_member.astype(np.float64), other_members)
    within = mean_distances[is_member]
    nearest = np.where(is_member, np.inf, mean_distances).min(axis=1)
    return np.nan_to_num(ratio(nearest - within, np.maximum(within, nearest)))  # a row alone scores 0


ALGORITHM = Learner(
    name="kmeans",
    summary="Groups similar rows. It needs no target, and a row's distance from its centre is an anomaly score.",
    settings=KMeansSettings,
    tasks=("clustering",),
    trainer=_trainer,
)
