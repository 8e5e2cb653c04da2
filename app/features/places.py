"""A latitude with its longitude."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from app.core.arrays import Floats
from app.core.learnt.places import NEIGHBOURS, PlaceMeans
from app.features.encoders import JointEncoder, Output
from app.tables.profile import Column

MIN_PLACES = 30
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_AXES = dict.fromkeys(["lat", "latitude"], 90) | dict.fromkeys(["lon", "lng", "long", "longitude"], 180)


@dataclass(frozen=True, eq=False)
class PlaceEncoder(JointEncoder, tag="place_encoder"):
    targets: int = 1
    means: PlaceMeans | None = None  # until it is learnt

    @property
    def outputs(self) -> list[Output]:
        kinds = [f" {number + 1}" for number in range(self.targets)] if self.targets > 1 else [""]
        name = f"{self.first}, {self.second}"
        return [Output(f"{name} (mean target{kind} of {count} nearest)") for count in NEIGHBOURS for kind in kinds]

    def transform(self, first: Floats, second: Floats) -> Sequence[Floats]:
        if self.means is None:
            return [np.zeros(len(first))] * len(self.outputs)
        return list(self.means.of(np.column_stack([first, second])).T)


def find_places(columns: Iterable[Column]) -> Iterator[tuple[str, str]]:
    """Each latitude and longitude whose names are otherwise the same, such as `shop_lat` and `shop_lon`."""
    found: dict[tuple[str, ...], dict[int, str]] = {}
    for column in columns:
        words = [word.lower() for word in _WORD.findall(column.name)]
        limit = next((_AXES[word] for word in words if word in _AXES), None)
        has_degrees = limit and column.type == "number" and column.distinct >= MIN_PLACES
        if limit and has_degrees and -limit <= float(column.min or 0) and float(column.max or 0) <= limit:
            found.setdefault(tuple(word for word in words if word not in _AXES), {})[limit] = column.name
    return ((axes[90], axes[180]) for axes in found.values() if len(axes) == 2)
