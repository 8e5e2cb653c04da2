"""A classifier's answers over two of its features, with the others held at the example row."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from app.core.arrays import Floats
from app.core.errors import FieldError, InvalidInputError, NotFoundError, did_you_mean, quoted
from app.core.sample import Sample
from app.core.subsets import balanced_subsample
from app.features.encoders import MAX_GRID_LEVELS, Encoder, Scale
from app.features.history.history import History
from app.features.schema import Schema
from app.registry.orm import ModelVersion
from app.registry.registry import Registry
from app.reports.explanation import explanation_of
from app.scoring.predictor import Predictor
from app.strict import is_none
from app.tables.profile import Notice, Value
from app.training.classes import find_label
from app.training.data import load_evaluation_data

POINTS = 600


class Axis(BaseModel):
    feature: str
    description: str | None = Field(None, exclude_if=is_none, description="A history feature in words.")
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
    positions = [predictor.schema.names.index(name) for name in _choose_features(model, x, y, registry)]
    warnings = []
    try:
        cells, labels = _training_rows(model, predictor, positions, registry)
    except NotFoundError:
        cells = predictor.background_rows[:, positions]
        labels = []
        warnings.append(Notice(code="no_points", message="The training data set was deleted, so there are no points."))
    x_axis = _GridAxis.of(predictor, positions[0], cells[:, 0])
    y_axis = _GridAxis.of(predictor, positions[1], cells[:, 1])

    grid = np.tile(predictor.typical_cells, (len(y_axis.cells), len(x_axis.cells), 1))
    grid[..., positions[0]], grid[..., positions[1]] = np.meshgrid(x_axis.cells, y_axis.cells)
    probabilities = np.stack([predictor.output(row) for row in grid])
    points = zip(map(x_axis.value, cells[:, 0].tolist()), map(y_axis.value, cells[:, 1].tolist()), labels, strict=False)
    example = enumerate(zip(predictor.schema.names, predictor.example, strict=True))
    return Boundary(
        x=x_axis.axis(model.card.descriptions),
        y=y_axis.axis(model.card.descriptions),
        fixed={name: value for position, (name, value) in example if position not in positions},
        classes=list(predictor.labels),
        positive_label=model.card.positive_label,
        labels=np.array(predictor.labels, object)[probabilities.argmax(axis=2)].tolist(),
        probabilities=probabilities.tolist(),
        points=[Point(x=x, y=y, label=label) for x, y, label in points if x is not None and y is not None],
        warnings=warnings,
    )


def _choose_features(model: ModelVersion, x: str | None, y: str | None, registry: Registry) -> tuple[str, str]:
    features = model.card.model_features
    if model.card.task != "classification" or len(features) < 2:
        raise InvalidInputError("A boundary needs a classifier with two or more features.", code="wrong_task")
    errors = [
        FieldError(field, f"The model has no feature {quoted(name)}. {did_you_mean(name, features)}")
        for field, name in (("x", x), ("y", y))
        if name and name not in features
    ]
    if errors:
        raise InvalidInputError(errors[0].message, code="unknown_column", errors=errors)
    if not (x and y):
        spare = (name for name in explanation_of(model.file, registry.files)["importances"] if name not in (x, y))
        return x or next(spare), y or next(spare)
    if x == y:
        raise InvalidInputError("`x` and `y` must be two different features.", code="conflicting_fields", field="y")
    return x, y


def _training_rows(
    model: ModelVersion, predictor: Predictor, positions: list[int], registry: Registry
) -> tuple[Floats, list[Value]]:
    """The two features' cells in a sample of the labelled rows, and those rows' labels."""

    def class_number(label: Value) -> float:
        index = find_label(label, predictor.labels)
        return np.nan if index is None else index

    table = registry.datasets.training_table(model.card)
    schema = Schema(tuple(predictor.schema.features[position] for position in positions))
    if history := model.card.history:
        data = load_evaluation_data(table, predictor, model.card.lineage.request, None, None, History.table_values)
        columns = [data.columns[name] for name in schema.names]
        classes = data.sample.y
        is_trained_on = np.argsort(np.argsort(np.asarray(data.sample.keys))) >= history.warm_up_rows
    else:
        *columns, target = table.series([*schema.names, str(model.card.target)])
        classes = target.map(class_number)
        is_trained_on = ~np.isnan(classes)
    cells = schema.cells(columns)[is_trained_on]
    y = classes[is_trained_on].astype(np.intp)
    sample = Sample(cells, np.zeros(2, np.intp), y, np.ones(len(y)), len(predictor.labels))
    rows = balanced_subsample(sample, POINTS, np.random.default_rng(0))
    return cells[rows], [predictor.labels[index] for index in y[rows]]


@dataclass(frozen=True)
class _GridAxis:
    """The cells that one feature takes in the grid."""

    feature: Encoder
    cells: Floats

    @classmethod
    def of(cls, predictor: Predictor, position: int, seen: Floats) -> "_GridAxis":
        feature = predictor.schema.features[position]
        typical = predictor.typical_cells[position]
        known = seen[~np.isnan(seen)]
        return cls(feature, feature.grid(known if len(known) else np.nan_to_num([typical]), typical))

    def axis(self, descriptions: dict[str, str]) -> Axis:
        values = ["" if (value := self.value(cell)) is None else value for cell in self.cells.tolist()]
        name = self.feature.name
        return Axis(feature=name, description=descriptions.get(name), scale=self.feature.SCALE, values=values)

    def value(self, cell: float) -> Value | None:
        """None where it is missing, or off the grid."""
        return None if np.isnan(cell) else self.feature.axis_value(cell, self.cells)
