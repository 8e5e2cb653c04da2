"""C4.5's choice of a test: the best gain ratio among the tests with at least average information gain.

Information is entropy in bits times the rows' weight: counts c with total n hold n log n - sum(c log c). The gain
ratio is the gain over the split information, which is the information in the branches' sizes. A gain counts only rows
with a known value, and the other rows are one more branch of the split information.
"""

from dataclasses import dataclass

import numpy as np

from app.core.algorithms.trees.thresholds import best_thresholds
from app.core.algorithms.trees.training_set import EPSILON, SplitTest, TrainingSet, WeightedRows
from app.core.arrays import Floats, Ints

TINY = 1e-300  # keeps log(0) finite, so that 0 log 0 is 0

# These are C4.5's own.
AVERAGE_GAIN_SLACK = 1e-3  # bits per row by which a gain may fall short of the average
MIN_SIDE_SHARE = 0.1  # each side of a threshold needs this share of the rows per class...
MIN_SIDE_CAP = 25  # ...but no more than this many rows, unless `min_leaf` is more
MAX_LEVELS_PER_ROW = 0.3  # a category with more has an inflated gain, so it stays out of the average


def information(counts: Floats) -> Floats:
    """Entropy times total weight. Classes are on the first axis, which is summed away."""
    bits: Floats = _n_log_n(counts.sum(axis=0)) - _n_log_n(counts).sum(axis=0)
    return bits


def _n_log_n(counts: Floats) -> Floats:
    result: Floats = np.maximum(counts, TINY)
    np.log2(result, out=result)
    result *= counts
    return result


@dataclass(frozen=True)
class InformationGain:
    """C4.5's `thresholds.Criterion`."""

    min_leaf: float
    n_classes: int

    def min_side_weight(self, known_weight: Floats) -> Floats:
        return np.maximum(np.minimum(known_weight * (MIN_SIDE_SHARE / self.n_classes), MIN_SIDE_CAP), self.min_leaf)

    def scores(self, left: Floats, known: Floats) -> Floats:
        return information(known) - information(left) - information(known - left)

    def upper_bounds(self, left: Floats, known: Floats) -> Floats:
        # The gain is a convex term for each class, less a convex term in the sides' sizes. With the last replaced
        # by its tangent at the segment's middle, the classes separate, and each is greatest at one end of the segment.
        left_weights = left.sum(axis=0)
        middles = (left_weights[..., :-1] + left_weights[..., 1:]) / 2
        log_left = np.log2(np.maximum(middles, TINY))
        log_right = np.log2(np.maximum(known.sum(axis=0) - middles, TINY))
        slopes = log_left - log_right
        class_terms = _n_log_n(left) + _n_log_n(known - left)
        at_starts = class_terms[..., :-1] - slopes * left[..., :-1]
        at_ends = class_terms[..., 1:] - slopes * left[..., 1:]
        bounds: Floats = information(known) + np.maximum(at_starts, at_ends).sum(axis=0) - known.sum(axis=0) * log_right
        return bounds

    def min_useful_scores(self, best_scores: Floats, n_candidates: Ints) -> Floats:
        return np.maximum(best_scores, _mdl_correction(n_candidates))


def _mdl_correction(n_candidates: Ints) -> Floats:
    """The bits that name one threshold among the candidates. They are taken off a number's gain (Quinlan 1996)."""
    bits: Floats = np.log2(np.maximum(n_candidates, 1))
    return bits


class GainRatioSplitter:
    def __init__(self, data: TrainingSet, min_leaf: float) -> None:
        self.data = data
        self.min_leaf = min_leaf
        self._is_averaged = data.n_distinct < MAX_LEVELS_PER_ROW * len(data.y)  # (features,)
        self._is_averaged[data.numbers] = True
        if not self._is_averaged.any():
            self._is_averaged[:] = True

    def best_test(self, rows: WeightedRows, counts: Floats) -> SplitTest | None:
        """The test to split the rows by, or None if they make a leaf. `counts` are their class counts."""
        data = self.data
        total = float(counts.sum())
        if total < 2 * self.min_leaf - EPSILON or total - counts.max() < EPSILON:
            return None
        labels = data.y[rows.ids]
        n_classes = int(np.count_nonzero(counts))
        if n_classes < data.n_classes:  # renumber the classes that are present, so that the others cost nothing
            labels = np.maximum((counts > 0).cumsum() - 1, 0)[labels]

        gains = np.empty(len(data.columns))  # NaN where a feature offers no test
        split_information = np.empty(len(data.columns))
        if len(data.categories):
            gains[data.categories], split_information[data.categories] = self._score_categories(
                rows, labels, n_classes, total
            )
        if len(data.numbers):
            criterion = InformationGain(self.min_leaf, data.n_classes)
            thresholds = best_thresholds(data, rows, labels, n_classes, criterion, EPSILON * total)
            corrected_gains = thresholds.scores - _mdl_correction(thresholds.n_candidates)
            gains[data.numbers] = np.where(corrected_gains > EPSILON * total, corrected_gains, np.nan)
            left = thresholds.left.sum(axis=0)
            known = thresholds.known.sum(axis=0)
            split_information[data.numbers] = information(np.array([left, known - left, total - known]))

        feature = self._best_feature(gains, split_information, total)
        if feature is None:
            return None
        if feature in data.categories:
            return SplitTest(feature)
        number = int(data.numbers.searchsorted(feature))
        return data.threshold_test(number, int(thresholds.lower_ranks[number]), int(thresholds.upper_ranks[number]))

    def _score_categories(
        self, rows: WeightedRows, labels: Ints, n_classes: int, total: float
    ) -> tuple[Floats, Floats]:
        """Each category's gain and split information. The gain is NaN unless two levels have `min_leaf` rows."""
        slots, counts = self.data.level_counts(rows, labels, n_classes)
        categories = self.data.slot_categories[slots]
        n_categories = len(self.data.categories)
        level_weights = counts.sum(axis=0)
        indices = categories + n_categories * np.arange(n_classes)[:, None]
        flat_known = np.bincount(indices.ravel(), counts.ravel(), n_classes * n_categories)
        known = flat_known.reshape(n_classes, n_categories).astype(float)
        gains = information(known) - np.bincount(categories, information(counts), n_categories)
        split_information = (
            total * np.log2(total)
            - np.bincount(categories, _n_log_n(level_weights), n_categories)
            - _n_log_n(total - known.sum(axis=0))
        )
        is_allowed = np.bincount(categories, level_weights >= self.min_leaf - EPSILON, n_categories) >= 2
        return np.where(is_allowed, gains, np.nan), split_information

    def _best_feature(self, gains: Floats, split_information: Floats, total: float) -> int | None:
        """Ties go to the first."""
        averaged = gains[self._is_averaged & ~np.isnan(gains)]
        if not len(averaged):
            return None
        min_gain = averaged.sum() / len(averaged) - AVERAGE_GAIN_SLACK * total
        best_feature = None
        best_ratio = 0.0
        for feature in (gains >= min_gain).nonzero()[0].tolist():
            gain_ratio = gains[feature] / split_information[feature]
            if gain_ratio > best_ratio + EPSILON:
                best_feature = feature
                best_ratio = gain_ratio
        return best_feature
