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
from app.core.terms import Explanation, Vocabulary

DEFAULT_VARIANCE_SHARE = 0.95
RANK_TOLERANCE = 1e-12  # a component with a smaller share of the variance is rounding
MIN_BLOCK_ROWS = 1024  # each block adds to the whole Gram matrix, which smaller ones would not repay
COLUMNS_IN_TEXT = 5  # for each component; `components` has them all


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
    mean: Floats  # (width,), of the encoded rows
    axes: Floats  # (components, width), orthonormal
    shares: Floats  # (components,): the explained variance ratios, descending

    @classmethod
    def fit(cls, sample: Sample, scale: bool) -> Self:
        """With every component, from the eigenvectors of the covariance matrix or an SVD of the rows."""
        encoder, mean, covariances = _fit_encoder_and_moments(sample, scale)
        if covariances is None:
            points = (encoder.encode(sample.x).dense - mean) * np.sqrt(sample.weights)[:, None]
            _, singular_values, axes = np.linalg.svd(points, full_matrices=False)
            variances = singular_values**2
        else:
            eigenvalues, eigenvectors = np.linalg.eigh(covariances)  # ascending
            variances = eigenvalues[::-1].clip(0)
            axes = eigenvectors.T[::-1]
        # An axis's sign is arbitrary, so make its largest loading positive.
        largest_loadings = np.take_along_axis(axes, np.abs(axes).argmax(axis=1, keepdims=True), axis=1)
        return cls(encoder, mean, axes * np.sign(largest_loadings), ratio(variances, variances.sum(), 0.0))

    def truncated(self, components: float | None) -> "PcaModel":
        """This model with only its leading components. `components` is as in `PcaSettings`."""
        count = self._component_count(components)
        return PcaModel(self.encoder, self.mean, np.ascontiguousarray(self.axes[:count]), self.shares[:count])

    def _component_count(self, components: float | None) -> int:
        if components is None:
            rank = int(np.count_nonzero(self.shares > RANK_TOLERANCE))
            return max(min(self._component_count(DEFAULT_VARIANCE_SHARE), rank - 1), 1)
        if not isinstance(components, int) and components <= 1:  # 1 is one component, and 1.0 all of the variance
            return 1 + int(np.searchsorted(self.shares.cumsum(), components))
        if components % 1:
            raise InvalidInputError(
                "`components` is a whole number, or a share of the variance up to 1.0.", field="params.components"
            )
        return int(components)

    def project(self, x: Floats) -> Floats:
        """Each row's coordinates, shaped (rows, components)."""
        coordinates: Floats = np.matvec(self.axes, self.encoder.encode(x).dense - self.mean)
        return coordinates

    def predict(self, x: Floats) -> Floats:
        """Each row's coordinates, and then its reconstruction error. Shaped (rows, components + 1)."""
        points = self.encoder.encode(x).dense - self.mean
        coordinates = np.matvec(self.axes, points)
        points -= np.vecmat(coordinates, self.axes)
        return np.column_stack([coordinates, np.sqrt(np.vecdot(points, points))])

    def scoring_output(self, sample: Sample) -> Floats:
        """Each row's reconstruction error and its distance from the mean, shaped (rows, 2)."""
        output = self.predict(sample.x)
        return np.column_stack([output[:, -1], np.sqrt(np.vecdot(output, output))])

    @classmethod
    def scoring_outputs_together(cls, models: Sequence[Self], sample: Sample) -> Floats:
        return np.stack([model.scoring_output(sample) for model in models])

    def fitted_params(self) -> Params:
        return {"components": len(self.axes)}

    def explain(self, terms: Vocabulary) -> Explanation:
        names = self.encoder.names(terms)
        lines = []
        for index, (axis, share) in enumerate(zip(self.axes, self.shares, strict=True)):
            columns = np.argsort(-abs(axis))[:COLUMNS_IN_TEXT]
            loadings = ", ".join(f"{names[column]} ({axis[column]:+.2f})" for column in columns)
            lines.append(f"PC{index + 1} explains {share:.1%}, led by {loadings}")
        return {
            "components": [dict(zip(names, axis, strict=True)) for axis in self.axes.tolist()],
            "explained_variance_ratio": self.shares.tolist(),
            "text": "\n".join(lines),
        }


def _fit_encoder_and_moments(sample: Sample, scale: bool) -> tuple[DesignEncoder, Floats, Floats | None]:
    """An encoder, and the mean and covariance matrix of the rows that it encodes.

    The matrix is None where there are more columns than rows, as an SVD of the rows is then cheaper.
    """
    if not sample.levels.any() and len(sample) >= len(sample.levels):
        # With numbers only and none missing, one pass over the raw rows gives both the scales and the covariances.
        origin = sample.x[0]
        offsets, covariances = _mean_and_covariances(sample, lambda x: x - origin)
        if not np.isnan(offsets).any():
            numbers = Standardiser.with_variances(np.arange(len(origin)), origin + offsets, covariances.diagonal())
            encoder = DesignEncoder.fit(sample, numbers, scale=scale)
            inverse_scales = encoder.numbers.inverse_scales
            return encoder, np.zeros_like(offsets), covariances * np.outer(inverse_scales, inverse_scales)
    encoder = DesignEncoder.fit(sample, scale=scale, all_dense=True)
    if encoder.width > len(sample):
        return encoder, np.average(encoder.encode(sample.x).dense, axis=0, weights=sample.weights), None
    return encoder, *_mean_and_covariances(sample, lambda x: encoder.encode(x).dense)


def _mean_and_covariances(sample: Sample, transform: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Of the transformed rows, in one pass. They must lie near zero, or the last subtraction would lose digits."""
    total_weight = sample.weights.sum()
    is_weighted = np.any(sample.weights != 1)
    width = transform(sample.x[:1]).shape[1]
    mean = np.zeros(width)
    gram = np.zeros((width, width))
    for rows in blocks(len(sample), max(BLOCK_CELLS // width, MIN_BLOCK_ROWS)):
        points = transform(sample.x[rows])
        mean += sample.weights[rows] @ points / total_weight
        if is_weighted:
            points *= np.sqrt(sample.weights[rows, None])
        gram += points.T @ points
    return mean, gram / total_weight - np.outer(mean, mean)


def _trainer(sample: Sample) -> Trainer[PcaSettings]:
    """There is no target to hold out, so every fit is on all rows, and candidates share a decomposition."""
    full_model = cache(lambda scale: PcaModel.fit(sample, scale))

    def fit(split: Split | None, candidates: Sequence[PcaSettings], rng: Generator) -> list[PcaModel]:
        return [full_model(settings.scale).truncated(settings.components) for settings in candidates]

    return fit


ALGORITHM = Learner(
    name="pca",
    summary="Sums rows up in a few numbers. It needs no target, and the reconstruction error is an anomaly score.",
    settings=PcaSettings,
    tasks=("projection",),
    trainer=_trainer,
)
