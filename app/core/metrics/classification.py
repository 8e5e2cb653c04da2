"""Classification metrics.

Ranking metrics (ROC AUC, average precision, recall at 1% FPR) come from a histogram of the rows over rank bins, which
run from the highest score down. Each class is ranked one-vs-rest: its rows are the positives, all others the negatives.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints, quantile, ratio, weighted_crosstab
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions

CALIBRATION_BINS = 10  # of equal width, as is usual for the expected calibration error
MIN_PROBABILITY = 1e-15  # keeps log-loss finite where a model ruled out the true class
MIN_RANK_BINS = 50  # for each class, however many classes share `max_rank_bins`
MAX_FALSE_POSITIVE_RATE = 0.01 + 1e-12  # the 1% of `recall_at_1pct_fpr`, with room for rounding


@dataclass(frozen=True, eq=False)
class ClassPredictions(Predictions, tag="class_predictions"):
    """Probabilities shaped (rows, classes) beside the true classes.

    Without a `positive` class, the metrics that are defined for one class are macro averages.
    """

    positive: int | None
    ranking: Floats | None = field(default=None, kw_only=True)  # scores to rank the rows by, in place of `output`

    LOSS: ClassVar = "log_loss"
    DEFAULT_METRIC: ClassVar = LOSS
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
    def scored_classes(self) -> list[int]:
        """The classes whose precision, recall and ranking count."""
        return list(range(self.classes)) if self.positive is None else [self.positive]

    @property
    def scores(self) -> Floats:
        """What the rows are ranked by, shaped (rows, classes)."""
        return self.output if self.ranking is None else self.ranking

    def descending_order(self, label: int) -> Ints:
        """The rows from the class's highest score down. It is cached, since sorting is most of the metrics' cost."""
        if label not in self._orders:
            self._orders[label] = np.argsort(-self.scores[:, label]).astype(np.int32)
        return self._orders[label]

    @cached_property
    def _orders(self) -> dict[int, Ints]:
        return {}

    def ranked_within(self, fold_of: Ints) -> Self:
        """Ranks each row by its percentile in its own fold, so that no credit comes from a drifting base rate."""
        ranking = np.empty(self.output.shape)
        for fold, label in product(np.unique(fold_of), range(self.classes)):
            in_fold = fold_of == fold
            _, inverse, counts = np.unique(self.output[in_fold, label], return_inverse=True, return_counts=True)
            midranks = counts.cumsum() - counts / 2
            ranking[in_fold, label] = (midranks / counts.sum())[inverse]
        return replace(self, ranking=ranking)

    def loss(self) -> float:
        return float(self.weights @ self._log_losses() / self.weights.sum())

    def baseline(self) -> "ClassPredictions":
        """Always predicts the class priors. One row for each class, weighted by its prior, stands for all its rows."""
        priors = np.bincount(self.y, self.weights, self.classes) / self.weights.sum()
        probabilities = np.broadcast_to(priors, (self.classes, self.classes))
        return ClassPredictions(probabilities, np.arange(self.classes), priors, self.positive)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {"actual": self.y, "predicted": self.output.argmax(axis=1)}

    def calibration_inputs(self) -> tuple[Floats, Floats, Ints]:
        """Returns three arrays shaped (rows,), from which calibration is measured.

        They are the probability of the positive class (or, without one, of the predicted class), 1 where that class
        is the true one and otherwise 0, and the probability's calibration bin.
        """
        label = self.output.argmax(axis=1) if self.positive is None else self.positive
        probability = self.output[np.arange(len(self.y)), label]
        bins = np.minimum((probability * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)
        return probability, (self.y == label).astype(np.float64), bins

    def sum_by_block(self, block_of: Ints, n_blocks: int, max_rank_bins: int | None = None) -> BlockSums:
        predicted = self.output.argmax(axis=1)
        errors = self.output[:, self.scored_classes] - (self.y[:, None] == self.scored_classes)
        probability, observed, bins = self.calibration_inputs()
        by_class = n_blocks, self.classes
        by_bin = n_blocks, CALIBRATION_BINS
        losses = {"log_loss": self._log_losses(), "brier": np.vecdot(errors, errors)}
        return self._weighted_sums(losses, block_of, n_blocks) | {
            "actual": weighted_crosstab(block_of, self.y, self.weights, by_class),
            "predicted": weighted_crosstab(block_of, predicted, self.weights, by_class),
            "correct": weighted_crosstab(block_of, self.y, self.weights * (self.y == predicted), by_class),
            "calibration_gaps": weighted_crosstab(block_of, bins, self.weights * (probability - observed), by_bin),
            "rank_histogram": self._rank_histogram(self.scored_classes, block_of, n_blocks, max_rank_bins),
        }

    def metrics_from_sums(self, sums: BlockSums) -> MetricArrays:
        total = sums["actual"].sum(axis=1)
        return {
            "log_loss": sums["log_loss"] / total,
            "brier": sums["brier"] / total,
            "calibration_error": np.abs(sums["calibration_gaps"]).sum(axis=1) / total,
            **{name: _macro_average(values) for name, values in _ranking_metrics(sums["rank_histogram"]).items()},
            **self._label_metrics(sums["actual"], sums["predicted"], sums["correct"]),
        }

    def min_intervals(self, resampled: BlockSums, unit_of: Ints, rng: Generator) -> dict[str, tuple[float, float]]:
        intervals = self._jeffreys_intervals(resampled, unit_of, rng)
        return intervals | {"calibration_error": _calibration_error_interval(resampled)}

    def per_class(self) -> MetricArrays:
        """One-vs-rest metrics, each shaped (classes,)."""
        totals = self.totals
        if self.positive is None:
            histogram = totals["rank_histogram"]
        else:  # the totals rank only the positive class
            histogram = self._rank_histogram([0, 1], np.zeros_like(self.y), 1, None)
        metrics = _ranking_metrics(histogram)
        metrics |= _precision_recall_f1(totals["actual"], totals["predicted"], totals["correct"])
        return {name: values[0] for name, values in metrics.items()}

    def _jeffreys_intervals(
        self, resampled: BlockSums, unit_of: Ints, rng: Generator
    ) -> dict[str, tuple[float, float]]:
        """95% intervals for the metrics of predicted labels, which hold up when counts are near zero.

        Resampling cannot produce an outcome that never occurred, so with few correct rows or few errors its intervals
        are too narrow. As in Jeffreys' interval, a pseudo-count of half a row is added: misclassified for the low
        end, and classified correctly for the high end.
        """
        pseudo_counts = rng.gamma(0.5 / len(self.scored_classes), size=resampled["correct"].shape)
        pseudo_counts *= self._observation_weights(unit_of)
        misclassified = pseudo_counts @ (1 - np.eye(self.classes)) / (self.classes - 1)
        actual = resampled["actual"] + pseudo_counts
        lows = self._label_metrics(actual, resampled["predicted"] + misclassified, resampled["correct"])
        highs = self._label_metrics(
            actual, resampled["predicted"] + pseudo_counts, resampled["correct"] + pseudo_counts
        )
        return {name: (quantile(lows[name], 0.025), quantile(highs[name], 0.975)) for name in lows}

    def _observation_weights(self, unit_of: Ints) -> Floats:
        """The weight of one independent observation of each class: its mean row weight times its design effect.

        The design effect is about the number of the class's rows that tend to come together in one unit.
        """
        class_counts = np.bincount(self.y, minlength=self.classes)
        class_shares = class_counts / len(self.y)
        unit_sizes = np.bincount(unit_of)
        clustered_variances = [
            np.sum((np.bincount(unit_of, self.y == label) - share * unit_sizes) ** 2)
            for label, share in enumerate(class_shares)
        ]
        binomial_variances = class_counts * (1 - class_shares)
        design_effects = np.maximum(ratio(np.array(clustered_variances), binomial_variances, 1.0), 1.0)
        return design_effects * ratio(self.totals["actual"][0], class_counts, 0.0)

    def _label_metrics(self, actual: Floats, predicted: Floats, correct: Floats) -> MetricArrays:
        """The metrics of predicted labels, from sums of weights shaped (blocks, classes)."""
        total = actual.sum(axis=1)
        by_class = _precision_recall_f1(actual, predicted, correct)
        if self.positive is None:  # a class that is never predicted must not drop out of the mean
            by_class["precision"][(predicted == 0) & (actual > 0)] = 0.0
        accuracy = correct.sum(axis=1) / total
        chance_accuracy = np.vecdot(actual, predicted) / total**2
        return {
            "accuracy": accuracy,
            "balanced_accuracy": _macro_average(by_class["recall"]),
            "kappa": ratio(accuracy - chance_accuracy, 1 - chance_accuracy),
            **{name: _macro_average(values[:, self.scored_classes]) for name, values in by_class.items()},
        }

    def _log_losses(self) -> Floats:
        if self.classes == 2:  # faster than indexing
            probability = np.where(self.y, self.output[:, 1], self.output[:, 0])
        else:
            probability = self.output[np.arange(len(self.y)), self.y]
        losses: Floats = -np.log(np.maximum(probability, MIN_PROBABILITY))
        return losses

    def _rank_histogram(self, labels: list[int], block_of: Ints, n_blocks: int, max_rank_bins: int | None) -> Floats:
        """The weight of negatives (0) and positives (1) in each rank bin, shaped (blocks, labels, 2, bins)."""
        bins_by_label = [self._rank_bins(label, max_rank_bins) for label in labels]
        n_bins = max(int(bins.max()) for bins in bins_by_label) + 1
        histograms = [
            weighted_crosstab(block_of, bins + n_bins * (self.y == label), self.weights, (n_blocks, 2 * n_bins))
            for label, bins in zip(labels, bins_by_label, strict=True)
        ]
        return np.stack(histograms, axis=1).reshape(n_blocks, len(labels), 2, n_bins)

    def _rank_bins(self, label: int, max_rank_bins: int | None) -> Ints:
        """Each row's rank bin for one class, from the highest scores down.

        Each distinct score of a positive is a bin, and so is each gap between two. That is exact, because the order
        of the negatives within a gap changes no metric.
        """
        order = self.descending_order(label)
        is_positive = self.y == label
        negated_scores = -self.scores[:, label].take(order)  # ascending, for `searchsorted`
        thresholds = np.append(np.unique(negated_scores[is_positive.take(order)]), np.inf)
        n_higher = np.searchsorted(thresholds, negated_scores)
        bins = np.empty(len(order), np.intp)
        bins[order] = 2 * n_higher + (thresholds.take(n_higher) == negated_scores)
        if max_rank_bins is None:
            return bins
        max_bins = max(max_rank_bins // len(self.scored_classes), MIN_RANK_BINS)
        if 2 * len(thresholds) <= max_bins:
            return bins
        # Merge adjacent bins into ones of equal length along the ROC curve, which runs 1 across and 1 up.
        lengths = np.bincount(bins, 1 / np.where(is_positive, is_positive.sum(), (~is_positive).sum()))
        merged: Ints = ((np.cumsum(lengths) - lengths / 2) * max_bins / 2).astype(np.intp)
        return merged[bins]


def _calibration_error_interval(resampled: BlockSums) -> tuple[float, float]:
    """Noise can only add to a sum of absolute gaps, so the true error may be below that of every resample."""
    gaps = resampled["calibration_gaps"] / resampled["actual"].sum(axis=1, keepdims=True)
    error = np.abs(gaps[0]).sum()
    noise = np.quantile(np.abs(gaps[1:] - gaps[0]).sum(axis=1), 0.95)
    return error - noise, error


def _precision_recall_f1(actual: Floats, predicted: Floats, correct: Floats) -> MetricArrays:
    return {
        "precision": ratio(correct, predicted),
        "recall": ratio(correct, actual),
        "f1": ratio(2 * correct, actual + predicted),
    }


def _ranking_metrics(histogram: Floats) -> MetricArrays:
    """From a rank histogram shaped (blocks, labels, 2, bins) to metrics shaped (blocks, labels)."""
    negatives = histogram[..., 0, :]
    positives = histogram[..., 1, :]
    false_positives = np.cumsum(negatives, axis=-1)
    true_positives = np.cumsum(positives, axis=-1)
    total_negatives = false_positives[..., -1]
    total_positives = true_positives[..., -1]
    precision = true_positives / np.maximum(true_positives + false_positives, np.finfo(np.float64).tiny)
    is_within_fpr = false_positives <= total_negatives[..., None] * MAX_FALSE_POSITIVE_RATE
    return {
        # The Mann-Whitney statistic: each negative counts the positives above it, and half of those that it ties with.
        "roc_auc": ratio(np.vecdot(negatives, true_positives - positives / 2), total_negatives * total_positives),
        "average_precision": ratio(np.vecdot(positives, precision), total_positives),
        "recall_at_1pct_fpr": ratio(np.vecdot(positives, is_within_fpr), total_positives * (total_negatives > 0)),
    }


def _macro_average(values: Floats) -> Floats:
    """The mean over the classes for which the metric is defined: from (blocks, classes) to (blocks,)."""
    return ratio(np.nansum(values, axis=1), np.sum(~np.isnan(values), axis=1, dtype=np.float64))
