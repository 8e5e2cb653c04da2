"""A classifier's answers over two of its features, with the others held at the example row."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from app.core.arrays import Floats
from app.core.errors import InvalidInputError, NotFoundError, quoted, suggestion
from app.core.sample import Sample
from app.core.subsets import balanced_subsample
from app.features.encoders import MAX_GRID_LEVELS, Encoder, Scale
from app.registry.orm import ModelVersion
from app.registry.registry import Registry
from app.reports.explanation import explanation_of
from app.scoring.predictor import Predictor
from app.tables.profile import Notice, Value
from app.training.classes import find_label

POINTS = 600


class Axis(BaseModel):
    feature: str
    scale: Scale = Field(description="A datetime goes by its hour, in UTC.")
    values: list[Value] = Field(description=f"A category has its {MAX_GRID_LEVELS} commonest levels.")


class Point(BaseModel):
    x: Value
    y: Value
    label: Value


class Boundary(BaseModel):
    x: Axis
    y: Axis
    fixed: dict[str, Value | None] = Field(description="The other features' values.")
    classes: list[Value]
    positive_label: Value | None
    labels: list[list[Value]] = Field(description="The likeliest class: a row for each value of `y`.")
    probabilities: list[list[list[float]]] = Field(description="The same grid, with a figure for each class.")
    points: list[Point] = Field(description="A sample of training rows, in which rare classes are kept.")
    warnings: list[Notice]


def boundary(model: ModelVersion, x: str | None, y: str | None, registry: Registry) -> Boundary:
    """A feature that is not named is the most important one left."""
    predictor = registry.files.load(model.file, Predictor)
    columns = [predictor.schema.names.index(name) for name in _pair(model, x, y, registry)]
    try:
        (cells, classes), warnings = _training_rows(model, predictor, columns, registry), []
    except NotFoundError:
        cells, classes = predictor.background_rows[:, columns], []
        warnings = [Notice(code="no_points", message="The training data set was deleted, so there are no points.")]
    across, up = (
        _Ruler.over(predictor.schema.features[column], values, predictor.typical_cells[column])
        for column, values in zip(columns, cells.T, strict=True)
    )
    grid = np.tile(predictor.typical_cells, (len(up.cells), len(across.cells), 1))
    grid[..., columns[0]], grid[..., columns[1]] = np.meshgrid(across.cells, up.cells)
    probabilities = np.stack([predictor.output(row) for row in grid])
    points = zip(map(across.value, cells[:, 0].tolist()), map(up.value, cells[:, 1].tolist()), classes, strict=False)
    example = enumerate(zip(predictor.schema.names, predictor.example, strict=True))
    return Boundary(
        x=across.axis(),
        y=up.axis(),
        fixed={name: value for column, (name, value) in example if column not in columns},
        classes=list(predictor.labels),
        positive_label=model.card.positive_label,
        labels=np.array(predictor.labels, object)[probabilities.argmax(axis=2)].tolist(),
        probabilities=probabilities.tolist(),
        points=[Point(x=x, y=y, label=label) for x, y, label in points if x is not None and y is not None],
        warnings=warnings,
    )


def _pair(model: ModelVersion, x: str | None, y: str | None, registry: Registry) -> tuple[str, str]:
    features = model.card.features
    if model.card.task != "classification" or len(features) < 2:
        raise InvalidInputError("A boundary needs a classifier with two or more features.")
    for name in set(filter(None, [x, y])) - set(features):
        raise InvalidInputError(f"The model has no feature {quoted(name)}. {suggestion(name, features)}")
    if not (x and y):
        spare = (name for name in explanation_of(model.file, registry.files)["importances"] if name not in (x, y))
        return x or next(spare), y or next(spare)
    if x == y:
        raise InvalidInputError("`x` and `y` must be two different features.")
    return x, y


def _training_rows(
    model: ModelVersion, predictor: Predictor, columns: list[int], registry: Registry
) -> tuple[Floats, list[Value]]:
    table = registry.datasets.table_behind(model.card)
    features = [predictor.schema.features[column] for column in columns]
    *series, target = table.series([*(feature.name for feature in features), str(model.card.target)])
    y = target.mapped(lambda label: np.nan if (index := find_label(label, predictor.labels)) is None else index)
    cells = np.column_stack([feature.cells(own) for feature, own in zip(features, series, strict=True)])
    cells, y = cells[~np.isnan(y)], y[~np.isnan(y)].astype(np.intp)
    sample = Sample(cells, np.zeros(2, np.intp), y, np.ones(len(y)), len(predictor.labels))
    rows = balanced_subsample(sample, POINTS, np.random.default_rng(0))
    return cells[rows], [predictor.labels[index] for index in y[rows]]


@dataclass(frozen=True)
class _Ruler:
    """The cells that one feature takes in the grid."""

    feature: Encoder
    cells: Floats

    @classmethod
    def over(cls, feature: Encoder, seen: Floats, typical: float) -> "_Ruler":
        seen = seen[~np.isnan(seen)] if not np.isnan(seen).all() else np.nan_to_num([typical])
        return cls(feature, feature.grid(seen, typical))

    def axis(self) -> Axis:
        values = ["" if (value := self.value(cell)) is None else value for cell in self.cells.tolist()]
        return Axis(feature=self.feature.name, scale=self.feature.SCALE, values=values)

    def value(self, cell: float) -> Value | None:
        """None where it is missing, or off the grid."""
        return None if np.isnan(cell) else self.feature.axis_value(cell, self.cells)
