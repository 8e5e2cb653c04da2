"""Cross-validation splitters: which rows a model trains on, and which rows score it.

Test splits are the outer folds, which the report measures. Development splits are the inner ones, made within a
fold's training rows by the same rule, on which settings, blends and calibrations are chosen.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import cast

import numpy as np
from numpy.random import Generator

from app.core.arrays import Bools, Floats, Ints, complement_rows
from app.core.errors import InvalidInputError
from app.core.sample import Sample, Split
from app.core.subsets import stratified_order, stratified_subset

DEVELOPMENT_FOLDS = 5  # each fit then has about four fifths of the final fit's rows
# Tuning uses only as many of those folds as it takes to hold out this much. More rows would cost more fits.
MIN_DEVELOPMENT_ROWS = 2000
MIN_RAREST_CLASS_ROWS = 150
# A time split is fit to tune on if its fit sees this many minority rows, and their share then moves by less than this.
MIN_MINORITY_ROWS = 10
MAX_PRIOR_SHIFT = 3.0
MIN_GAPS_FOR_ROOM = 3  # a shorter period cannot spare a second gap and still test on much
TIME_BLOCKS = 50  # for the block bootstrap: fewer blocks allow for longer dependence, but give noisier intervals


class Splitter(ABC):
    @abstractmethod
    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        """As many splits as the rows allow, up to `folds`."""

    @abstractmethod
    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        """The outer splits, whose test rows the report measures."""

    def development_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        """The inner splits of a fold's training rows, for tuning and calibration. There may be none."""
        share = MIN_DEVELOPMENT_ROWS / len(sample)
        if sample.classes:
            class_counts = np.bincount(sample.y)
            share = max(share, MIN_RAREST_CLASS_ROWS / class_counts[class_counts > 0].min())
        n_splits = ceil(share * DEVELOPMENT_FOLDS)
        return self.split(sample, DEVELOPMENT_FOLDS, rng)[-n_splits:]  # of time folds, the last are the most recent

    def groups(self, sample: Sample) -> Ints | None:
        """Each row's group, for the bootstrap to resample whole. None if the rows are independent."""
        return None


@dataclass(frozen=True)
class StratifiedFolds(Splitter):
    """Stratified k-fold: random folds that each get their share of every class."""

    folds: int = 5

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        fold_of = np.empty(len(sample), np.int16)
        fold_of[stratified_order(sample, rng)] = np.arange(len(sample)) % folds
        return _leave_each_out(fold_of)

    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        return self.split(sample, self.folds, rng)


class NoFolds(StratifiedFolds):
    """Holds out no test rows. Tuning still has development splits."""

    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        return []


@dataclass(frozen=True)
class HoldoutSplit(StratifiedFolds):
    """One stratified split into training, development and test rows."""

    development_share: float = 0.2
    test_share: float = 0.2

    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        return self._hold_out(sample, self.test_share, rng)

    def development_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        if not self.development_share:
            return super().development_splits(sample, rng)
        return self._hold_out(sample, self.development_share / (1 - self.test_share), rng)

    def _hold_out(self, sample: Sample, share: float, rng: Generator) -> list[Split]:
        if len(sample) < 2:
            return []
        test_size = min(max(round(share * len(sample)), 1), len(sample) - 1)
        test = stratified_subset(sample, test_size, rng)
        return [Split(complement_rows(test, len(sample)), test)]


@dataclass(frozen=True)
class GroupFolds(Splitter):
    """Stratified group k-fold: rows with the same key stay in one fold. A row with no key is a group of its own."""

    folds: int = 5

    def groups(self, sample: Sample) -> Ints:
        return group_ids(_keys(sample))

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        group_of = self.groups(sample)
        sizes = np.bincount(group_of)
        rare_counts = np.bincount(group_of, sample.y == sample.class_shares().argmin()) if sample.classes else sizes
        # A snake draft (folds 0, 1, 2, 2, 1, 0, ...) evens out the folds' rows of the rarest class, then their sizes.
        order = np.lexsort((rng.random(len(sizes)), -sizes, -rare_counts))
        turn = np.arange(len(sizes)) % (2 * folds)
        fold_of_group = np.empty(len(sizes), np.intp)
        fold_of_group[order] = np.minimum(turn, 2 * folds - 1 - turn)
        return _leave_each_out(fold_of_group[group_of])

    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        splits = self.split(sample, self.folds, rng)
        if len(splits) < self.folds:
            raise InvalidInputError(
                f"There are fewer groups than the {self.folds} folds. Ask for fewer `folds`.",
                code="too_few_groups",
                field="validation.folds",
            )
        return splits


class PredefinedFolds(StratifiedFolds):
    """Each key is a fold. A row with no key is only ever trained on."""

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        """Development splits keep the given folds whole, unless the training rows hold only one."""
        return GroupFolds().split(sample, folds, rng) or super().split(sample, folds, rng)

    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        splits = _leave_each_out(_keys(sample))
        if not splits:
            raise InvalidInputError(
                "All labelled rows are in one fold, which leaves none to train on.",
                code="too_few_groups",
                field="validation.column",
            )
        return splits


@dataclass(frozen=True)
class TimeFolds(Splitter):
    """An expanding window: each fold tests on a later period, and trains on all rows at least `gap` before it."""

    folds: int = 5  # with none, there are only development splits
    gap: float = 0.0
    tunes_every_fold: bool = False  # testing starts a gap later, so that the first fold has room for development rows

    def groups(self, sample: Sample) -> Ints:
        """Rows close in time are correlated, so the bootstrap resamples periods with about equally many rows."""
        times = _keys(sample)
        return np.searchsorted(np.sort(times), times) * TIME_BLOCKS // len(times)

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        return self._split_after(self.gap, sample, folds)

    def _split_after(self, untested: float, sample: Sample, folds: int) -> list[Split]:
        times = _keys(sample)
        known = np.sort(times[~np.isnan(times)])
        if not len(known):
            return []
        testable = known[known >= known[0] + untested]
        if not len(testable):
            return []
        # The first of folds + 1 equal periods is not tested, so that the first fold has enough to learn from.
        starts = np.unique(testable[np.arange(1, folds + 1) * len(testable) // (folds + 1)])
        splits = [
            Split(
                train=np.flatnonzero((times <= start - self.gap) & (times < start)),
                test=np.flatnonzero((times >= start) & (times < end)),
            )
            for start, end in pairwise([*starts, np.inf])
        ]
        return [split for split in splits if len(split.train)]

    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        if not self.folds:
            return []
        has_room = self.tunes_every_fold and np.ptp(_keys(sample)) >= MIN_GAPS_FOR_ROOM * self.gap
        splits = self._split_after(2 * self.gap if has_room else self.gap, sample, self.folds)
        if not splits:
            raise InvalidInputError(
                "No row has an older row at least `gap` before it. Shorten the gap, or upload a longer period.",
                code="gap_too_long",
                field="validation.gap",
            )
        return splits

    def development_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        """Later rows, unless the classes are spread so unevenly over time that those would mislead.

        A fit that saw hardly any fraud asks for the strongest penalty, and for a calibration that makes up for the
        missing fraud. The final fit sees it all, so it would be flat, or score every row as fraud.

        A regression takes random rows, unless a gap says that neighbours share their targets. On later rows, a change
        of level drowns all else, and fits stop far too early.
        """
        if sample.task == "regression" and not self.gap:
            return StratifiedFolds().development_splits(sample, rng)
        splits = super().development_splits(sample, rng)
        if not (splits and sample.classes):
            return splits
        is_minority = sample.y != np.bincount(sample.y).argmax()
        splits = [split for split in splits if _is_representative(split, is_minority)]
        if sum(np.count_nonzero(is_minority[split.test]) for split in splits) >= MIN_MINORITY_ROWS:
            return splits
        return StratifiedFolds().development_splits(sample, rng)


@dataclass(frozen=True)
class InSample(Splitter):
    """For unsupervised tasks, which have no target to overfit: settings are chosen on the training rows themselves."""

    outer: Splitter  # makes the test splits

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        return self.outer.split(sample, folds, rng)

    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        return self.outer.outer_splits(sample, rng)

    def development_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        return [Split(np.arange(len(sample)), np.arange(len(sample)))]

    def groups(self, sample: Sample) -> Ints | None:
        return self.outer.groups(sample)


@dataclass(frozen=True)
class ForwardFolds(Splitter):
    """Prequential validation, for models that forecast each row before they learn from it.

    The folds are consecutive runs of rows, and each trains on all the rows before it. The first trains on none.
    """

    folds: int = 5

    def split(self, sample: Sample, folds: int, rng: Generator) -> list[Split]:
        runs = np.array_split(np.arange(len(sample)), folds) if folds else []
        return [Split(np.arange(test[0]), test) for test in runs if len(test)]

    def outer_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        return self.split(sample, self.folds, rng)

    def development_splits(self, sample: Sample, rng: Generator) -> list[Split]:
        return self.split(sample, 1, rng)


def group_ids(keys: Floats) -> Ints:
    """Numbers the distinct keys from 0. Each NaN gets a number of its own."""
    return np.unique(keys, return_inverse=True, equal_nan=False)[1]


def _is_representative(split: Split, is_minority: Bools) -> bool:
    trained = is_minority[split.train]
    if np.count_nonzero(trained) < MIN_MINORITY_ROWS:
        return False
    return bool(1 / MAX_PRIOR_SHIFT <= is_minority[split.test].mean() / trained.mean() <= MAX_PRIOR_SHIFT)


def _keys(sample: Sample) -> Floats:
    return cast(Floats, sample.keys)


def _leave_each_out(fold_of: Ints | Floats) -> list[Split]:
    """A split for each fold, which tests on that fold and trains on the rest. One with an empty side is dropped."""
    splits = [Split(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in np.unique(fold_of)]
    return [split for split in splits if len(split.train) and len(split.test)]
