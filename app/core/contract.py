"""What every algorithm provides: settings, a way to fit a list of them at once, and fitted models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import product
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.sample import Sample, Split, Task
from app.core.stored import Stored
from app.core.terms import Explanation, Terms

Params = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Model(Stored, ABC):
    @abstractmethod
    def predict(self, x: Floats) -> Floats:
        """A row of output for each row: its probabilities, or its value. No row affects another's."""

    @abstractmethod
    def explain(self, terms: Terms) -> Explanation:
        """The model in readable form, with `text` for a person."""

    def found(self) -> Params:
        """The values that fitting found for settings that were left open."""
        return {}

    def neighbours(self, x: Floats) -> tuple[Ints, Floats] | None:
        """The training rows that decide each row's answer and their distances, if that is how it works."""
        return None

    def rescaled(self, slope: float, shifts: Floats) -> "Model | None":
        """This model with its log-probabilities scaled and shifted, if it can absorb that into its weights."""
        return None

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        """The predictions of models from one fit, stacked. Override it where they can share work."""
        return np.stack([model.predict(x) for model in models])

    def assess(self, sample: Sample) -> Floats:
        """What the task's metrics are computed from. With a target to predict, that is just the prediction."""
        return sample.map_blocks(self.predict)

    @classmethod
    def assess_together(cls, models: Sequence[Self], sample: Sample) -> Floats:
        return sample.map_blocks(partial(cls.predict_together, models), axis=1)


@dataclass(frozen=True)
class Settings:
    """The base of each algorithm's settings, whose fields are declared with `setting`."""


def setting(default: Any, description: str, *, search: Sequence[Any] = (), **bounds: float) -> Any:
    """One setting. `search` lists what is tried when the user names no value, simplest model first.

    `bounds` are any of `gt`, `ge`, `lt` and `le`.
    """
    about = {"description": description, "search": list(search or [default]), "bounds": bounds}
    return field(default=default, metadata=about)


SettingsT = TypeVar("SettingsT", bound=Settings)


# Fits a model for each candidate, in their order, on the training rows of a split. None means all rows.
Trainer = Callable[[Split | None, Sequence[SettingsT], Generator], Sequence[Model]]


def stateless_trainer(
    fit: Callable[[Sample, Sequence[SettingsT], Generator], Sequence[Model]],
) -> Callable[[Sample], Trainer[SettingsT]]:
    """The trainer of an algorithm whose fits have no work in common."""
    return lambda sample: (
        lambda split, candidates, rng: fit(sample.take(split.train) if split else sample, candidates, rng)
    )


@dataclass(frozen=True)
class Grid:
    """The candidate settings of one learner."""

    learner: "Learner[Any]"
    candidates: Sequence[Settings]

    @property
    def fallback(self) -> Settings:
        """What to use where there are no development rows to choose on."""
        default = self.learner.settings()
        return default if default in self.candidates else self.candidates[len(self.candidates) // 2]


@dataclass(frozen=True, kw_only=True)
class Algorithm(ABC, Generic[SettingsT]):
    """An entry of the catalogue: a name that users can train."""

    name: str
    summary: str
    settings: type[SettingsT]
    tasks: tuple[Task, ...]
    max_classes: int | None = None
    max_development_splits: int = 5
    # For so many rows and features, where it can be hours: what one fold takes on a fast core.
    min_seconds: Callable[[int, int], float] = lambda rows, features: 0.0

    @abstractmethod
    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        """What to try. In `params` a value fixes a setting and a list searches it."""


@dataclass(frozen=True, kw_only=True)
class Learner(Algorithm[SettingsT]):
    """An algorithm that fits models itself.

    One trainer serves a sample's development splits and its final fit, so it can prepare the features once.
    Only the target and weights of the rows that it is asked to fit may decide what a model learns,
    though the others may say when to stop.
    """

    trainer: Callable[[Sample], Trainer[SettingsT]]
    # True where fitting minimises log-loss, so that candidates can be compared before calibration.
    fits_probabilities: bool = False
    stops_early: bool = False  # it watches a split's test rows, and so needs development splits
    has_path: bool = False  # the report shows its coefficients under every candidate
    # Default searches that depend on the training rows, or on the settings that the user fixed.
    adapt_search: Callable[[Params, Sample], Params] = lambda params, sample: {}

    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        params = {**self.adapt_search(params, sample), **params}
        chosen = {item.name: params.get(item.name, item.metadata["search"]) for item in fields(self.settings)}
        options = [value if isinstance(value, list) else [value] for value in chosen.values()]
        return [Grid(self, list(dict.fromkeys(self.settings(*values) for values in product(*options))))]
