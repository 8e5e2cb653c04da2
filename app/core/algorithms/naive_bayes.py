"""Naive Bayes: log P(class | row) = log P(class) + sum over features of log P(value | class) + constant.

Numbers are Gaussian within a class; categories have additively smoothed counts. A missing value, or a
level that training never saw, is left out of the sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, blocks, cross_sums, ratio, softmax
from app.core.contract import Learner, Model, Settings, setting, stateless_trainer
from app.core.preparation import BLOCK_CELLS, LevelIndex, PowerSums, Standardiser, power_sums
from app.core.sample import Sample
from app.core.terms import Explanation, Terms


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
    log_priors: Floats
    polynomials: Floats  # (3, classes, numbers): each log-density's weights on 1, z and z squared
    level_scores: Floats  # (cells, classes)

    def predict(self, x: Floats) -> Floats:
        constants, slopes, bends = self.polynomials
        scores = np.empty((len(x), len(self.log_priors)))
        for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]):
            values, missing = self.numbers.standardise(x[rows])
            scores[rows] = np.matvec(slopes, values) + np.matvec(bends, np.square(values, out=values))
            if np.count_nonzero(missing):
                scores[rows] -= np.matvec(constants, missing)
        scores += constants.sum(axis=1)
        if len(self.level_scores):
            scores += self.categories.add_up(self.level_scores, x)
        return softmax(scores + self.log_priors)

    def explain(self, terms: Terms) -> Explanation:
        _, slopes, bends = self.polynomials
        scales = ratio(np.ones_like(self.numbers.means), self.numbers.inverse_scales, 0.0)
        means, deviations = self.numbers.means - slopes / (2 * bends) * scales, np.sqrt(-0.5 / bends) * scales
        numbers = [terms.features[column] for column in self.numbers.columns]
        classes = {
            name: {
                "prior": float(np.exp(self.log_priors[index])),
                "means": dict(zip(numbers, means[index].tolist(), strict=True)),
                "deviations": dict(zip(numbers, deviations[index].tolist(), strict=True)),
                "shares": {
                    terms.level(column, code): float(np.exp(self.level_scores[start + code, index]))
                    for column, start in zip(self.categories.columns, self.categories.starts, strict=True)
                    for code in range(len(terms.levels[column]))
                },
            }
            for index, name in enumerate(terms.classes)
        }
        text = "Multiplies each class's prior by how typical of that class every known value is (see `distributions`)."
        return {"distributions": classes, "text": text}


def fit(sample: Sample, candidates: Sequence[NaiveBayesSettings], rng: Generator) -> list[NaiveBayesModel]:
    sums = power_sums(
        sample, lambda rows: (sample.y[rows] == np.arange(sample.classes)[:, None]) * sample.weights[rows]
    )
    numbers, categories = Standardiser.of(sums), LevelIndex.of(sample)
    means, variances = _class_moments(sums, numbers)
    counts = _level_counts(sample, categories)
    with np.errstate(divide="ignore"):  # a class with no rows is impossible
        log_priors = np.log(sample.class_shares())
    return [
        NaiveBayesModel(
            numbers,
            categories,
            log_priors,
            _log_densities(means, np.maximum(variances, settings.variance_floor)),
            _log_frequencies(counts, categories, settings.smoothing),
        )
        for settings in candidates
    ]


def _class_moments(sums: PowerSums, numbers: Standardiser) -> tuple[Floats, Floats]:
    """In standardised units. A class that never shows a number borrows its distribution over all rows."""
    shifts = ratio(sums.total, sums.known, 0.0)
    means = (shifts + (sums.origin - numbers.means)) * numbers.inverse_scales
    variances = (ratio(sums.squares, sums.known, 0.0) - shifts**2) * numbers.inverse_scales**2
    is_informed = (sums.known > 0) & (numbers.inverse_scales > 0)
    return np.where(is_informed, means, 0.0), np.where(is_informed, variances, 1.0)


def _log_densities(means: Floats, variances: Floats) -> Floats:
    return np.stack([np.log(variances) + means**2 / variances, -2 * means / variances, 1 / variances]) / -2


def _level_counts(sample: Sample, categories: LevelIndex) -> Floats:
    cells = categories.cells(sample.x)
    y, weights = sample.y.repeat(cells.shape[1]), sample.weights.repeat(cells.shape[1])
    counts = cross_sums(cells.ravel(), y, weights, (len(categories.owners), sample.classes))
    counts[categories.starts + categories.levels] = 0.0
    return counts


def _log_frequencies(counts: Floats, categories: LevelIndex, smoothing: float) -> Floats:
    seen = counts.any(axis=1, keepdims=True)
    smoothed = (counts + smoothing) * seen
    totals = np.add.reduceat(smoothed, categories.starts)[categories.owners]
    return np.log(ratio(smoothed, totals * seen, 1.0))


ALGORITHM = Learner(
    name="naive_bayes",
    summary="Treats features as independent within a class: Gaussian numbers, smoothed category counts.",
    settings=NaiveBayesSettings,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
