"""The mean target of the training rows near a place.

Nearness goes by position along a Z-order curve, so a neighbourhood is a run of sorted points, and its mean a
difference of running sums. Each curve has seams, across which near places lie far apart. Shifted copies mend that.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.learnt.columns import ColumnLearner, Learnt, target_matrix
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.subsets import stratified_subset

FOLDS = 10
NEIGHBOURS = (4, 16, 64)
MAX_TARGETS = 3  # of many classes, the commonest
MAX_POINTS = 100_000  # bounds the model's size
BITS = 26  # for each coordinate, which tells places a metre or two apart
_SHIFTS = np.array([[0], [120], [240]])  # in degrees: thirds, whose seams coincide at no scale
_REACH = np.array(NEIGHBOURS)[:, None, None] // 2
_HALF_SPREAD = (np.arange(1 << 13)[:, None] >> np.arange(13) & 1) @ 4 ** np.arange(13)  # 0b111 becomes 0b10101


@dataclass(frozen=True, eq=False)
class PlaceMeans(Stored, tag="place_means"):
    positions: Ints  # ascending: all points on the first curve, then on the second, and so on
    sums: Floats  # (1 + positions, 1 + targets): running sums of the weight, and of the weighted targets

    @classmethod
    def fit(cls, places: Floats, targets: Floats, weights: Floats) -> Self:
        positions = _positions(places).ravel()
        order = positions.argsort(kind="stable")
        terms = (np.column_stack([np.ones(len(places)), targets]) * weights[:, None])[order % max(len(places), 1)]
        return cls(positions[order], np.vstack([np.zeros(terms.shape[1]), terms.cumsum(axis=0)]))

    def of(self, places: Floats) -> Floats:
        """From (rows, 2) of latitude and longitude to (rows, neighbourhoods * targets)."""
        positions = _positions(places)
        count = len(self.positions) // len(_SHIFTS)
        firsts = count * np.arange(len(_SHIFTS))[:, None]
        low = np.maximum(self.positions.searchsorted(positions, "left") - _REACH, firsts)
        high = np.minimum(self.positions.searchsorted(positions, "right") + _REACH, firsts + count)
        sums = (self.sums[high] - self.sums[low]).sum(axis=1)  # (neighbourhoods, rows, 1 + targets)
        weights = np.where(np.isnan(places[:, :1] + places[:, 1:]) | (sums[..., :1] <= 0), np.nan, sums[..., :1])
        means: Floats = (sums[..., 1:] / weights).transpose(1, 0, 2).reshape(len(places), -1)
        return means


class PlaceLearner(ColumnLearner):
    def __init__(self, columns: Ints, coordinates: Ints) -> None:
        super().__init__(columns)
        self._coordinates = coordinates

    def learn(self, sample: Sample, rows: Ints, rng: Generator) -> Learnt:
        places = sample.x[:, self._coordinates]
        rows = rows[~np.isnan(places[rows]).any(axis=1)]
        rows = rows[stratified_subset(sample.take(rows), MAX_POINTS, rng)]
        targets = target_matrix(sample, rows)
        targets = targets[:, np.argsort(-targets.sum(axis=0), kind="stable")[:MAX_TARGETS]]
        weights = sample.weights[rows]
        fitted = PlaceMeans.fit(places[rows], targets, weights)
        values = fitted.of(places)
        # A group shares a fold, as do rows that are alike, so that neither can give its own target away.
        keys = (
            np.nan_to_num(sample.x[rows]) @ rng.random(sample.x.shape[1]) if sample.keys is None else sample.keys[rows]
        )
        _, copies = np.unique(keys, return_inverse=True, equal_nan=False)
        fold_of = rng.integers(FOLDS, size=len(rows))[copies]
        for fold in np.unique(fold_of):
            others = fold_of != fold
            own = rows[~others]
            values[own] = PlaceMeans.fit(places[rows[others]], targets[others], weights[others]).of(places[own])
        return Learnt(values, fitted)


def _positions(places: Floats) -> Ints:
    """Each place's on each curve, shaped (curves, rows). The curve's number is in the highest bits."""
    degrees = np.nan_to_num(places.T).clip(-180, 180)[:, None] + 180 + _SHIFTS
    cells = (degrees * ((1 << BITS) / 720)).astype(np.intp)
    spread = _HALF_SPREAD[cells >> 13] << 26 | _HALF_SPREAD[cells & 8191]
    positions: Ints = np.arange(len(_SHIFTS))[:, None] << 2 * BITS | spread[0] << 1 | spread[1]
    return positions
