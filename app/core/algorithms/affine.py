"""Linear scores computed straight from rows, with no design matrix in between."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, blocks
from app.core.preparation import BLOCK_CELLS, DesignEncoder, LevelIndex
from app.core.stored import Stored
from app.core.terms import Terms

MAX_TERMS_IN_TEXT = 100


@dataclass(frozen=True, eq=False)
class Affine(Stored, tag="affine"):
    """score = intercept + slopes . (row - centre) + the effects of its missing numbers and its levels."""

    centre: Floats
    intercepts: Floats  # (outputs,)
    slopes: Floats  # (outputs, features), in the data's units; 0 for categories
    missing_effects: Floats  # (outputs, features)
    categories: LevelIndex
    level_effects: Floats  # (cells, outputs)

    @classmethod
    def fold(cls, encoder: DesignEncoder, intercepts: Floats, weights: Floats) -> Self:
        """From weights on the encoder's design columns, shaped (outputs, width)."""
        numbers, categories = encoder.numbers, encoder.categories
        count, flagged = len(numbers.columns), numbers.columns[numbers.has_missing]
        centre = np.zeros(count + len(categories.columns))
        centre[numbers.columns] = numbers.means
        slopes, missing_effects = np.zeros((2, len(weights), len(centre)))
        slopes[:, numbers.columns] = weights[:, :count] * numbers.inverse_scales
        missing_effects[:, flagged] = weights[:, count : count + len(flagged)]
        level_effects = np.vstack([weights.T, np.zeros(len(weights))])[encoder.places]
        return cls(centre, intercepts, slopes, missing_effects, categories, level_effects)

    def scores(self, x: Floats) -> Floats:
        # matvec treats each row alone, so the rounding does not depend on the batch as matmul's does.
        return self._scores(x, np.matvec)

    @classmethod
    def scores_together(cls, parts: Sequence[Self], x: Floats) -> Floats:
        """The outputs of several functions that were folded from one encoder, shaped (all outputs, rows)."""
        stacked = replace(
            parts[0],
            intercepts=np.concatenate([part.intercepts for part in parts]),
            slopes=np.vstack([part.slopes for part in parts]),
            missing_effects=np.vstack([part.missing_effects for part in parts]),
            level_effects=np.hstack([part.level_effects for part in parts]),
        )
        scores = np.empty((len(stacked.intercepts), len(x)))
        for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]):
            scores[:, rows] = stacked._scores(x[rows], lambda matrix, vectors: (matrix @ vectors.T).T).T
        return scores

    def _scores(self, x: Floats, multiply: Callable[[Floats, NDArray[Any]], Floats]) -> Floats:
        centred = x - self.centre
        missing = np.isnan(centred)
        if np.count_nonzero(missing):
            centred[missing] = 0.0
            scores = multiply(self.slopes, centred) + multiply(self.missing_effects, missing)
        else:
            scores = multiply(self.slopes, centred)
        if len(self.level_effects):
            scores += self.categories.add_up(self.level_effects, x)
        scores += self.intercepts
        return scores

    def mixed(self, mixture: Floats, shifts: Floats | float = 0.0) -> Self:
        """The function whose outputs are `mixture @ scores + shifts`."""
        with np.errstate(invalid="ignore"):  # an impossible class has the intercept -inf
            intercepts = np.where(mixture != 0, mixture * self.intercepts, 0.0).sum(axis=1) + shifts
        return replace(
            self,
            intercepts=intercepts,
            slopes=mixture @ self.slopes,
            missing_effects=mixture @ self.missing_effects,
            level_effects=self.level_effects @ mixture.T,
        )

    def formula(self, output: int, terms: Terms) -> tuple[float, dict[str, float]]:
        """One output's intercept and its weight on each named term, in the data's own units."""
        slopes, effects = self.slopes[output], self.level_effects[:, output]
        cells = dict(
            zip(self.categories.columns, zip(self.categories.starts, self.categories.levels, strict=True), strict=True)
        )
        weights: dict[str, float] = {}
        for column, name in enumerate(terms.features):
            if column in cells:
                start, count = cells[column]
                weights |= {
                    terms.level(column, code): effects[start + code] for code in range(len(terms.levels[column]))
                }
                if_missing = effects[start + count]
            else:
                weights[name] = slopes[column]
                flagged = self.missing_effects[output, column]
                if_missing = flagged + slopes[column] * self.centre[column] if flagged else 0.0
            if if_missing:
                weights[terms.missing(column)] = if_missing
        intercept = self.intercepts[output] - slopes @ self.centre
        return float(intercept), {term: float(weight) for term, weight in weights.items()}


def spell_formula(subject: str, intercept: float, weights: dict[str, float]) -> str:
    lines = [
        f"  {'-' if weight < 0 else '+'} {abs(weight):.6g} * [{term}]" for term, weight in weights.items() if weight
    ]
    rest = [f"  and {len(lines) - MAX_TERMS_IN_TEXT:,} more terms"] if len(lines) > MAX_TERMS_IN_TEXT else []
    return "\n".join([f"{subject} = {intercept:.6g}", *lines[:MAX_TERMS_IN_TEXT], *rest])
