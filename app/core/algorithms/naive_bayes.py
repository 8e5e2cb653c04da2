"""Naive Bayes: log P(class | row) = log P(class) + sum over features of log P(value | class) + constant.

Numbers are Gaussian within a class; categories have counts with additive (Laplace) smoothing. A missing value, or a
level that training never saw, is left out of the sum. A Gaussian's log-density is a quadratic in the standardised
value z, so prediction is two matrix products.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, blocks, ratio, softmax, weighted_crosstab
from app.core.contract import Learner, Model, Settings, setting, stateless_trainer
from app.core.preparation import BLOCK_CELLS, LevelIndex, ShiftedSums, Standardiser, shifted_sums
from app.core.sample import Sample
from app.core.terms import Explanation, Vocabulary


@dataclass(frozen=True)
class NaiveBayesSettings(Settings):
    smoothing: float = setting(1.0, "Rows added to the count of every level.", ge=1e-9, le=1e9)
    variance_floor: float = setting(
        1e-9,
        "The least variance of a number within a class, as a share of its variance over all rows.",
        search=[1e-9, 1e-2],
        ge=1e-9,
        le=1,
    )


@dataclass(frozen=True, eq=False)
class NaiveBayesModel(Model, tag="naive_bayes"):
    numbers: Standardiser
    categories: LevelIndex
    log_priors: Floats  # (classes,)
    polynomials: Floats  # (3, classes, numbers): each log-density's coefficients of 1, z and z squared
    level_scores: Floats  # (cells of `categories`, classes): log P(level | class)

    def predict(self, x: Floats) -> Floats:
        constant, linear, quadratic = self.polynomials
        scores = np.empty((len(x), len(self.log_priors)))
        for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]):
            values, missing = self.numbers.standardise(x[rows])
            scores[rows] = np.matvec(linear, values) + np.matvec(quadratic, np.square(values, out=values))
            if np.count_nonzero(missing):  # their z is 0, which leaves only the constant to take out
                scores[rows] -= np.matvec(constant, missing)
        scores += constant.sum(axis=1)
        if len(self.level_scores):
            scores += self.categories.sum_lookups(self.level_scores, x)
        return softmax(scores + self.log_priors)

    def explain(self, terms: Vocabulary) -> Explanation:
        _, linear, quadratic = self.polynomials
        scales = ratio(np.ones_like(self.numbers.means), self.numbers.inverse_scales, 0.0)
        means = self.numbers.means - linear / (2 * quadratic) * scales
        deviations = np.sqrt(-0.5 / quadratic) * scales
        number_names = [terms.features[column] for column in self.numbers.columns]
        distributions = {
            name: {
                "prior": float(np.exp(self.log_priors[index])),
                "means": dict(zip(number_names, means[index].tolist(), strict=True)),
                "deviations": dict(zip(number_names, deviations[index].tolist(), strict=True)),
                "shares": {
                    terms.level(column, code): float(np.exp(self.level_scores[start + code, index]))
                    for column, start in zip(self.categories.columns, self.categories.starts, strict=True)
                    for code in range(len(terms.levels[column]))
                },
            }
            for index, name in enumerate(terms.classes)
        }
        text = "Multiplies each class's prior by how typical of that class every known value is (see `distributions`)."
        return {"distributions": distributions, "text": text}


def fit(sample: Sample, candidates: Sequence[NaiveBayesSettings], rng: Generator) -> list[NaiveBayesModel]:
    def weights_by_class(rows: slice) -> Floats:
        weights: Floats = (sample.y[rows] == np.arange(sample.classes)[:, None]) * sample.weights[rows]
        return weights

    sums = shifted_sums(sample, weights_by_class)
    numbers = Standardiser.of(sums)
    categories = LevelIndex.of(sample)
    means, variances = _class_moments(sums, numbers)
    counts = _level_counts(sample, categories)
    with np.errstate(divide="ignore"):  # a class with no rows is impossible
        log_priors = np.log(sample.class_shares())
    return [
        NaiveBayesModel(
            numbers,
            categories,
            log_priors,
            _log_density_coefficients(means, np.maximum(variances, settings.variance_floor)),
            _level_log_probabilities(counts, categories, settings.smoothing),
        )
        for settings in candidates
    ]


def _class_moments(sums: ShiftedSums, numbers: Standardiser) -> tuple[Floats, Floats]:
    """Means and variances in standardised units, shaped (classes, numbers).

    A class in which a number is always missing takes that number's distribution over all rows.
    """
    shifts = ratio(sums.total, sums.known, 0.0)
    means = (shifts + (sums.origin - numbers.means)) * numbers.inverse_scales
    variances = (ratio(sums.squares, sums.known, 0.0) - shifts**2) * numbers.inverse_scales**2
    is_estimable = (sums.known > 0) & (numbers.inverse_scales > 0)
    return np.where(is_estimable, means, 0.0), np.where(is_estimable, variances, 1.0)


def _log_density_coefficients(means: Floats, variances: Floats) -> Floats:
    """Of 1, z and z squared, stacked. The term in 2 pi is the same for every class, and is left out."""
    return np.stack([np.log(variances) + means**2 / variances, -2 * means / variances, 1 / variances]) / -2


def _level_counts(sample: Sample, categories: LevelIndex) -> Floats:
    """Weighted counts, shaped (cells, classes). Missing values are not counted."""
    cells = categories.cells(sample.x)
    y = sample.y.repeat(cells.shape[1])
    weights = sample.weights.repeat(cells.shape[1])
    counts = weighted_crosstab(cells.ravel(), y, weights, (len(categories.owners), sample.classes))
    counts[categories.starts + categories.levels] = 0.0
    return counts


def _level_log_probabilities(counts: Floats, categories: LevelIndex, smoothing: float) -> Floats:
    """Shaped like `counts`. A level that no row has gets 0 in every class, and so favours none."""
    is_seen = counts.any(axis=1, keepdims=True)
    smoothed = (counts + smoothing) * is_seen
    totals = np.add.reduceat(smoothed, categories.starts)[categories.owners]
    return np.log(ratio(smoothed, totals * is_seen, 1.0))


ALGORITHM = Learner(
    name="naive_bayes",
    summary="Treats features as independent within a class: Gaussian numbers, smoothed category counts.",
    settings=NaiveBayesSettings,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
