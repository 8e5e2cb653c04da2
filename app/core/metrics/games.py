"""Metrics for forecasts of games. They are those of two classes, and a tie counts for nothing."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats
from app.core.metrics.classification import ClassPredictions

_TELLING = ("log_loss", "brier", "roc_auc", "accuracy", "calibration_error")


@dataclass(frozen=True, eq=False)
class GamePredictions(ClassPredictions, tag="game_predictions"):
    results: Floats  # for the first side: 1, 0.5 or 0

    RANGES: ClassVar = {name: ClassPredictions.RANGES[name] for name in _TELLING}

    @classmethod
    def of(cls, output: Floats, results: Floats, weights: Floats) -> Self:
        return cls(output, (results > 0.5).astype(np.intp), weights * (results != 0.5), 1, results)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"actual": self.results, "predicted": self.output[:, 1]}
