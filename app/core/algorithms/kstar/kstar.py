"""K* (Cleary and Trigg, 1995): every training row votes by the probability of transforming the query into it.

That probability is a product over features: exponential in the gap between numbers, and stay-or-switch between
levels. A value missing from a training row takes the average over the known ones; one missing from the query is
left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.kstar.scales import Distinct, NumberScales, level_scales, level_shares
from app.core.arrays import Floats, Ints, blocks
from app.core.contract import Learner, Model, Settings, setting, stateless_trainer
from app.core.preparation import BLOCK_CELLS, LevelIndex
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.terms import Explanation, Terms

MAX_SCORES_AT_ONCE = 1 << 18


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
    """The training rows, class by class."""

    numbers: Ints  # the numeric features that vary; no other can favour a row
    categories: LevelIndex
    columns: Floats  # (features, rows): those numbers, then the categories
    log_weights: Floats
    class_sizes: Ints

    @cached_property
    def _ranges(self) -> tuple[Floats, Floats]:
        values = self.columns[: len(self.numbers)]
        return np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)

    @cached_property
    def _missing(self) -> tuple[Ints, Floats]:
        """The features with missing values, and a 1 where those are."""
        is_missing = np.isnan(self.columns)
        features = np.flatnonzero(is_missing.any(axis=1))
        return features, is_missing[features].astype(np.float64)

    def queries(self, x: Floats) -> Floats:
        """Laid out like `columns`. A number beyond the training range is no nearer any row than the range's end is."""
        return np.hstack([x.take(self.numbers, axis=1).clip(*self._ranges), x.take(self.categories.columns, axis=1)])

    def vote(self, queries: Floats, rates: Floats, log_averages: Floats) -> Floats:
        """Class shares. The last two arguments are shaped (models, queries, features)."""
        incomplete, is_missing = self._missing
        scores = self.log_weights - self._distances(queries, rates)
        if len(incomplete):
            scores += np.vecmat(log_averages.take(incomplete, axis=2), is_missing)
        scores -= scores.max(axis=2, keepdims=True)
        votes = np.exp(scores.clip(-700.0, 0.0, out=scores), out=scores)  # underflow is slow
        present, starts = np.flatnonzero(self.class_sizes), np.cumsum(self.class_sizes) - self.class_sizes
        totals = np.zeros((*rates.shape[:2], len(starts)))
        totals[..., present] = np.add.reduceat(votes, starts[present], axis=2)
        totals /= totals.sum(axis=2, keepdims=True)
        return totals

    def _distances(self, queries: Floats, rates: Floats) -> Floats:
        """To each row, the sum over its known features of rate * gap. Every model shares the gaps."""
        features, count = self.columns.shape
        queries = np.where(np.isnan(queries), 0.0, queries)  # their rate is zero
        distances = np.empty((*rates.shape[:2], count))
        with np.errstate():  # restores the buffer size, at whose default NumPy copies broadcast operands
            np.setbufsize(256)
            for rows in blocks(count, BLOCK_CELLS // max(features, 1)):
                columns = self.columns[:, rows]
                for some in blocks(len(queries), BLOCK_CELLS // max(columns.size, 1)):
                    np.vecmat(rates[:, some], self._gaps(columns, queries[some]), out=distances[:, some, rows])
        return distances

    def _gaps(self, columns: Floats, queries: Floats) -> Floats:
        """Shaped (queries, features, rows). Different levels are 1 apart, and a missing value is at 0."""
        gaps = columns - queries[:, :, None]
        np.abs(gaps, out=gaps)
        if len(self._missing[0]):
            np.fmax(gaps, np.zeros(columns.shape[1]), out=gaps)  # twice as fast as with a scalar
        switches = gaps[:, len(self.numbers) :]
        switches.clip(0.0, 1.0, out=switches)
        return gaps


@dataclass(frozen=True, eq=False)
class KStarModel(Model, tag="kstar"):
    rows: KStarRows
    number_scales: NumberScales
    level_scales: Floats  # (2, cells)

    def predict(self, x: Floats) -> Floats:
        shares: Floats = self.predict_together([self], x)[0]
        return shares

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        rows = models[0].rows
        shares = np.empty((len(models), len(x), len(rows.class_sizes)))
        for some in blocks(len(x), MAX_SCORES_AT_ONCE // max(rows.columns.shape)):
            queries = rows.queries(x[some])
            shares[:, some] = rows.vote(queries, *cls._scales(models, queries, rows.categories.cells(x[some])))
        return shares

    def explain(self, terms: Terms) -> Explanation:
        blend, count = self.number_scales.blend, len(self.rows.log_weights)
        text = (
            f"Each of {count:,} stored rows votes for its class, by how probably small changes would turn the new row "
            f"into it. On each feature, the nearest rows and about {100 * blend:g}% of the others count."
        )
        return {"blend": blend, "rows": count, "text": text}

    @classmethod
    def _scales(cls, models: Sequence[Self], queries: Floats, cells: Ints) -> Floats:
        """Rates and log averages, shaped (2, models, queries, features). Each distinct value is solved once."""
        numbers = len(models[0].rows.numbers)
        query, feature = np.nonzero(~np.isnan(queries[:, :numbers]))
        pairs, pair_of = np.unique(feature + 1j * queries[query, feature], return_inverse=True)
        scales = np.zeros((2, len(models), *queries.shape))
        for index, model in enumerate(models):
            solved = model.number_scales.solve(pairs.real.astype(np.intp), pairs.imag)
            scales[:, index, query, feature] = solved[:, pair_of]
            scales[:, index, :, numbers:] = model.level_scales[:, cells]
        return scales


def fit(sample: Sample, candidates: Sequence[KStarSettings], rng: Generator) -> list[KStarModel]:
    sample = sample.take(np.argsort(sample.y, kind="stable"))
    numbers = np.flatnonzero((sample.levels == 0) & (np.fmin.reduce(sample.x) < np.fmax.reduce(sample.x)))
    categories = LevelIndex.of(sample)
    columns = np.ascontiguousarray(sample.x.T[np.concatenate([numbers, categories.columns])])
    class_sizes = np.bincount(sample.y, minlength=sample.classes)
    rows = KStarRows(numbers, categories, columns, np.log(sample.weights), class_sizes)
    distinct, shares = Distinct.of(columns[: len(numbers)], sample.weights), level_shares(sample, categories)
    return [
        KStarModel(rows, NumberScales.fit(distinct, settings.blend), level_scales(shares, settings.blend))
        for settings in candidates
    ]


ALGORITHM = Learner(
    name="kstar",
    summary="A vote of all training rows by entropic distance, which treats numbers and categories alike.",
    settings=KStarSettings,
    min_seconds=lambda rows, features: 8e-10 * rows**2 * features,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
