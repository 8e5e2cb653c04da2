"""Has a column's distribution moved since training? The population stability index, over fixed bins:

PSI = sum of (now - then) * log(now / then).
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.stored import Stored

COMMON_LEVELS = 15
MIN_SHARE = 1e-3  # for an empty bin, whose logarithm would be infinite
NOTABLE_PSI = 0.2
MIN_ROWS = 200

BinKind = Literal["deciles", "levels", "presence"]


class Drift(NamedTuple):
    psi: float
    drifted: bool
    missing_rate: float
    training_missing_rate: float


@dataclass(frozen=True, eq=False)
class Histogram(Stored, tag="histogram"):
    """Bins are deciles of a number, or a category's common levels and all others. The last bin is "missing"."""

    edges: Floats
    is_category: bool
    # With and without the row weights, which may undo a sampling or only stress some rows. The nearer one counts.
    shares: Floats
    rows: int

    @classmethod
    def of(cls, values: Floats, weights: Floats, kind: BinKind) -> Self:
        known, is_category = values[~np.isnan(values) & (kind != "presence")], kind == "levels"
        if is_category:
            levels, counts = np.unique(known, return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[:COMMON_LEVELS]
            edges = np.sort(levels[commonest[counts[commonest] >= len(values) / 100]])
        else:
            edges = np.unique(np.sort(known)[np.arange(1, 10) * len(known) // 10]) if len(known) else known
        bins = _bins(values, edges, is_category)
        size = 2 * len(edges) + 2
        shares = [np.bincount(bins, weights, size) / weights.sum(), np.bincount(bins, minlength=size) / len(values)]
        return cls(edges, is_category, np.array(shares), len(values))

    def drift(self, values: Floats) -> Drift:
        if not len(values):
            return Drift(np.nan, False, np.nan, float(self.shares[0, -1]))
        now = np.bincount(_bins(values, self.edges, self.is_category), minlength=self.shares.shape[1]) / len(values)
        floor = max(MIN_SHARE, 0.5 / min(len(values), self.rows))
        floored_now, floored_then = np.maximum(now, floor), np.maximum(self.shares, floor)
        indices = np.vecdot(floored_now - floored_then, np.log(floored_now / floored_then))
        psi, then = float(indices.min()), self.shares[indices.argmin()]
        # Two samples of one population differ by about this much.
        by_chance = (np.count_nonzero(then) - 1) * (1 / len(values) + 1 / self.rows)
        drifted = len(values) >= MIN_ROWS and psi > NOTABLE_PSI + 2 * by_chance
        return Drift(psi, bool(drifted), float(now[-1]), float(then[-1]))


def _bins(values: Floats, edges: Floats, is_category: bool) -> Ints:
    """Each mark is a bin of its own, so a value that most rows share is told from those on either side of it."""
    bins = np.zeros(len(values), np.uint8)
    for mark in edges:  # for so few, this is several times faster than a binary search
        bins += values >= mark
        bins += values > mark
    return np.where(np.isnan(values), 2 * len(edges) + 1, bins * (bins % 2) if is_category else bins)
