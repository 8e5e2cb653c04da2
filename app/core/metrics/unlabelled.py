"""Metrics for models with no target: clusters and principal components."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints, ratio
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions


@dataclass(frozen=True, eq=False)
class ReconstructionPredictions(Predictions, tag="reconstruction_predictions"):
    """The output's columns are each row's distance from the model's stand-in for it, and from the mean row."""

    LOSS: ClassVar = "mean_squared_distance"
    TUNED_BY: ClassVar = "explained_variance"
    RANGES: ClassVar = {"explained_variance": (-np.inf, 1)}

    @property
    def distances(self) -> Floats:
        return self.output[:, 0]

    def loss(self) -> float:
        return float(np.average(self.distances**2, weights=self.weights))

    def baseline(self) -> Self:
        """The mean row stands in for every row."""
        output = np.full_like(self.output, np.nan)
        output[:, :2] = self.output[:, 1:2]
        return replace(self, output=output)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"reconstruction_error": self.distances}

    def tally(self, block: Ints, blocks: int, max_steps: int | None = None) -> BlockSums:
        return self._sums({"left": self.distances**2, "all": self.output[:, 1] ** 2}, block, blocks)

    def measure(self, tally: BlockSums) -> MetricArrays:
        return {"explained_variance": 1 - ratio(tally["left"], tally["all"])}


@dataclass(frozen=True, eq=False)
class ClusterPredictions(ReconstructionPredictions, tag="cluster_predictions"):
    """Two more columns: each row's cluster, and its silhouette, which is NaN for rows that were not sampled."""

    TUNED_BY: ClassVar = "silhouette"
    RANGES: ClassVar = {"inertia": (np.inf, 0), "silhouette": (-1, 1), "explained_variance": (-np.inf, 1)}

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"cluster": self.output[:, 2].astype(np.intp), "distance": self.distances}

    def tally(self, block: Ints, blocks: int, max_steps: int | None = None) -> BlockSums:
        terms = {"sampled": np.isfinite(self.output[:, 3]).astype(np.float64), "fit": np.nan_to_num(self.output[:, 3])}
        return super().tally(block, blocks) | self._sums(terms, block, blocks)

    def measure(self, tally: BlockSums) -> MetricArrays:
        return super().measure(tally) | {"inertia": tally["left"], "silhouette": ratio(tally["fit"], tally["sampled"])}
