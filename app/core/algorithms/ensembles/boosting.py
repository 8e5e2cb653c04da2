"""Gradient boosting of oblivious trees on histograms.

Each tree takes a Newton step on the log-loss or the squared error. Its splits are chosen on a sample of the rows
that favours large gradients, which keeps rare positives; its leaves are then fitted on all rows. With many classes
one tree serves them all, and its splits follow one strong direction among the classes' gradients.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.algorithms.ensembles.bins import Bins
from app.core.algorithms.ensembles.oblivious import choose_splits
from app.core.algorithms.ensembles.scorers import ObliviousTrees
from app.core.algorithms.ensembles.signals import Signals
from app.core.arrays import Floats, Ints, softmax
from app.core.contract import Learner, Model, Params, Settings, setting
from app.core.evaluation.tasks import judge
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Terms

MOST_TREES = 1500
TREES_WITHOUT_DEVELOPMENT = 200
CHECK_EVERY, PATIENCE = 10, 50
SPLIT_NOISE = 0.2


@dataclass(frozen=True)
class BoostingSettings(Settings):
    trees: int | None = setting(None, "How many. By default it stops when development loss does.", ge=1, le=20_000)
    depth: int = setting(6, "Questions in each tree.", search=[4, 6], ge=1, le=8)
    learning_rate: float = setting(0.07, "The share of each Newton step that is taken.", gt=0, le=1)
    strength: float = setting(3.0, "The L2 penalty on a leaf's value, beside its rows' summed loss.", ge=1e-3, le=1e9)
    derive: bool = setting(True, "Also offer ratios of amounts, and amounts against what is usual for a level.")


@dataclass(frozen=True, eq=False)
class BoostingModel(Model):
    signals: Signals
    trees: ObliviousTrees
    start: Floats  # one for each class, or one for a value; of two classes, only the second has trees

    def predict(self, x: Floats) -> Floats:
        return _output(self.start, self.trees.total(self.signals.of(x)))

    def rescaled(self, slope: float, shifts: Floats) -> Self:
        return replace(
            self, trees=replace(self.trees, values=self.trees.values * slope), start=slope * self.start + shifts
        )

    def found(self) -> Params:
        return {"trees": len(self.trees.roots)}

    def explain(self, terms: Terms) -> Explanation:
        depth, count = self.trees.columns.shape
        return {"text": f"The sum of {count} trees of depth {depth}, each correcting those before it."}


class BoostingTrainer:
    """Development rows say when to stop, and the final fit grows about as many trees as they wanted."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._wanted: defaultdict[BoostingSettings, list[float]] = defaultdict(list)

    def __call__(
        self, split: Split | None, candidates: Sequence[BoostingSettings], rng: Generator
    ) -> list[BoostingModel]:
        deadline, models = monotonic() + self._sample.seconds, {}
        distinct = {replace(settings, trees=None) for settings in candidates}
        training = self._sample if split is None else self._sample.take(split.train)
        for derive in sorted({settings.derive for settings in candidates}):
            signals, values = Signals.fit(training, rng, derive=derive)
            bins = Bins.of(values, training, rng)
            runs: dict[BoostingSettings, _Run] = {}
            for settings in (settings for settings in candidates if settings.derive == derive):
                if (key := replace(settings, trees=None)) not in runs:
                    own_deadline = (now := monotonic()) + (deadline - now) / len(distinct)
                    distinct.remove(key)
                    runs[key] = _Run(training, bins, settings, rng, own_deadline)
                run = runs[key]
                if settings.trees is None and split:
                    count = run.until_no_gain(signals, self._sample.take(split.test))
                    self._wanted[key].append(count * math.sqrt(len(self._sample) / len(training)))
                else:
                    count = settings.trees or round(np.mean(self._wanted[key] or [TREES_WITHOUT_DEVELOPMENT]))
                models[settings] = BoostingModel(signals, run.trees(0, count), run.start)
        return [models[settings] for settings in candidates]


class _Tree(NamedTuple):
    columns: Ints
    thresholds: Floats
    values: Floats


class _Run:
    """One sequence of trees, grown as far as it is asked for."""

    def __init__(self, sample: Sample, bins: Bins, settings: BoostingSettings, rng: Generator, deadline: float) -> None:
        self._sample, self._bins, self._settings, self._rng, self._deadline = sample, bins, settings, rng, deadline
        self._weights = (sample.weights / sample.weights.mean()).astype(np.float32)
        if sample.classes:
            self.start, self._unit = np.log(sample.class_shares() + 0.01 / len(sample)), 1.0
            targets = sample.y == np.arange(int(sample.classes == 2), sample.classes)[:, None]
        else:
            self.start, self._unit = np.average(sample.y, weights=sample.weights, keepdims=True), sample.y.std() or 1.0
            targets = (sample.y[None] - self.start) / self._unit
        self._targets, self._grown = targets.astype(np.float32), list[_Tree]()
        self._growing = self._grow()

    def trees(self, first: int, end: int) -> ObliviousTrees:
        """Fewer than were asked for if time runs out, but at least one."""
        while len(self._grown) < end and (len(self._grown) <= first or monotonic() < self._deadline):
            self._grown.append(next(self._growing))
        columns, thresholds, values = zip(*self._grown[first:end], strict=True)
        roots = np.arange(len(values)) << self._settings.depth
        return ObliviousTrees(
            np.hstack(values) * self._unit, roots, np.column_stack(columns), np.column_stack(thresholds)
        )

    def until_no_gain(self, signals: Signals, development: Sample) -> int:
        values, totals = signals.of(development.x), np.zeros((len(development), len(self._targets)))
        least, best = math.inf, 0
        for end in range(CHECK_EVERY, MOST_TREES + 1, CHECK_EVERY):
            totals += self.trees(end - CHECK_EVERY, end).total(values)
            if (loss := judge(_output(self.start, totals), development).loss()) < least * (1 - 5e-4):
                least, best = loss, end
            if end - best >= PATIENCE + best // 8 or monotonic() > self._deadline:
                break
        return best

    def _grow(self) -> Iterator[_Tree]:
        rng, bins, (rows, width) = self._rng, self._bins, self._bins.by_row.shape
        depth, rate, classes = self._settings.depth, self._settings.learning_rate, self._sample.classes
        l2 = self._settings.strength / max(classes / 2, 1)  # hessians shrink as classes multiply
        sampled_rows, sampled_columns = (
            min(0.6 * rows, 4000 + 0.04 * rows),
            max(min(width // 2 + 1, 4 * math.isqrt(width)), 4),
        )
        luck, first = (
            rng.random(2 * rows, np.float32),
            self.start[1:] - self.start[0] if classes == 2 else self.start * bool(classes),
        )
        scores = np.repeat(first[:, None], rows, axis=1).astype(np.float32)
        every_pair, longest_step = np.empty(scores.shape, np.complex128), 10 if classes else np.inf
        while True:
            gradient, hessian = self._derivatives(scores, every_pair)
            chances = np.abs(gradient)
            chances += 0.3 * chances.mean() + 1e-20
            chances *= max(sampled_rows, min(rows, 50)) / chances.sum()
            picked = (luck[rng.integers(rows) :][:rows] < chances).nonzero()[0]
            pairs = (gradient.take(picked) + 1j * hessian.take(picked)) / np.minimum(chances.take(picked), 1)
            offered = rng.permutation(width)[:sampled_columns]
            offered_bins = bins.by_row.take(picked, axis=0).take(offered, axis=1)
            chosen, limits = choose_splits(offered_bins, pairs, depth, l2, SPLIT_NOISE, 3 if rows < 30_000 else 2, rng)

            columns, bits = offered[chosen], np.zeros(rows, np.uint8)
            for level, (column, limit) in enumerate(zip(columns.tolist(), limits.tolist(), strict=True)):
                bits += (bins.by_column[column] > limit).view(np.uint8) * (1 << level)
            leaf, sums = bits.astype(np.intp), np.zeros((len(scores), 1 << depth), np.complex128)
            for own_sums, own_pairs in zip(sums, every_pair, strict=True):
                np.add.at(own_sums, leaf, own_pairs)
            values = rate * (sums.real / (sums.imag + l2)).clip(-longest_step, longest_step)
            scores += values.astype(np.float32).take(leaf, axis=1)
            yield _Tree(columns, bins.edges[columns, limits], values)

    def _derivatives(self, scores: NDArray[Any], out: NDArray[np.complex128]) -> tuple[Floats, Floats]:
        """Writes each output's weighted -gradient + hessian * 1j to `out`, and returns the two that splits follow."""
        if not self._sample.classes:
            out.real, out.imag = (gradients := (self._targets - scores) * self._weights), self._weights
            return gradients[0], self._weights
        if len(scores) == 1:
            shares = 1 / (1 + np.exp(np.minimum(-scores, 40)))
        else:
            shares = np.exp(np.maximum(scores - scores.max(axis=0), -40))
            shares /= shares.sum(axis=0)
        gradients, hessians = (self._targets - shares) * self._weights, shares * (1 - shares) * self._weights
        out.real, out.imag = gradients, hessians
        if len(scores) == 1:
            return gradients[0], hessians[0]
        direction = gradients @ (self._rng.standard_normal(len(scores), np.float32) @ gradients)  # one power iteration
        direction /= np.linalg.norm(direction) + 1e-20
        spread = np.maximum(direction**2 @ shares - (direction @ shares) ** 2, 0)
        return direction @ gradients, spread * self._weights


def _output(start: Floats, totals: Floats) -> Floats:
    if len(start) == 1:
        return start + totals
    return softmax(start + (totals * _SECOND if len(start) == 2 else totals))


_SECOND = np.array([0.0, 1.0])

ALGORITHM = Learner(
    name="boosting",
    summary="Gradient-boosted trees: usually the most accurate single model for tables.",
    settings=BoostingSettings,
    tasks=("classification", "regression"),
    trainer=BoostingTrainer,
    fits_probabilities=True,
    stops_early=True,
)
