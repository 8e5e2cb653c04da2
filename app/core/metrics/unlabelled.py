"""Metrics for unsupervised models: clusters and principal components."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints, ratio
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions

# The columns of the output. Only clusters have the last two.
DISTANCE, DISTANCE_FROM_MEAN, CLUSTER, SILHOUETTE = range(4)


@dataclass(frozen=True, eq=False)
class ReconstructionPredictions(Predictions, tag="reconstruction_predictions"):
    """Each row's distance from its reconstruction (its projection, or its cluster's centre), and from the mean row."""

    LOSS: ClassVar = "mean_squared_distance"
    DEFAULT_METRIC: ClassVar = "explained_variance"
    RANGES: ClassVar = {"explained_variance": (-np.inf, 1)}

    @property
    def distances(self) -> Floats:
        return self.output[:, DISTANCE]

    def loss(self) -> float:
        return float(np.average(self.distances**2, weights=self.weights))

    def baseline(self) -> Self:
        """Reconstructs every row as the mean row."""
        output = np.full_like(self.output, np.nan)
        output[:, [DISTANCE, DISTANCE_FROM_MEAN]] = self.output[:, [DISTANCE_FROM_MEAN]]
        return replace(self, output=output)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"reconstruction_error": self.distances}

    def sum_by_block(self, block_of: Ints, n_blocks: int, max_rank_bins: int | None = None) -> BlockSums:
        statistics = {"residual_squares": self.distances**2, "total_squares": self.output[:, DISTANCE_FROM_MEAN] ** 2}
        return self._weighted_sums(statistics, block_of, n_blocks)

    def metrics_from_sums(self, sums: BlockSums) -> MetricArrays:
        return {"explained_variance": 1 - ratio(sums["residual_squares"], sums["total_squares"])}


@dataclass(frozen=True, eq=False)
class ClusterPredictions(ReconstructionPredictions, tag="cluster_predictions"):
    """Adds each row's cluster and its silhouette, which is NaN for rows that were not sampled."""

    DEFAULT_METRIC: ClassVar = "silhouette"
    RANGES: ClassVar = {"inertia": (np.inf, 0), "silhouette": (-1, 1), "explained_variance": (-np.inf, 1)}

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"cluster": self.output[:, CLUSTER].astype(np.intp), "distance": self.distances}

    def sum_by_block(self, block_of: Ints, n_blocks: int, max_rank_bins: int | None = None) -> BlockSums:
        silhouettes = self.output[:, SILHOUETTE]
        statistics = {"sampled": np.isfinite(silhouettes).astype(np.float64), "silhouette": np.nan_to_num(silhouettes)}
        return super().sum_by_block(block_of, n_blocks) | self._weighted_sums(statistics, block_of, n_blocks)

    def metrics_from_sums(self, sums: BlockSums) -> MetricArrays:
        silhouette = ratio(sums["silhouette"], sums["sampled"])
        return super().metrics_from_sums(sums) | {"inertia": sums["residual_squares"], "silhouette": silhouette}
