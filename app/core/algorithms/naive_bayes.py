"""Naive Bayes: log P(class | row) = log P(class) + sum over features of log P(value | class) + constant.

Numbers are Gaussian within a class; categories have additively smoothed counts. A missing value, or a
level that training never saw, is left out of the sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, blocks, cross_sums, ratio, softmax
from app.core.contract import Learner, Model, Settings, setting
from app.core.preparation import BLOCK_CELLS, Categories, Numbers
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
class NaiveBayesModel(Model):
    numbers: Numbers
    categories: Categories
    log_priors: Floats
    polynomials: Floats  # (classes, 3 * numbers): each log-density's weights on `_powers`
    level_scores: Floats  # (cells, classes)

    def predict(self, x: Floats) -> Floats:
        scores = np.matvec(self.polynomials, _powers(self.numbers, x))
        if len(self.level_scores):
            scores += self.categories.add_up(self.level_scores, x)
        return softmax(scores + self.log_priors)

    def explain(self, terms: Terms) -> Explanation:
        _, slopes, bends = np.split(self.polynomials, 3, axis=1)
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
    numbers, categories = Numbers.fit(sample), Categories.of(sample)
    means, variances = _class_moments(sample, numbers)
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


def _powers(numbers: Numbers, x: Floats) -> Floats:
    """1, z and z squared for each standardised number z; all three are 0 where it is missing."""
    values, missing = numbers.standardise(x)
    return np.concatenate([~missing, values, values * values], axis=1)


def _class_moments(sample: Sample, numbers: Numbers) -> tuple[Floats, Floats]:
    sums = np.zeros((sample.classes, 3 * len(numbers.columns)))
    for rows in blocks(len(sample), BLOCK_CELLS // sample.x.shape[1]):
        membership = (sample.y[rows] == np.arange(sample.classes)[:, None]) * sample.weights[rows]
        sums += membership @ _powers(numbers, sample.x[rows])
    known, total, squares = np.split(sums, 3, axis=1)
    # A class that never shows a feature borrows the distribution over all rows.
    means = ratio(total, known, 0.0)
    return means, np.where(numbers.inverse_scales > 0, ratio(squares, known, 1.0) - means**2, 1.0)


def _log_densities(means: Floats, variances: Floats) -> Floats:
    return np.hstack([np.log(variances) + means**2 / variances, -2 * means / variances, 1 / variances]) / -2


def _level_counts(sample: Sample, categories: Categories) -> Floats:
    cells = categories.cells(sample.x)
    y, weights = sample.y.repeat(cells.shape[1]), sample.weights.repeat(cells.shape[1])
    counts = cross_sums(cells.ravel(), y, weights, (len(categories.owners), sample.classes))
    counts[categories.starts + categories.levels] = 0.0
    return counts


def _log_frequencies(counts: Floats, categories: Categories, smoothing: float) -> Floats:
    seen = counts.any(axis=1, keepdims=True)
    smoothed = (counts + smoothing) * seen
    totals = np.add.reduceat(smoothed, categories.starts)[categories.owners]
    return np.log(ratio(smoothed, totals * seen, 1.0))


ALGORITHM = Learner(
    name="naive_bayes",
    summary="Treats features as independent within a class: Gaussian numbers, smoothed category counts.",
    settings=NaiveBayesSettings,
    tasks=("classification",),
    fit=fit,
)
