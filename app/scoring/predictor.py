"""What a model file holds: all that it takes to get from users' values to an answer."""

from dataclasses import dataclass

from app.core.contract import Model
from app.core.stored import Stored
from app.tables.profile import Value
from app.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class Predictor(Stored):
    schema: Schema
    model: Model
    labels: tuple[Value, ...]  # each class as the data gave it
    positive: int | None
    example: tuple[Value | None, ...]  # a typical row
