"""Which rows a model learns from, and which rows score it. Development rows follow the rule of test rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import cast

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints, other_rows
from app.core.errors import InvalidInputError
from app.core.sample import Sample, Split
from app.core.subsets import stratified_order, stratified_subset

DEVELOPMENT_FOLDS = 5
# Settings are compared on just as many development folds as it takes to hold out this much.
ENOUGH_ROWS = 2000
ENOUGH_OF_RAREST_CLASS = 150
TIME_BLOCKS = 50


class Splitter(ABC):
    @abstractmethod
    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        """As many splits as the rows allow, up to `folds`."""

    @abstractmethod
    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        """The splits that the report measures."""

    def development(self, sample: Sample, rng: Generator) -> list[Split]:
        """Splits within training rows, for choosing settings and calibrating. There may be none."""
        share = ENOUGH_ROWS / len(sample)
        if sample.classes:
            counts = np.bincount(sample.y)
            share = max(share, ENOUGH_OF_RAREST_CLASS / counts[counts > 0].min())
        return self.split(sample, DEVELOPMENT_FOLDS, rng)[-ceil(share * DEVELOPMENT_FOLDS) :]

    def groups(self, sample: Sample) -> Ints | None:
        """Each row's group, where rows of a group are not independent."""
        return None


@dataclass(frozen=True)
class StratifiedFolds(Splitter):
    """Random folds that each get their share of every class."""

    folds: int = 5

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        fold_of = np.empty(len(sample), np.int16)
        fold_of[stratified_order(sample, rng)] = np.arange(len(sample)) % folds
        return _leave_each_out(fold_of)

    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        return self.split(sample, self.folds, rng)


class NoFolds(StratifiedFolds):
    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        return []


@dataclass(frozen=True)
class HoldoutSplit(StratifiedFolds):
    """One stratified split into training, development and test rows."""

    development_share: float = 0.2
    test_share: float = 0.2

    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        return self._hold_out(sample, self.test_share, rng)

    def development(self, sample: Sample, rng: Generator) -> list[Split]:
        if not self.development_share:
            return super().development(sample, rng)
        return self._hold_out(sample, self.development_share / (1 - self.test_share), rng)

    def _hold_out(self, sample: Sample, share: float, rng: Generator) -> list[Split]:
        if len(sample) < 2:
            return []
        test = stratified_subset(sample, min(max(round(share * len(sample)), 1), len(sample) - 1), rng)
        return [Split(other_rows(test, len(sample)), test)]


@dataclass(frozen=True)
class GroupFolds(Splitter):
    """Folds that never split a group. A row with no key is a group of its own."""

    folds: int = 5

    def groups(self, sample: Sample) -> Ints:
        return group_ids(_keys(sample))

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        group = self.groups(sample)
        sizes = np.bincount(group)
        rare = np.bincount(group, sample.y == sample.class_shares().argmin()) if sample.classes else sizes
        # Dealing back and forth, heaviest first, evens out the folds' rare rows and their sizes.
        order = np.lexsort((rng.random(len(sizes)), -sizes, -rare))
        turn = np.arange(len(sizes)) % (2 * folds)
        fold_of = np.empty(len(sizes), np.intp)
        fold_of[order] = np.minimum(turn, 2 * folds - 1 - turn)
        return _leave_each_out(fold_of[group])

    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        if len(splits := self.split(sample, self.folds, rng)) < self.folds:
            raise InvalidInputError(f"There are fewer groups than the {self.folds} folds. Ask for fewer `folds`.")
        return splits


class PredefinedFolds(StratifiedFolds):
    """Each key is a fold. A row with no key is only ever trained on."""

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        return GroupFolds().split(sample, folds, rng) or super().split(sample, folds, rng)

    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        if not (splits := _leave_each_out(_keys(sample))):
            raise InvalidInputError("All labelled rows are in one fold, which leaves none to train on.")
        return splits


@dataclass(frozen=True)
class TimeFolds(Splitter):
    """Each fold tests on a later stretch of time, and trains on rows at least `gap` older than its start."""

    folds: int = 5
    gap: float = 0.0

    def groups(self, sample: Sample) -> Ints:
        """Rows close in time share their luck, so they are resampled in stretches."""
        times = _keys(sample)
        return np.searchsorted(np.sort(times), times) * TIME_BLOCKS // len(times)

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        times = _keys(sample)
        known = np.sort(times[~np.isnan(times)])
        testable = known[known >= known[:1].sum() + self.gap]
        if not len(testable):
            return []
        # The first of folds + 1 equal stretches is not tested, so that the first fold has enough to learn from.
        starts = np.unique(testable[np.arange(1, folds + 1) * len(testable) // (folds + 1)])
        splits = [
            Split(
                np.flatnonzero((times <= start - self.gap) & (times < start)),
                np.flatnonzero((times >= start) & (times < end)),
            )
            for start, end in pairwise([*starts, np.inf])
        ]
        return [split for split in splits if len(split.train)]

    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        if not (splits := self.split(sample, self.folds, rng)):
            raise InvalidInputError(
                "No row has an older row at least `gap` before it. Shorten the gap, or upload a longer period."
            )
        return splits


@dataclass(frozen=True)
class InSample(Splitter):
    """For tasks with no target to overfit: settings are chosen on the training rows themselves."""

    folding: Splitter

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        return self.folding.split(sample, folds, rng)

    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        return self.folding.tests(sample, rng)

    def development(self, sample: Sample, rng: Generator) -> list[Split]:
        return [Split(np.arange(len(sample)), np.arange(len(sample)))]

    def groups(self, sample: Sample) -> Ints | None:
        return self.folding.groups(sample)


@dataclass(frozen=True)
class ForwardFolds(Splitter):
    """For models that forecast each row before they learn from it: stretches in row order, each after all before."""

    folds: int = 5

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        stretches = np.array_split(np.arange(len(sample)), folds) if folds else []
        return [Split(np.arange(test[0]), test) for test in stretches if len(test)]

    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        return self.split(sample, self.folds, rng)

    def development(self, sample: Sample, rng: Generator) -> list[Split]:
        return self.split(sample, 1, rng)


def group_ids(keys: Floats) -> Ints:
    return np.unique(keys, return_inverse=True, equal_nan=False)[1]


def _keys(sample: Sample) -> Floats:
    return cast(Floats, sample.keys)


def _leave_each_out(fold_of: Ints | Floats) -> list[Split]:
    splits = [Split(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in np.unique(fold_of)]
    return [split for split in splits if len(split.train) and len(split.test)]
