"""Principal components: the orthogonal directions along which the prepared features vary most."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, blocks, ratio
from app.core.contract import Learner, Model, Params, Settings, Trainer, setting
from app.core.errors import InvalidInputError
from app.core.preparation import BLOCK_CELLS, DesignEncoder, Standardiser
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Terms

USUAL_SHARE = 0.95


@dataclass(frozen=True)
class PcaSettings(Settings):
    components: int | float | None = setting(
        None,
        "How many to keep, or a share of the variance up to 1.0. By default 0.95, but never all of it, "
        "which would leave no error to flag anomalies with.",
        gt=0,
        le=10_000,
    )
    scale: bool = setting(True, "Standardise numbers, so that their units do not decide the directions.")


@dataclass(frozen=True, eq=False)
class PcaModel(Model, tag="pca"):
    encoder: DesignEncoder
    mean: Floats
    axes: Floats  # (components, width)
    shares: Floats  # of the variance

    @classmethod
    def fit(cls, sample: Sample, scale: bool) -> Self:
        """With every component."""
        encoder, mean, covariances = _covariances(sample, scale)
        if covariances is None:
            points = (encoder.encode(sample.x).dense - mean) * np.sqrt(sample.weights)[:, None]
            _, spreads, axes = np.linalg.svd(points, full_matrices=False)
            variances = spreads**2
        else:
            ascending, columns = np.linalg.eigh(covariances)
            variances, axes = ascending[::-1].clip(0), columns.T[::-1]
        largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1, keepdims=True), axis=1)
        return cls(encoder, mean, axes * np.sign(largest), ratio(variances, variances.sum(), 0.0))

    def keeping(self, components: float | None) -> "PcaModel":
        if components is not None and components > 1 and components % 1:
            raise InvalidInputError("`components` is a whole number, or a share of the variance up to 1.0.")
        if isinstance(components, int) or (components or 0) > 1:
            count = int(components or 0)
        else:
            count = 1 + int(np.searchsorted(self.shares.cumsum(), components or USUAL_SHARE))
        if components is None:
            count = max(min(count, int(np.count_nonzero(self.shares > 1e-12)) - 1), 1)
        return PcaModel(self.encoder, self.mean, np.ascontiguousarray(self.axes[:count]), self.shares[:count])

    def project(self, x: Floats) -> Floats:
        coordinates: Floats = np.matvec(self.axes, self.encoder.encode(x).dense - self.mean)
        return coordinates

    def predict(self, x: Floats) -> Floats:
        """Each row's coordinates, then its distance from the point that they describe."""
        points = self.encoder.encode(x).dense - self.mean
        coordinates = np.matvec(self.axes, points)
        points -= np.vecmat(coordinates, self.axes)
        return np.column_stack([coordinates, np.sqrt(np.vecdot(points, points))])

    def assess(self, sample: Sample) -> Floats:
        output = self.predict(sample.x)
        return np.column_stack([output[:, -1], np.sqrt(np.vecdot(output, output))])

    @classmethod
    def assess_together(cls, models: Sequence[Self], sample: Sample) -> Floats:
        return np.stack([model.assess(sample) for model in models])

    def found(self) -> Params:
        return {"components": len(self.axes)}

    def explain(self, terms: Terms) -> Explanation:
        names = self.encoder.names(terms)
        lines = [
            f"PC{index + 1} explains {share:.1%}, led by "
            + ", ".join(f"{names[j]} ({axis[j]:+.2f})" for j in np.argsort(-abs(axis))[:5])
            for index, (axis, share) in enumerate(zip(self.axes, self.shares, strict=True))
        ]
        return {
            "components": [dict(zip(names, axis, strict=True)) for axis in self.axes.tolist()],
            "explained_variance_ratio": self.shares.tolist(),
            "text": "\n".join(lines),
        }


def _covariances(sample: Sample, scale: bool) -> tuple[DesignEncoder, Floats, Floats | None]:
    """An encoder, and its design's mean and covariances. With more columns than rows, an SVD is cheaper than those."""
    if not sample.levels.any() and len(sample) >= len(sample.levels):  # one pass does, unless a number is missing
        shift, covariances = _moments(sample, lambda x: x - sample.x[0])
        if not np.isnan(shift).any():
            numbers = Standardiser.with_variances(np.arange(len(shift)), sample.x[0] + shift, covariances.diagonal())
            encoder = DesignEncoder.fit(sample, numbers, scale=scale)
            return encoder, np.zeros_like(shift), covariances * np.outer(*[encoder.numbers.inverse_scales] * 2)
    encoder = DesignEncoder.fit(sample, scale=scale, all_dense=True)
    if encoder.width > len(sample):
        return encoder, np.average(encoder.encode(sample.x).dense, axis=0, weights=sample.weights), None
    return encoder, *_moments(sample, lambda x: encoder.encode(x).dense)


def _moments(sample: Sample, place: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """The mean and covariances of the placed rows, which must lie near zero lest their products cancel."""
    total, is_even, width = sample.weights.sum(), np.all(sample.weights == 1), place(sample.x[:1]).shape[1]
    mean, products = np.zeros(width), np.zeros((width, width))
    for rows in blocks(len(sample), max(BLOCK_CELLS // width, 1024)):
        points = place(sample.x[rows])
        mean += sample.weights[rows] @ points / total
        if not is_even:
            points *= np.sqrt(sample.weights[rows, None])
        products += points.T @ points
    return mean, products / total - np.outer(mean, mean)


def _trainer(sample: Sample) -> Trainer[PcaSettings]:
    """There is no target to hold out, so every fit is on all rows."""
    whole = cache(lambda scale: PcaModel.fit(sample, scale))

    def fit(split: Split | None, candidates: Sequence[PcaSettings], rng: Generator) -> list[PcaModel]:
        return [whole(settings.scale).keeping(settings.components) for settings in candidates]

    return fit


ALGORITHM = Learner(
    name="pca",
    summary="Sums rows up in a few numbers. It needs no target, and the reconstruction error is an anomaly score.",
    settings=PcaSettings,
    tasks=("projection",),
    trainer=_trainer,
)
