"""Two-step pipelines: an unsupervised stage transforms the features, and any learner is fitted on the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np

from app.core.algorithms.pca import PcaModel, PcaSettings
from app.core.arrays import Bools, Floats, Ints, ratio
from app.core.contract import Algorithm, Grid, Learner, Model, Params, Trainer
from app.core.ranges import RangeStage
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.terms import Explanation, Vocabulary

QUANTILE_SAMPLE_ROWS = 20_000  # bounds the sorting; a scaler needs only rough quantiles


@dataclass(frozen=True, eq=False)
class PcaStage(Stored, tag="pca_stage"):
    pca: PcaModel

    def transform(self, x: Floats) -> Floats:
        return self.pca.project(x)

    def output_levels(self, input_levels: Ints) -> Ints:
        return np.zeros(len(self.pca.axes), np.intp)

    def explain(self, model: Model, terms: Vocabulary) -> Explanation:
        names = [f"PC{index + 1}" for index in range(len(self.pca.axes))]
        of_pca = self.pca.explain(terms)
        of_model = model.explain(replace(terms, features=names, levels=[()] * len(names)))
        return of_pca | of_model | {"text": f"{of_model['text']}\n\n{of_pca['text']}"}


@dataclass(frozen=True, eq=False)
class AsinhScaler(Stored, tag="asinh_scaler"):
    """Robust scaling and then a soft logarithm: asinh((number - median) / spread).

    That is linear near the median and logarithmic far out, which tames outliers. The spread is the interdecile range,
    or the whole range where that is zero. Arrays are shaped (features,).
    """

    is_number: Bools
    medians: Floats
    inverse_spreads: Floats

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        stride = 1 + len(sample) // QUANTILE_SAMPLE_ROWS
        ascending = np.sort(sample.x_rows(slice(None, None, stride)), axis=0)  # NaN sorts last
        last_known = np.maximum(np.isfinite(ascending).sum(axis=0) - 1, 0)
        ranks = np.outer([0, 0.1, 0.5, 0.9, 1], last_known).astype(np.intp)
        minimum, p10, median, p90, maximum = np.nan_to_num(np.take_along_axis(ascending, ranks, axis=0))
        spreads = np.where(p90 > p10, p90 - p10, maximum - minimum)
        return cls(sample.levels == 0, median, ratio(np.ones_like(spreads), spreads, 1.0))

    def transform(self, x: Floats) -> Floats:
        return np.where(self.is_number, np.arcsinh((x - self.medians) * self.inverse_spreads), x)

    def output_levels(self, input_levels: Ints) -> Ints:
        return input_levels

    def explain(self, model: Model, terms: Vocabulary) -> Explanation:
        names = [
            f"squashed {name}" if is_number else name
            for name, is_number in zip(terms.features, self.is_number, strict=True)
        ]
        return {"text": model.explain(replace(terms, features=names))["text"]}


@dataclass(frozen=True, eq=False)
class CapStage(Stored, tag="cap_stage"):
    """For features that grow without bound: a value above its limit counts as the limit."""

    limits: Floats  # (features,), and inf where there is none

    def transform(self, x: Floats) -> Floats:
        return np.minimum(x, self.limits)

    def output_levels(self, input_levels: Ints) -> Ints:
        return input_levels

    def explain(self, model: Model, terms: Vocabulary) -> Explanation:
        explanation = model.explain(terms)
        limits = {
            name: limit for name, limit in zip(terms.features, self.limits.tolist(), strict=True) if limit < np.inf
        }
        lines = [f"{name} counts as at most {limit:.0f}." for name, limit in limits.items()]
        return explanation | {"limits": limits, "text": "\n".join([explanation["text"], "", *lines])}


Stage = PcaStage | AsinhScaler | CapStage | RangeStage


@dataclass(frozen=True, eq=False)
class StagedModel(Model, tag="staged"):
    stage: Stage
    model: Model

    def predict(self, x: Floats) -> Floats:
        return self.model.predict(self.stage.transform(x))

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        inner = [model.model for model in models]
        return inner[0].predict_together(inner, models[0].stage.transform(x))

    def fitted_params(self) -> Params:
        return self.model.fitted_params()

    def neighbours(self, x: Floats) -> tuple[Ints, Floats] | None:
        return self.model.neighbours(self.stage.transform(x))

    def rescaled(self, slope: float, shifts: Floats) -> Self | None:
        model = self.model.rescaled(slope, shifts)
        return replace(self, model=model) if model else None

    def explain(self, terms: Vocabulary) -> Explanation:
        return self.stage.explain(self.model, terms)


def staged(learner: Learner[Any], fit_stage: Callable[[Sample], Stage]) -> Learner[Any]:
    """`learner` on transformed features. A stage is fitted once for each sample, and its models share it."""
    return replace(learner, trainer=partial(_fit_stage_and_trainer, learner, fit_stage))


def _fit_stage_and_trainer(learner: Learner[Any], fit_stage: Callable[[Sample], Stage], sample: Sample) -> Trainer[Any]:
    return _staged_trainer(learner, fit_stage(sample), sample)


def _staged_trainer(learner: Learner[Any], stage: Stage, sample: Sample) -> Trainer[Any]:
    fit = learner.trainer(_transform_sample(stage, sample))
    return lambda split, candidates, rng: [StagedModel(stage, model) for model in fit(split, candidates, rng)]


@dataclass(frozen=True, kw_only=True)
class PcaPipeline(Algorithm[Any]):
    """An algorithm that is fitted on the principal components of its training rows."""

    inner: Algorithm[Any]
    pca: PcaSettings

    @classmethod
    def of(cls, inner: Algorithm[Any], pca: PcaSettings) -> Self:
        return cls(**{field.name: getattr(inner, field.name) for field in fields(Algorithm)}, inner=inner, pca=pca)

    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        stage = self._fit_stage(sample)
        return [
            Grid(staged(grid.learner, self._fit_stage), grid.candidates, partial(_staged_trainer, grid.learner, stage))
            for grid in self.inner.grids(params, _transform_sample(stage, sample))
        ]

    def _fit_stage(self, sample: Sample) -> Stage:
        return PcaStage(PcaModel.fit(sample, self.pca.scale).truncated(self.pca.components))


def _transform_sample(stage: Stage, sample: Sample) -> Sample:
    return replace(sample.with_x(sample.map_blocks(stage.transform)), levels=stage.output_levels(sample.levels))
