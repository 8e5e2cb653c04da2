"""Any algorithm, applied to principal components that are found within its own training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from app.core.algorithms.pca import PcaModel, PcaSettings
from app.core.arrays import Floats
from app.core.contract import Algorithm, Grid, Learner, Model, Params, Trainer
from app.core.sample import Sample
from app.core.terms import Explanation, Terms


@dataclass(frozen=True, eq=False)
class ProjectedModel(Model):
    projection: PcaModel
    model: Model

    def predict(self, x: Floats) -> Floats:
        return self.model.predict(self.projection.project(x))

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        inner = [model.model for model in models]
        return inner[0].predict_together(inner, models[0].projection.project(x))

    def rescaled(self, slope: float, shifts: Floats) -> Self | None:
        model = self.model.rescaled(slope, shifts)
        return replace(self, model=model) if model else None

    def explain(self, terms: Terms) -> Explanation:
        names = [f"PC{index + 1}" for index in range(len(self.projection.axes))]
        components = self.projection.explain(terms)
        own = self.model.explain(replace(terms, features=names, levels=[()] * len(names)))
        return components | own | {"text": f"{own['text']}\n\n{components['text']}"}


@dataclass(frozen=True, kw_only=True)
class Projected(Algorithm[Any]):
    inner: Algorithm[Any]
    step: PcaSettings

    @classmethod
    def of(cls, inner: Algorithm[Any], step: PcaSettings) -> Self:
        return cls(
            name=inner.name, summary=inner.summary, settings=inner.settings, tasks=inner.tasks, inner=inner, step=step
        )

    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        @lru_cache(maxsize=1)
        def project(rows: Sample) -> tuple[PcaModel, Sample]:
            projection = PcaModel.fit(rows, self.step.scale).keeping(self.step.components)
            return projection, replace(
                rows, x=projection.project(rows.x), levels=np.zeros(len(projection.axes), np.intp)
            )

        def wrap(learner: Learner[Any]) -> Learner[Any]:
            def trainer(rows: Sample) -> Trainer[Any]:
                projection, projected = project(rows)
                fit = learner.trainer(projected)
                return lambda *arguments: [ProjectedModel(projection, model) for model in fit(*arguments)]

            return replace(learner, trainer=trainer)

        return [Grid(wrap(grid.learner), grid.candidates) for grid in self.inner.grids(params, project(sample)[1])]
