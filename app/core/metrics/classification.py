"""Classification metrics."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints, cross_sums, quantile, ratio
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions

CALIBRATION_BINS = 10
PROBABILITY_FLOOR = 1e-15


@dataclass(frozen=True, eq=False)
class ClassPredictions(Predictions, tag="class_predictions"):
    """Probabilities beside the true classes. Without a `positive` class, figures are means over classes."""

    positive: int | None
    ranking: Floats | None = field(default=None, kw_only=True)  # what rows are ranked by, if not `output`

    LOSS: ClassVar = "log_loss"
    TUNED_BY: ClassVar = LOSS
    RANGES: ClassVar = {
        "log_loss": (np.inf, 0),
        "brier": (2, 0),
        "roc_auc": (0, 1),
        "average_precision": (0, 1),
        "accuracy": (0, 1),
        "balanced_accuracy": (0, 1),
        "kappa": (-1, 1),
        "precision": (0, 1),
        "recall": (0, 1),
        "f1": (0, 1),
        "recall_at_1pct_fpr": (0, 1),
        "calibration_error": (1, 0),
    }

    @property
    def classes(self) -> int:
        return int(self.output.shape[1])

    @property
    def judged(self) -> list[int]:
        """The classes whose precision, recall and ranking count."""
        return list(range(self.classes)) if self.positive is None else [self.positive]

    @property
    def scores(self) -> Floats:
        return self.output if self.ranking is None else self.ranking

    def order(self, judged: int) -> Ints:
        """The rows from a class's highest score down. Sorting is most of what measuring costs, so it is kept."""
        if judged not in self._orders:
            self._orders[judged] = np.argsort(-self.scores[:, judged]).astype(np.int32)
        return self._orders[judged]

    @cached_property
    def _orders(self) -> dict[int, Ints]:
        return {}

    def ranked_within(self, fold_of: Ints) -> Self:
        """Ranks each row by its percentile in its own fold, so that no credit comes from a drifting base rate."""
        ranking = np.empty(self.output.shape)
        for fold, judged in product(np.unique(fold_of), range(self.classes)):
            _, step, counts = np.unique(self.output[fold_of == fold, judged], return_inverse=True, return_counts=True)
            ranking[fold_of == fold, judged] = ((counts.cumsum() - counts / 2) / counts.sum())[step]
        return replace(self, ranking=ranking)

    def loss(self) -> float:
        return float(self.weights @ self._log_losses() / self.weights.sum())

    def baseline(self) -> "ClassPredictions":
        """Always answering the classes' shares."""
        shares = np.bincount(self.y, self.weights, self.classes) / self.weights.sum()
        probabilities = np.broadcast_to(shares, (self.classes, self.classes))
        return ClassPredictions(probabilities, np.arange(self.classes), shares, self.positive)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"actual": self.y, "predicted": self.output.argmax(axis=1)}

    def confidence(self) -> tuple[Floats, Floats, Ints]:
        """What calibration is judged on: a stated probability, whether it came true, and its bin."""
        claimed = self.output.argmax(axis=1) if self.positive is None else self.positive
        stated = self.output[np.arange(len(self.y)), claimed]
        bins = np.minimum((stated * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)
        return stated, (self.y == claimed).astype(np.float64), bins

    def tally(self, block: Ints, blocks: int, max_steps: int | None = None) -> BlockSums:
        y, weights, predicted = self.y, self.weights, self.output.argmax(axis=1)
        errors = self.output[:, self.judged] - (y[:, None] == self.judged)
        stated, came_true, bins = self.confidence()
        return {
            "log_loss": np.bincount(block, weights * self._log_losses(), blocks).astype(np.float64),
            "brier": np.bincount(block, weights * np.vecdot(errors, errors), blocks).astype(np.float64),
            "actual": cross_sums(block, y, weights, (blocks, self.classes)),
            "predicted": cross_sums(block, predicted, weights, (blocks, self.classes)),
            "hits": cross_sums(block, y, weights * (y == predicted), (blocks, self.classes)),
            "gaps": cross_sums(block, bins, weights * (stated - came_true), (blocks, CALIBRATION_BINS)),
            "ranked": self._ranked(self.judged, block, blocks, max_steps),
        }

    def measure(self, tally: BlockSums) -> MetricArrays:
        total = tally["actual"].sum(axis=1)
        return {
            "log_loss": tally["log_loss"] / total,
            "brier": tally["brier"] / total,
            "calibration_error": np.abs(tally["gaps"]).sum(axis=1) / total,
            **{name: _mean_of_defined(values) for name, values in _ranking_metrics(tally["ranked"]).items()},
            **self._measure_labels(tally["actual"], tally["predicted"], tally["hits"]),
        }

    def min_intervals(self, resampled: BlockSums, units: Ints, rng: Generator) -> dict[str, tuple[float, float]]:
        # Resampling cannot produce an outcome that never occurred, so with few hits or few errors it is too
        # sure. As in Jeffreys' interval, each side is computed with half a typical row that points its way.
        typical = self._clump_weights(units)
        half_rows = rng.gamma(0.5 / len(self.judged), size=resampled["hits"].shape) * typical
        right, wrong = half_rows, half_rows @ (1 - np.eye(self.classes)) / (self.classes - 1)
        actual, predicted, hits = resampled["actual"] + half_rows, resampled["predicted"], resampled["hits"]
        lows, highs = (
            self._measure_labels(actual, predicted + wrong, hits),
            self._measure_labels(actual, predicted + right, hits + right),
        )
        least = {name: (quantile(lows[name], 0.025), quantile(highs[name], 0.975)) for name in lows}
        # Noise can only add to a sum of absolute gaps, so the truth may be below every resample.
        gaps = resampled["gaps"] / resampled["actual"].sum(axis=1, keepdims=True)
        error, noise = np.abs(gaps[0]).sum(), np.quantile(np.abs(gaps[1:] - gaps[0]).sum(axis=1), 0.95)
        return least | {"calibration_error": (error - noise, error)}

    def per_class(self) -> MetricArrays:
        """Each class against the rest."""
        tally = self.whole_tally
        ranked = tally["ranked"] if self.positive is None else self._ranked([0, 1], np.zeros_like(self.y), 1, None)
        measures = _ranking_metrics(ranked) | _label_metrics(tally["actual"], tally["predicted"], tally["hits"])
        return {name: values[0] for name, values in measures.items()}

    def _clump_weights(self, units: Ints) -> Floats:
        """Each class's mean row weight, times the number of its rows that tend to come together in a unit."""
        counts, sizes = np.bincount(self.y, minlength=self.classes), np.bincount(units)
        shares = counts / len(self.y)
        squares = [
            np.sum((np.bincount(units, self.y == index) - share * sizes) ** 2) for index, share in enumerate(shares)
        ]
        clumps = np.maximum(ratio(np.array(squares), counts * (1 - shares), 1.0), 1.0)
        return clumps * ratio(self.whole_tally["actual"][0], counts, 0.0)

    def _measure_labels(self, actual: Floats, predicted: Floats, hits: Floats) -> MetricArrays:
        total, by_class = actual.sum(axis=1), _label_metrics(actual, predicted, hits)
        if self.positive is None:  # a class that is never predicted must not drop out of the mean
            by_class["precision"][(predicted == 0) & (actual > 0)] = 0.0
        accuracy, by_chance = hits.sum(axis=1) / total, np.vecdot(actual, predicted) / total**2
        return {
            "accuracy": accuracy,
            "balanced_accuracy": _mean_of_defined(by_class["recall"]),
            "kappa": ratio(accuracy - by_chance, 1 - by_chance),
            **{name: _mean_of_defined(values[:, self.judged]) for name, values in by_class.items()},
        }

    def _log_losses(self) -> Floats:
        is_pair = self.classes == 2  # which has a faster way
        given = np.where(self.y, *self.output.T[::-1]) if is_pair else self.output[np.arange(len(self.y)), self.y]
        losses: Floats = -np.log(np.maximum(given, PROBABILITY_FLOOR))
        return losses

    def _ranked(self, classes: list[int], block: Ints, blocks: int, max_steps: int | None) -> Floats:
        """For each block and class, the weight of other rows and of its own at each step."""
        ranks = [self._ranks(judged, max_steps) for judged in classes]
        steps = max(int(rank.max()) for rank in ranks) + 1
        ranked = [
            cross_sums(block, rank + steps * (self.y == judged), self.weights, (blocks, 2 * steps))
            for judged, rank in zip(classes, ranks, strict=True)
        ]
        return np.stack(ranked, axis=1).reshape(blocks, len(ranks), 2, steps)

    def _ranks(self, judged: int, max_steps: int | None) -> Ints:
        """Each row's step, from the highest scores down.

        A score that a row of the class has is a step, and so is each gap between two: the order of the
        other rows within a gap changes no metric.
        """
        order, is_member = self.order(judged), self.y == judged
        negated = -self.scores[:, judged].take(order)
        cuts = np.append(np.unique(negated[is_member.take(order)]), np.inf)
        above, ranks = np.searchsorted(cuts, negated), np.empty(len(order), np.intp)
        ranks[order] = 2 * above + (cuts.take(above) == negated)
        if max_steps is None or 2 * len(cuts) <= (steps := max(max_steps // len(self.judged), 50)):
            return ranks
        # Merge neighbours into steps of equal length along the ROC curve.
        lengths = np.bincount(ranks, 1 / np.where(is_member, is_member.sum(), (~is_member).sum()))
        merged: Ints = ((np.cumsum(lengths) - lengths / 2) * steps / 2).astype(np.intp)
        return merged[ranks]


def _label_metrics(actual: Floats, predicted: Floats, hits: Floats) -> MetricArrays:
    return {
        "precision": ratio(hits, predicted),
        "recall": ratio(hits, actual),
        "f1": ratio(2 * hits, actual + predicted),
    }


def _ranking_metrics(ranked: Floats) -> MetricArrays:
    others, members = ranked[..., 0, :], ranked[..., 1, :]
    false_alarms, caught = np.cumsum(others, axis=-1), np.cumsum(members, axis=-1)
    all_others, all_members = false_alarms[..., -1], caught[..., -1]
    precision = caught / np.maximum(caught + false_alarms, np.finfo(np.float64).tiny)
    affordable = false_alarms <= all_others[..., None] * (0.01 + 1e-12)
    return {
        "roc_auc": ratio(np.vecdot(others, caught - members / 2), all_others * all_members),
        "average_precision": ratio(np.vecdot(members, precision), all_members),
        "recall_at_1pct_fpr": ratio(np.vecdot(members, affordable), all_members * (all_others > 0)),
    }


def _mean_of_defined(values: Floats) -> Floats:
    return ratio(np.nansum(values, axis=1), np.sum(~np.isnan(values), axis=1, dtype=np.float64))
