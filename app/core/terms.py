"""The names of features, levels and classes, for explanations. The core otherwise knows them only by index."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Explanation = dict[str, Any]  # JSON values


@dataclass(frozen=True)
class Vocabulary:
    features: Sequence[str]
    levels: Sequence[Sequence[str]]  # for each feature; a code beyond them stands for unseen levels
    classes: Sequence[str]
    positive: int | None  # an index into `classes`
    target: str

    def level(self, feature: int, code: int) -> str:
        """The name of a level's one-hot column."""
        return f"{self.features[feature]}={self.levels[feature][code]}"

    def missing(self, feature: int) -> str:
        """The name of a feature's missing indicator."""
        return f"{self.features[feature]} is missing"
