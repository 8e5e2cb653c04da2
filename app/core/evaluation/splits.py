"""Which rows a model learns from, and which rows score it."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from app.core.arrays import Ints
from app.core.sample import Sample

DEVELOPMENT_FOLDS = 5
# Settings are compared on just as many development folds as it takes to hold out this much.
ENOUGH_ROWS = 2000
ENOUGH_OF_RAREST_CLASS = 150


class Split(NamedTuple):
    train: Ints
    test: Ints


@dataclass(frozen=True)
class Stratified:
    """Random folds that each get their share of every class."""

    folds: int = 5

    def tests(self, sample: Sample, rng: Generator) -> list[Split]:
        return _deal(sample, self.folds, rng)

    def development(self, sample: Sample, rng: Generator) -> list[Split]:
        """Splits within training rows, for choosing settings and calibrating."""
        counts = np.bincount(sample.y)
        share = max(ENOUGH_ROWS / len(sample), ENOUGH_OF_RAREST_CLASS / counts[counts > 0].min())
        return _deal(sample, min(DEVELOPMENT_FOLDS, len(sample)), rng)[: ceil(share * DEVELOPMENT_FOLDS)]


def _deal(sample: Sample, folds: int, rng: Generator) -> list[Split]:
    order = rng.permutation(len(sample))
    order = order[np.argsort(sample.y[order].astype(np.int16), kind="stable")]  # short integers sort by radix
    fold_of = np.empty(len(sample), np.intp)
    fold_of[order] = np.arange(len(sample)) % folds
    return [Split(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(folds)]
