"""The interface between the algorithms and model selection.

An `Algorithm` is a name that users can train, and offers grids of candidate `Settings`. A `Learner` is an algorithm
with a `Trainer`, which fits a whole list of candidates at once and returns a `Model` for each.

Algorithms and models go to other processes, so they must pickle: use named functions and `partial`, not lambdas.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import product
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.sample import Sample, Split, Task
from app.core.stored import Stored
from app.core.terms import Explanation, Vocabulary

Params = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Model(Stored, ABC):
    """A fitted model. Wherever it takes `x`, that is shaped (rows, features) and coded as in `Sample`."""

    @abstractmethod
    def predict(self, x: Floats) -> Floats:
        """The output, shaped (rows, outputs): a probability for each class, or one value for regression.

        No row affects another's output.
        """

    @abstractmethod
    def explain(self, terms: Vocabulary) -> Explanation:
        """The model in readable form, with `text` for a person."""

    def fitted_params(self) -> Params:
        """The values that fitting chose for settings that were left open, such as the number of trees."""
        return {}

    def neighbours(self, x: Floats) -> tuple[Ints, Floats] | None:
        """Each row's nearest training rows and their distances. None unless the model predicts from neighbours."""
        return None

    def rescaled(self, slope: float, shifts: Floats) -> "Model | None":
        """This model with its log-probabilities scaled and shifted. None if its weights cannot absorb that."""
        return None

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        """Predictions of models from one fit, shaped (models, rows, outputs). Override it where they share work."""
        return np.stack([model.predict(x) for model in models])

    def scoring_output(self, sample: Sample) -> Floats:
        """The output that the task's metrics are computed from. In classification and regression, the prediction."""
        return sample.map_blocks(self.predict)

    @classmethod
    def scoring_outputs_together(cls, models: Sequence[Self], sample: Sample) -> Floats:
        """`scoring_output` for models from one fit, shaped (models, rows, outputs)."""
        return sample.map_blocks(partial(cls.predict_together, models), axis=1)


@dataclass(frozen=True)
class Settings:
    """The base of each algorithm's settings, whose fields are declared with `setting`."""


def setting(default: Any, description: str, *, search: Sequence[Any] = (), **bounds: float) -> Any:
    """Declares a setting. `search` lists the values to try when the user gives none, simplest model first.

    `bounds` are any of `gt`, `ge`, `lt` and `le`.
    """
    metadata = {"description": description, "search": list(search or [default]), "bounds": bounds}
    return field(default=default, metadata=metadata)


SettingsT = TypeVar("SettingsT", bound=Settings)


# Fits a model for each candidate, in their order, on the training rows of a split. None means all rows.
Trainer = Callable[[Split | None, Sequence[SettingsT], Generator], Sequence[Model]]


def stateless_trainer(
    fit: Callable[[Sample, Sequence[SettingsT], Generator], Sequence[Model]],
) -> Callable[[Sample], Trainer[SettingsT]]:
    """Makes a `Learner.trainer` from a plain `fit`, for an algorithm that shares no work between splits."""
    return partial(_StatelessTrainer, fit)


@dataclass(frozen=True)
class _StatelessTrainer:
    fit: Callable[[Sample, Sequence[Any], Generator], Sequence[Model]]
    sample: Sample

    def __call__(self, split: Split | None, candidates: Sequence[Any], rng: Generator) -> Sequence[Model]:
        return self.fit(self.sample.take(split.train) if split else self.sample, candidates, rng)


class DevelopmentFit(NamedTuple):
    """What a candidate's fit on one development split found."""

    fitted_params: Params
    growth: float  # the final fit's rows over this fit's


@dataclass(frozen=True)
class Grid:
    """The candidate settings of one learner."""

    learner: "Learner[Any]"
    candidates: Sequence[Settings]
    # Stands in for the learner's trainer on the rows that the grid was made for, to reuse what that has computed.
    trainer: Callable[[Sample], Trainer[Any]] | None = None

    @property
    def fallback(self) -> Settings:
        """The candidate to use without development rows: the default settings, or else the middle of the grid."""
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
    max_development_splits: int = 5  # fewer make tuning quicker, and its choice noisier
    blends: bool = False  # it offers several learners' grids, which can be searched side by side
    # A lower bound on one fold's time on a fast core, given by algorithms that can take hours.
    min_seconds: Callable[[int, int], float] | None = None

    @abstractmethod
    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        """A grid for each learner to try. In `params`, a value fixes a setting and a list searches it."""


@dataclass(frozen=True, kw_only=True)
class Learner(Algorithm[SettingsT]):
    """An algorithm that fits models itself.

    One trainer serves a sample's development splits and its final fit, so it can prepare the features once. In a blend
    the final fit gets a new trainer, so what it needs to know from the splits must go through `adapt_final_fit`.
    A model may learn from the targets and weights of the split's training rows only. Those of the split's test rows
    may be used for early stopping.
    """

    trainer: Callable[[Sample], Trainer[SettingsT]]
    # True where fitting minimises log-loss, so that candidates can be compared before calibration.
    fits_probabilities: bool = False
    stops_early: bool = False  # early stopping needs development splits, even for a single candidate
    has_regularisation_path: bool = False  # the report shows its weights under each candidate
    # Overrides settings' default `search` lists, given the user's params and the training rows.
    adapt_search: Callable[[Params, Sample], Params] | None = None
    # The settings for the final fit, given the best candidate and its fits on the development splits.
    adapt_final_fit: Callable[[SettingsT, Sequence[DevelopmentFit]], SettingsT] | None = None

    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        if self.adapt_search:
            params = {**self.adapt_search(params, sample), **params}
        searches = [params.get(item.name, item.metadata["search"]) for item in fields(self.settings)]
        axes = [search if isinstance(search, list) else [search] for search in searches]
        candidates = [self.settings(*values) for values in product(*axes)]
        return [Grid(self, list(dict.fromkeys(candidates)))]
