"""Classification metrics, computed from sums over rows.

Rows are first tallied into blocks. Any reweighting of the blocks is then a matrix product, and `measure`
reads a thousand bootstrap resamples as it reads the one real sample.
"""

from dataclasses import dataclass

import numpy as np

from app.core.arrays import Floats, Ints, cross_sums, ratio

Tally = dict[str, Floats]  # every array's first axis is the block

METRICS = (
    "log_loss",
    "brier",
    "roc_auc",
    "average_precision",
    "accuracy",
    "balanced_accuracy",
    "kappa",
    "precision",
    "recall",
    "f1",
    "recall_at_1pct_fpr",
    "calibration_error",
)
LOWER_IS_BETTER = {"log_loss", "brier", "calibration_error"}
CALIBRATION_BINS = 10
PROBABILITY_FLOOR = 1e-15


@dataclass(frozen=True, eq=False)
class ClassPredictions:
    """Probabilities beside the true classes. Without a `positive` class, figures are means over classes."""

    probabilities: Floats
    y: Ints
    weights: Floats
    positive: int | None

    @property
    def classes(self) -> int:
        return int(self.probabilities.shape[1])

    @property
    def judged(self) -> list[int]:
        """The classes whose precision, recall and ranking count."""
        return list(range(self.classes)) if self.positive is None else [self.positive]

    def metrics(self) -> dict[str, float]:
        everything = np.zeros(len(self.y), np.intp)
        return {name: float(values[0]) for name, values in self.measure(self.tally(everything, 1)).items()}

    def metric(self, name: str) -> float:
        if name == "log_loss":  # tuning asks for this one of every candidate
            return float(self.weights @ self._log_losses() / self.weights.sum())
        return self.metrics()[name]

    def baseline(self) -> "ClassPredictions":
        """Always answering the classes' shares."""
        shares = np.bincount(self.y, self.weights, self.classes) / self.weights.sum()
        probabilities = np.broadcast_to(shares, (self.classes, self.classes))
        return ClassPredictions(probabilities, np.arange(self.classes), shares, self.positive)

    def confidence(self) -> tuple[Floats, Floats, Ints]:
        """What calibration is judged on: a stated probability, whether it came true, and its bin."""
        claimed = self.probabilities.argmax(axis=1) if self.positive is None else self.positive
        stated = self.probabilities[np.arange(len(self.y)), claimed]
        bins = np.minimum((stated * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)
        return stated, (self.y == claimed).astype(np.float64), bins

    def tally(self, block: Ints, blocks: int, most_steps: int | None = None) -> Tally:
        """Sums for each block of rows. `most_steps` coarsens the rankings, to bound the tally's size."""
        y, weights, predicted = self.y, self.weights, self.probabilities.argmax(axis=1)
        errors = self.probabilities[:, self.judged] - (y[:, None] == self.judged)
        stated, came_true, bins = self.confidence()
        ranks = [self._ranks(judged, most_steps) for judged in self.judged]
        steps = max(int(rank.max()) for rank in ranks) + 1
        ranked = [
            cross_sums(block, rank + steps * (y == judged), weights, (blocks, 2 * steps))
            for judged, rank in zip(self.judged, ranks, strict=True)
        ]
        return {
            "log_loss": np.bincount(block, weights * self._log_losses(), blocks).astype(np.float64),
            "brier": np.bincount(block, weights * np.vecdot(errors, errors), blocks).astype(np.float64),
            "actual": cross_sums(block, y, weights, (blocks, self.classes)),
            "predicted": cross_sums(block, predicted, weights, (blocks, self.classes)),
            "hits": cross_sums(block, y, weights * (y == predicted), (blocks, self.classes)),
            "gaps": cross_sums(block, bins, weights * (stated - came_true), (blocks, CALIBRATION_BINS)),
            "ranked": np.stack(ranked, axis=1).reshape(blocks, len(ranks), 2, steps),
        }

    def measure(self, tally: Tally) -> dict[str, Floats]:
        """Every metric for each block of a tally; NaN where it is undefined."""
        actual, predicted, hits = tally["actual"], tally["predicted"], tally["hits"]
        total = actual.sum(axis=1)
        accuracy, by_chance = hits.sum(axis=1) / total, np.vecdot(actual, predicted) / total**2
        recall = ratio(hits, actual)
        roc_auc, average_precision, recall_at_1pct_fpr = _ranking_metrics(tally["ranked"])
        return {
            "log_loss": tally["log_loss"] / total,
            "brier": tally["brier"] / total,
            "roc_auc": _mean_of_defined(roc_auc),
            "average_precision": _mean_of_defined(average_precision),
            "accuracy": accuracy,
            "balanced_accuracy": _mean_of_defined(recall),
            "kappa": ratio(accuracy - by_chance, 1 - by_chance),
            "precision": _mean_of_defined(ratio(hits, predicted)[:, self.judged]),
            "recall": _mean_of_defined(recall[:, self.judged]),
            "f1": _mean_of_defined(ratio(2 * hits, actual + predicted)[:, self.judged]),
            "recall_at_1pct_fpr": _mean_of_defined(recall_at_1pct_fpr),
            "calibration_error": np.abs(tally["gaps"]).sum(axis=1) / total,
        }

    def _log_losses(self) -> Floats:
        given = self.probabilities[np.arange(len(self.y)), self.y]
        losses: Floats = -np.log(np.maximum(given, PROBABILITY_FLOOR))
        return losses

    def _ranks(self, judged: int, most_steps: int | None) -> Ints:
        """Each row's step, from the highest scores down.

        A score that a row of the class has is a step, and so is each gap between two: the order of the
        other rows within a gap changes no metric.
        """
        negated, is_member = -self.probabilities[:, judged], self.y == judged
        cuts = np.append(np.unique(negated[is_member]), np.inf)
        above = np.searchsorted(cuts, negated)
        ranks: Ints = 2 * above + (cuts[above] == negated)
        if most_steps is None or 2 * len(cuts) <= (steps := max(most_steps // len(self.judged), 50)):
            return ranks
        # Merge neighbours into steps of equal length along the ROC curve.
        lengths = np.bincount(ranks, 1 / np.where(is_member, is_member.sum(), (~is_member).sum()))
        merged: Ints = ((np.cumsum(lengths) - lengths / 2) * steps / 2).astype(np.intp)
        return merged[ranks]


def _ranking_metrics(ranked: Floats) -> tuple[Floats, Floats, Floats]:
    others, members = ranked[..., 0, :], ranked[..., 1, :]
    false_alarms, caught = np.cumsum(others, axis=-1), np.cumsum(members, axis=-1)
    all_others, all_members = false_alarms[..., -1], caught[..., -1]
    precision = caught / np.maximum(caught + false_alarms, np.finfo(np.float64).tiny)
    affordable = false_alarms <= all_others[..., None] * (0.01 + 1e-12)
    return (
        ratio(np.vecdot(others, caught - members / 2), all_others * all_members),
        ratio(np.vecdot(members, precision), all_members),
        ratio(np.vecdot(members, affordable), all_members * (all_others > 0)),
    )


def _mean_of_defined(values: Floats) -> Floats:
    return ratio(np.nansum(values, axis=1), np.sum(~np.isnan(values), axis=1, dtype=np.float64))
