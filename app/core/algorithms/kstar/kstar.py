"""K* (Cleary and Trigg, 1995): every training row votes by the probability of transforming the query into it.

That probability is a product over features: exponential in the gap between numbers, and stay-or-switch between
levels. Its negative log is thus a weighted L1 distance, whose weights are the rates that `scales` finds. A value
missing from a training row takes the mean probability of the known ones; one missing from the query is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.kstar.scales import DistinctValues, NumberScales, level_scales, level_shares
from app.core.arrays import Floats, Ints, blocks
from app.core.contract import Learner, Model, Settings, setting, stateless_trainer
from app.core.preparation import BLOCK_CELLS, LevelIndex
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.terms import Explanation, Vocabulary

MAX_PAIRS_PER_BLOCK = 1 << 18  # of a query and a training row; bounds the memory of each model's votes
MIN_LOG_VOTE = -700.0  # below this, exp underflows, which is slow


@dataclass(frozen=True)
class KStarSettings(Settings):
    blend: float = setting(
        0.2,
        "The share of the rows that count on each feature: from the nearest alone (near 0) to all alike (1).",
        search=[0.7, 0.4, 0.2],
        ge=0.001,
        le=1,
    )


@dataclass(frozen=True, eq=False)
class KStarRows(Stored, tag="kstar_rows"):
    """The training rows, sorted by class. The models of all blends share them."""

    numbers: Ints  # the numeric features that vary; a constant one favours no row
    categories: LevelIndex
    columns: Floats  # (features, rows): those numbers, then the categories
    log_weights: Floats  # (rows,)
    class_sizes: Ints  # (classes,), in rows

    @cached_property
    def _ranges(self) -> tuple[Floats, Floats]:
        values = self.columns[: len(self.numbers)]
        return np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)

    @cached_property
    def _missing(self) -> tuple[Ints, Floats]:
        """The features that have missing values, and a 0/1 mask of those values, shaped (such features, rows)."""
        is_missing = np.isnan(self.columns)
        features = np.flatnonzero(is_missing.any(axis=1))
        return features, is_missing[features].astype(np.float64)

    def encode_queries(self, x: Floats) -> Floats:
        """Shaped (queries, features), with the features of `columns`.

        Numbers are clipped to the training range: going beyond it adds the same gap to every row.
        """
        return np.hstack([x.take(self.numbers, axis=1).clip(*self._ranges), x.take(self.categories.columns, axis=1)])

    def vote(self, queries: Floats, rates: Floats, log_means: Floats) -> Floats:
        """Probabilities shaped (models, queries, classes), from scales shaped (models, queries, features)."""
        incomplete_features, is_missing = self._missing
        log_votes = self.log_weights - self._distances(queries, rates)
        if len(incomplete_features):
            log_votes += np.vecmat(log_means.take(incomplete_features, axis=2), is_missing)
        log_votes -= log_votes.max(axis=2, keepdims=True)
        votes = np.exp(log_votes.clip(MIN_LOG_VOTE, 0.0, out=log_votes), out=log_votes)
        present = np.flatnonzero(self.class_sizes)
        class_starts = np.cumsum(self.class_sizes) - self.class_sizes
        totals = np.zeros((*rates.shape[:2], len(class_starts)))
        totals[..., present] = np.add.reduceat(votes, class_starts[present], axis=2)
        totals /= totals.sum(axis=2, keepdims=True)
        return totals

    def _distances(self, queries: Floats, rates: Floats) -> Floats:
        """The sum of rate * gap over the known features, shaped (models, queries, rows). The models share the gaps."""
        feature_count, row_count = self.columns.shape
        queries = np.where(np.isnan(queries), 0.0, queries)  # a missing value's rate is zero
        distances = np.empty((*rates.shape[:2], row_count))
        with np.errstate():  # restores the buffer size on leaving
            np.setbufsize(256)  # at the default size, NumPy copies broadcast operands
            for rows in blocks(row_count, BLOCK_CELLS // max(feature_count, 1)):
                columns = self.columns[:, rows]
                for block in blocks(len(queries), BLOCK_CELLS // max(columns.size, 1)):
                    np.vecmat(rates[:, block], self._gaps(columns, queries[block]), out=distances[:, block, rows])
        return distances

    def _gaps(self, columns: Floats, queries: Floats) -> Floats:
        """Shaped (queries, features, rows). Different levels are 1 apart, and the gap to a missing value is 0."""
        gaps = columns - queries[:, :, None]
        np.abs(gaps, out=gaps)
        incomplete_features, _ = self._missing
        if len(incomplete_features):
            np.fmax(gaps, np.zeros(columns.shape[1]), out=gaps)  # NaN becomes 0, twice as fast as with a scalar
        level_gaps = gaps[:, len(self.numbers) :]
        level_gaps.clip(0.0, 1.0, out=level_gaps)
        return gaps


@dataclass(frozen=True, eq=False)
class KStarModel(Model, tag="kstar"):
    rows: KStarRows
    number_scales: NumberScales
    level_scales: Floats  # (2, cells of `rows.categories`)

    def predict(self, x: Floats) -> Floats:
        probabilities: Floats = self.predict_together([self], x)[0]
        return probabilities

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        rows = models[0].rows
        probabilities = np.empty((len(models), len(x), len(rows.class_sizes)))
        for block in blocks(len(x), MAX_PAIRS_PER_BLOCK // max(rows.columns.shape)):
            queries = rows.encode_queries(x[block])
            rates, log_means = cls._scales(models, queries, rows.categories.cells(x[block]))
            probabilities[:, block] = rows.vote(queries, rates, log_means)
        return probabilities

    def explain(self, terms: Vocabulary) -> Explanation:
        blend = self.number_scales.blend
        count = len(self.rows.log_weights)
        text = (
            f"Each of {count:,} stored rows votes for its class, by how probably small changes would turn the new row "
            f"into it. On each feature, the nearest rows and about {100 * blend:g}% of the others count."
        )
        return {"blend": blend, "rows": count, "text": text}

    @classmethod
    def _scales(cls, models: Sequence[Self], queries: Floats, cells: Ints) -> Floats:
        """Rates and log mean probabilities, shaped (2, models, queries, features). Both are 0 for a missing value."""
        number_count = len(models[0].rows.numbers)
        query, feature = np.nonzero(~np.isnan(queries[:, :number_count]))
        # Each distinct (feature, value) is solved once. As a complex number, a pair is one item to `unique`.
        pairs, inverse = np.unique(feature + 1j * queries[query, feature], return_inverse=True)
        scales = np.zeros((2, len(models), *queries.shape))
        for index, model in enumerate(models):
            solved = model.number_scales.solve(features=pairs.real.astype(np.intp), values=pairs.imag)
            scales[:, index, query, feature] = solved[:, inverse]
            scales[:, index, :, number_count:] = model.level_scales[:, cells]
        return scales


def fit(sample: Sample, candidates: Sequence[KStarSettings], rng: Generator) -> list[KStarModel]:
    sample = sample.take(np.argsort(sample.y, kind="stable"))
    numbers = np.flatnonzero((sample.levels == 0) & (np.fmin.reduce(sample.x) < np.fmax.reduce(sample.x)))
    categories = LevelIndex.of(sample)
    columns = np.ascontiguousarray(sample.x.T[np.concatenate([numbers, categories.columns])])
    class_sizes = np.bincount(sample.y, minlength=sample.classes)
    rows = KStarRows(numbers, categories, columns, np.log(sample.weights), class_sizes)
    distinct = DistinctValues.of(columns[: len(numbers)], sample.weights)
    shares = level_shares(sample, categories)
    return [
        KStarModel(rows, NumberScales.fit(distinct, settings.blend), level_scales(shares, settings.blend))
        for settings in candidates
    ]


def _min_seconds(rows: int, features: int) -> float:
    return 8e-10 * rows**2 * features  # every query meets every row


ALGORITHM = Learner(
    name="kstar",
    summary="A vote of all training rows by entropic distance, which treats numbers and categories alike.",
    settings=KStarSettings,
    min_seconds=_min_seconds,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
