"""Any learner, applied to features that a stage has first transformed. A stage learns from no label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from app.core.algorithms.pca import PcaModel, PcaSettings
from app.core.arrays import Bools, Floats, Ints, ratio
from app.core.contract import Algorithm, Grid, Learner, Model, Params, Trainer
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.terms import Explanation, Terms


@dataclass(frozen=True, eq=False)
class PcaStage(Stored, tag="pca_stage"):
    pca: PcaModel

    def apply(self, x: Floats) -> Floats:
        return self.pca.project(x)

    def levels(self, before: Ints) -> Ints:
        return np.zeros(len(self.pca.axes), np.intp)

    def explain(self, model: Model, terms: Terms) -> Explanation:
        names, components = [f"PC{index + 1}" for index in range(len(self.pca.axes))], self.pca.explain(terms)
        own = model.explain(replace(terms, features=names, levels=[()] * len(names)))
        return components | own | {"text": f"{own['text']}\n\n{components['text']}"}


@dataclass(frozen=True, eq=False)
class AsinhScaler(Stored, tag="asinh_scaler"):
    """asinh((number - median) / spread) is linear near the middle and logarithmic far out, so outliers are tamed."""

    is_number: Bools
    medians: Floats
    inverse_spreads: Floats

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        ordered = np.sort(sample.x_of(slice(None, None, 1 + len(sample) // 20_000)), axis=0)
        places = np.outer([0, 0.1, 0.5, 0.9, 1], np.maximum(np.isfinite(ordered).sum(axis=0) - 1, 0)).astype(np.intp)
        least, low, median, high, most = np.nan_to_num(np.take_along_axis(ordered, places, axis=0))
        return cls(
            sample.levels == 0, median, ratio(np.ones_like(low), np.where(high > low, high - low, most - least), 1.0)
        )

    def apply(self, x: Floats) -> Floats:
        return np.where(self.is_number, np.arcsinh((x - self.medians) * self.inverse_spreads), x)

    def levels(self, before: Ints) -> Ints:
        return before

    def explain(self, model: Model, terms: Terms) -> Explanation:
        names = [
            f"squashed {name}" if number else name for name, number in zip(terms.features, self.is_number, strict=True)
        ]
        return {"text": model.explain(replace(terms, features=names))["text"]}


Stage = PcaStage | AsinhScaler


@dataclass(frozen=True, eq=False)
class StagedModel(Model, tag="staged"):
    stage: Stage
    model: Model

    def predict(self, x: Floats) -> Floats:
        return self.model.predict(self.stage.apply(x))

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        inner = [model.model for model in models]
        return inner[0].predict_together(inner, models[0].stage.apply(x))

    def found(self) -> Params:
        return self.model.found()

    def neighbours(self, x: Floats) -> tuple[Ints, Floats] | None:
        return self.model.neighbours(self.stage.apply(x))

    def rescaled(self, slope: float, shifts: Floats) -> Self | None:
        model = self.model.rescaled(slope, shifts)
        return replace(self, model=model) if model else None

    def explain(self, terms: Terms) -> Explanation:
        return self.stage.explain(self.model, terms)


def staged(learner: Learner[Any], fit_stage: Callable[[Sample], Stage]) -> Learner[Any]:
    def trainer(sample: Sample) -> Trainer[Any]:
        fit = learner.trainer(_through(stage := fit_stage(sample), sample))
        return lambda *arguments: [StagedModel(stage, model) for model in fit(*arguments)]

    return replace(learner, trainer=trainer)


@dataclass(frozen=True, kw_only=True)
class Projected(Algorithm[Any]):
    """An algorithm on the principal components of its own training rows."""

    inner: Algorithm[Any]
    step: PcaSettings

    @classmethod
    def of(cls, inner: Algorithm[Any], step: PcaSettings) -> Self:
        return cls(**{item.name: getattr(inner, item.name) for item in fields(Algorithm)}, inner=inner, step=step)

    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        def fit_stage(rows: Sample) -> Stage:
            return PcaStage(PcaModel.fit(rows, self.step.scale).keeping(self.step.components))

        whole = fit_stage(sample)
        return [
            Grid(staged(grid.learner, lambda rows: whole if rows.y is sample.y else fit_stage(rows)), grid.candidates)
            for grid in self.inner.grids(params, _through(whole, sample))
        ]


def _through(stage: Stage, sample: Sample) -> Sample:
    return replace(sample.with_x(sample.map_blocks(stage.apply)), levels=stage.levels(sample.levels))
