"""Feature selection by gain: a few boosted trees are grown on all features, and the ones that they used most stay."""

from math import inf

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.bins import Bins
from app.core.algorithms.ensembles.booster import Booster, TreeParams
from app.core.algorithms.ensembles.tree_features import TreeFeatureEncoder
from app.core.arrays import Floats, Ints
from app.core.sample import Sample
from app.core.subsets import balanced_subsample

MAX_ROWS = 30_000  # bounds the cost. A rare class keeps all its rows
TREES = 60
TREE_PARAMS = TreeParams(depth=4, learning_rate=0.15, l2_regularization=10.0)
MAX_SELECTED = 20
KEPT_GAIN = 0.99  # of all the candidates'


def select_by_gain(first_candidate: int, rng: Generator, sample: Sample) -> Ints:
    """The features to keep, ascending. The candidates are the numbers from that position on, and all others stay."""
    is_candidate = (np.arange(len(sample.levels)) >= first_candidate) & (sample.levels == 0)
    candidates = np.flatnonzero(is_candidate)
    gains = _gains(sample, rng)[candidates]
    best_first = np.argsort(-gains, kind="stable")
    enough = 1 + np.count_nonzero(gains[best_first].cumsum() < KEPT_GAIN * gains.sum())
    return np.union1d(np.flatnonzero(~is_candidate), candidates[best_first[: min(enough, MAX_SELECTED)]])


def _gains(sample: Sample, rng: Generator) -> Floats:
    """Each number's total gain. Categories take part too, so that a number gets no credit for what they tell."""
    subset = sample.take(np.sort(balanced_subsample(sample, MAX_ROWS, rng)))
    subset = subset.with_x(subset.x)
    encoder, read_rows = TreeFeatureEncoder.fit(subset, rng, derive=False)
    booster = Booster(subset, Bins.of(read_rows, subset, rng), TREE_PARAMS, rng, deadline=inf)
    by_column = booster.gains(TREES)
    features = np.concatenate([encoder.numbers, encoder.negated])
    return np.bincount(features, by_column[: len(features)], len(sample.levels)).astype(np.float64)
