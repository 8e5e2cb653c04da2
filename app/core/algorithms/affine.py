"""Linear scores computed straight from rows, with no design matrix in between.

Standardisation is folded into the slopes, and one-hot encoding becomes a look-up of each level's effect.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, blocks
from app.core.preparation import BLOCK_CELLS, DesignEncoder, LevelIndex
from app.core.stored import Stored
from app.core.terms import Vocabulary

MAX_TERMS_IN_TEXT = 100  # keeps the text readable; `coefficients` has every term


@dataclass(frozen=True, eq=False)
class Affine(Stored, tag="affine"):
    """score = intercept + slopes . (row - centre) + the effects of the row's missing numbers and of its levels."""

    centre: Floats  # (features,): the numbers' means; 0 for categories
    intercepts: Floats  # (outputs,)
    slopes: Floats  # (outputs, features), in the data's units; 0 for categories
    missing_effects: Floats  # (outputs, features)
    categories: LevelIndex
    level_effects: Floats  # (cells of `categories`, outputs)

    @classmethod
    def from_design(cls, encoder: DesignEncoder, intercepts: Floats, weights: Floats) -> Self:
        """From weights on the encoder's design columns, shaped (outputs, width)."""
        numbers = encoder.numbers
        number_count = len(numbers.columns)
        with_missing = numbers.columns[numbers.has_missing]
        centre = np.zeros(number_count + len(encoder.categories.columns))
        centre[numbers.columns] = numbers.means
        slopes, missing_effects = np.zeros((2, len(weights), len(centre)))
        slopes[:, numbers.columns] = weights[:, :number_count] * numbers.inverse_scales
        missing_effects[:, with_missing] = weights[:, number_count : number_count + len(with_missing)]
        # The row of zeros is for levels that have no design column.
        level_effects = np.vstack([weights.T, np.zeros(len(weights))])[encoder.places]
        return cls(centre, intercepts, slopes, missing_effects, encoder.categories, level_effects)

    def scores(self, x: Floats) -> Floats:
        """Shaped (rows, outputs)."""
        # matvec treats each row alone, so the rounding does not depend on the batch as matmul's does.
        return self._scores(x, np.matvec)

    @classmethod
    def scores_together(cls, functions: Sequence[Self], x: Floats) -> Floats:
        """The scores of several functions that were made from one encoder, shaped (all outputs, rows)."""
        stacked = replace(
            functions[0],
            intercepts=np.concatenate([function.intercepts for function in functions]),
            slopes=np.vstack([function.slopes for function in functions]),
            missing_effects=np.vstack([function.missing_effects for function in functions]),
            level_effects=np.hstack([function.level_effects for function in functions]),
        )
        scores = np.empty((len(stacked.intercepts), len(x)))
        for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]):
            scores[:, rows] = stacked._scores(x[rows], lambda matrix, vectors: (matrix @ vectors.T).T).T
        return scores

    def _scores(self, x: Floats, matvec: Callable[[Floats, NDArray[Any]], Floats]) -> Floats:
        centred = x - self.centre
        missing = np.isnan(centred)
        if np.count_nonzero(missing):
            centred[missing] = 0.0
            scores = matvec(self.slopes, centred) + matvec(self.missing_effects, missing)
        else:
            scores = matvec(self.slopes, centred)
        if len(self.level_effects):
            scores += self.categories.sum_lookups(self.level_effects, x)
        scores += self.intercepts
        return scores

    def transformed(self, matrix: Floats, shifts: Floats | float = 0.0) -> Self:
        """The function whose outputs are `matrix @ scores + shifts`."""
        with np.errstate(invalid="ignore"):  # an impossible class has the intercept -inf
            intercepts = np.where(matrix != 0, matrix * self.intercepts, 0.0).sum(axis=1) + shifts
        return replace(
            self,
            intercepts=intercepts,
            slopes=matrix @ self.slopes,
            missing_effects=matrix @ self.missing_effects,
            level_effects=self.level_effects @ matrix.T,
        )

    def formula(self, output: int, terms: Vocabulary) -> tuple[float, dict[str, float]]:
        """One output's intercept and its coefficient for each named term, in the data's units."""
        slopes = self.slopes[output]
        level_effects = self.level_effects[:, output]
        category_positions = {column: position for position, column in enumerate(self.categories.columns)}
        coefficients: dict[str, float] = {}
        for column, name in enumerate(terms.features):
            if column in category_positions:
                position = category_positions[column]
                effects = level_effects[self.categories.starts[position] :]
                for code in range(len(terms.levels[column])):
                    coefficients[terms.level(column, code)] = effects[code]
                if_missing = effects[self.categories.levels[position]]
            else:
                coefficients[name] = slopes[column]
                # Scoring imputes the mean, where the formula reads a missing number as 0.
                indicator = self.missing_effects[output, column]
                if_missing = indicator + slopes[column] * self.centre[column] if indicator else 0.0
            if if_missing:
                coefficients[terms.missing(column)] = if_missing
        intercept = self.intercepts[output] - slopes @ self.centre
        return float(intercept), {term: float(coefficient) for term, coefficient in coefficients.items()}


def format_formula(subject: str, intercept: float, coefficients: dict[str, float]) -> str:
    """`subject = intercept`, and then a line for each term whose coefficient is not zero."""
    lines = [
        f"  {'-' if coefficient < 0 else '+'} {abs(coefficient):.6g} * [{term}]"
        for term, coefficient in coefficients.items()
        if coefficient
    ]
    if len(lines) > MAX_TERMS_IN_TEXT:
        lines[MAX_TERMS_IN_TEXT:] = [f"  and {len(lines) - MAX_TERMS_IN_TEXT:,} more terms"]
    return "\n".join([f"{subject} = {intercept:.6g}", *lines])
