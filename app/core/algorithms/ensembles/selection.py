"""Feature selection by gain: a few boosted trees are grown on all features, and the ones that they used most stay."""

from dataclasses import replace
from math import inf

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.bins import Bins
from app.core.algorithms.ensembles.booster import Booster, TreeParams
from app.core.algorithms.ensembles.tree_features import TreeFeatureEncoder
from app.core.arrays import Floats, Ints, ratio
from app.core.sample import Sample
from app.core.subsets import balanced_subsample

MAX_ROWS = 30_000  # bounds the cost. A rare class keeps all its rows
TREES = 60
TREE_PARAMS = TreeParams(depth=4, learning_rate=0.15, l2_regularization=3.0)
MAX_SELECTED = 24  # each adds to the cost of every fit and prediction, and more add little


def select_by_gain(positions: range, rng: Generator, sample: Sample) -> Ints:
    """A classifier's features to keep, ascending. The candidates are the numbers at those positions."""
    is_candidate = np.isin(np.arange(len(sample.levels)), positions)
    candidates = np.flatnonzero(is_candidate)
    gains = _gains(sample, rng)[candidates]
    best_first = np.argsort(-gains, kind="stable")
    count = np.clip(np.count_nonzero(gains), 1, MAX_SELECTED)
    return np.union1d(np.flatnonzero(~is_candidate), candidates[best_first[:count]])


def _gains(sample: Sample, rng: Generator) -> Floats:
    """Each number's total gain. Categories take part too, so that a number gets no credit for what they tell."""
    subset = sample.take(np.sort(balanced_subsample(sample, MAX_ROWS, rng)))
    # The classes get their real shares back. Balanced ones would favour features that only sort the unlikely rows.
    factors = ratio(sample.class_shares(), subset.class_shares())
    subset = replace(subset.with_x(subset.x), weights=subset.weights * factors[subset.y])
    encoder, read_rows = TreeFeatureEncoder.fit(subset, rng, derive=False)
    booster = Booster(subset, Bins.of(read_rows, subset, rng), TREE_PARAMS, rng, deadline=inf)
    by_column = booster.gains(TREES)
    features = np.concatenate([encoder.numbers, encoder.negated])
    return np.bincount(features, by_column[: len(features)], len(sample.levels)).astype(np.float64)
