"""Finds and merges numbers that differ only by floating-point rounding, as 0.19 and 19 / 100 * 3 / 3 do.

Left apart, they give a constant a tiny spread, and scaling by that makes any other value enormous.
"""

import numpy as np

from app.core.arrays import Bools, Floats

FLOAT64_ERROR = 1e-13  # relative: some hundreds of roundings, or a print with 14 digits
FLOAT32_ERROR = 2.5e-7  # relative: two roundings in single precision
MAX_FLOAT32_ERROR = 1e-4  # absolute: in larger numbers, so small a share can be a real difference, unless it is a cast
# What cancellation leaves of a zero is this small, and has only a few significant bits.
MAX_RESIDUE = 1e-8
MAX_RESIDUE_BITS = 12
MAX_SAMPLED_ROWS = 2000  # bounds the sort that finds the common values
MIN_SHARE = 0.02  # a rarer value cannot fill a fold's training rows


def equal_up_to_rounding(first: Floats, second: Floats) -> Bools:
    """Whether each pair of numbers is equal up to rounding error."""
    first = _without_residue(first)
    second = _without_residue(second)
    magnitude = np.maximum(np.abs(first), np.abs(second))
    tolerance = np.maximum(FLOAT64_ERROR * magnitude, np.minimum(FLOAT32_ERROR * magnitude, MAX_FLOAT32_ERROR))
    difference = np.abs(first - second)
    is_cast = (_as_float32(first) == second) | (_as_float32(second) == first)
    is_fractional = (first % 1 != 0) & (second % 1 != 0)
    is_equal: Bools = (difference <= tolerance) | (is_cast & is_fractional)
    return is_equal


def merge_rounded(values: Floats) -> Floats:
    """Returns the column with all the roundings of each common number replaced by one value.

    That value is the largest of them, so that a tree's `<=` at that value holds for them all in scoring too.
    """
    common = _common_values(values[:: 1 + len(values) // MAX_SAMPLED_ROWS])
    if not len(common):
        return values
    nearest = np.searchsorted((common[:-1] + common[1:]) / 2, values)
    differing = np.flatnonzero(values != common[nearest])
    rounded = differing[equal_up_to_rounding(values[differing], common[nearest[differing]])]
    if not len(rounded):
        return values
    is_merged = values == common[nearest]
    is_merged[rounded] = True
    np.maximum.at(common, nearest[rounded], values[rounded])
    return np.where(is_merged, common[nearest], values)


def _common_values(values: Floats) -> Floats:
    """The numbers that make up at least `MIN_SHARE` of the known values, counting their roundings. Ascending."""
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        return ordered
    starts = np.flatnonzero(np.append(True, ~equal_up_to_rounding(ordered[1:], ordered[:-1])))
    lengths = np.diff(starts, append=len(ordered))
    middles = starts + lengths // 2
    common: Floats = ordered[middles[lengths >= MIN_SHARE * len(ordered)]]
    return common


def _as_float32(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)


def _without_residue(values: Floats) -> Floats:
    """Replaces by zero the residues of catastrophic cancellation, such as 0.1 + 0.2 - 0.3, which is 2 ** -54."""
    tiny = np.flatnonzero(np.abs(values) < MAX_RESIDUE)
    if not len(tiny):
        return values
    leading_bits = np.frexp(values[tiny])[0] * 2**MAX_RESIDUE_BITS
    cleaned = values.copy()
    cleaned[tiny[np.abs(leading_bits - leading_bits.round()) < 1e-9]] = 0.0
    return cleaned
