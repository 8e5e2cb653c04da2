"""The user's words for what the core knows only by number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Explanation = dict[str, Any]  # JSON values


@dataclass(frozen=True)
class Terms:
    features: Sequence[str]
    levels: Sequence[Sequence[str]]  # for each feature; a code beyond them stands for unseen levels
    classes: Sequence[str]
    positive: int | None
    target: str

    def level(self, feature: int, code: int) -> str:
        return f"{self.features[feature]}={self.levels[feature][code]}"

    def missing(self, feature: int) -> str:
        return f"{self.features[feature]} is missing"
