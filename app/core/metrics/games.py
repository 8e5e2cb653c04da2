"""Metrics for forecasts of games. They are those of binary classification, with ties given no weight."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats
from app.core.metrics.classification import ClassPredictions

_GAME_METRICS = ("log_loss", "brier", "roc_auc", "accuracy", "calibration_error")


@dataclass(frozen=True, eq=False)
class GamePredictions(ClassPredictions, tag="game_predictions"):
    results: Floats  # (rows,): 1 where the first side won, 0.5 for a tie, and 0 where it lost

    RANGES: ClassVar = {name: ClassPredictions.RANGES[name] for name in _GAME_METRICS}

    @classmethod
    def of(cls, output: Floats, results: Floats, weights: Floats) -> Self:
        first_won = (results > 0.5).astype(np.intp)
        return cls(output, first_won, weights * (results != 0.5), positive=1, results=results)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"actual": self.results, "predicted": self.output[:, 1]}
