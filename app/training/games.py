"""Tables of results, for `elo`: which columns are what, and the games in the order in which they were played."""

from dataclasses import replace

import numpy as np

from app.core.algorithms.elo import EloSettings
from app.core.arrays import Floats, Ints
from app.core.contract import Params
from app.core.errors import InvalidInputError, listed, quoted, suggestion
from app.core.model_selection.splits import ForwardFolds
from app.features.encoders import BooleanEncoder, CategoryEncoder, fit_encoder
from app.features.schema import Schema
from app.registry.documents.training_request import TrainingRequest
from app.registry.documents.validation import NoValidation, Time
from app.tables.profile import Column
from app.tables.table import Series

COLUMN_SETTINGS = ("first", "second", "first_score", "second_score", "season", "neutral")
FOLDS = 10


class Games:
    def __init__(self, request: TrainingRequest, columns: dict[str, Column]) -> None:
        self._named = named = EloSettings(**_named_columns(request.params, columns))
        if not (named.first and named.second) or named.first == named.second:
            raise InvalidInputError("`elo` needs `params.first` and `params.second`: the two columns of sides.")
        if request.features or request.exclude or request.pca:
            raise InvalidInputError("`elo` takes its columns from `params`, not `features`, `exclude` or `pca`.")
        scores = [name for name in (named.first_score, named.second_score) if name]
        if len(scores) == 1 or not (scores or request.target):
            raise InvalidInputError(
                "`elo` needs `params.first_score` and `params.second_score`, or a `target` that is 1 where the "
                "first side won, 0 where it lost and 0.5 for a tie."
            )
        self._target, self.outcomes = request.target, [request.target] if request.target else scores
        for name in [*scores, *self.outcomes, *filter(None, [named.neutral])]:
            if columns[name].type not in ("number", "boolean"):
                raise InvalidInputError(
                    f"`elo` needs numbers in {quoted(name)}, which has the type {columns[name].type}."
                )
        self.features = [name for name in (named.first, named.second, named.neutral, named.season) if name]
        self.validation, self._time = _validation(request, columns)
        self.other_columns = [*scores, *filter(None, [self._time])]

    def order(self, columns: dict[str, Series]) -> Ints:
        count = len(columns[self._named.first].values)
        if self._time and np.isnan(columns[self._time].values).any():
            raise InvalidInputError(f"Games are ordered by {quoted(self._time)}, but some have none.")
        order = np.argsort(columns[self._time].values, kind="stable") if self._time else np.arange(count)
        season = columns.get(self._named.season)
        if season and not season.texts and (np.diff(season.values[order]) < 0).any():
            raise InvalidInputError(
                f"{quoted(season.column.name)} goes backwards. Sort the games from the oldest to the newest, "
                'or name their dates: "validation": {"method": "time", "column": ...}.'
            )
        return order

    def schema(self, columns: dict[str, Series]) -> Schema:
        """Both columns of sides share their levels. A forecast may leave out the season and the ground."""
        first, second, *rest = (columns[name] for name in self.features)
        sides = CategoryEncoder.fit(first, second)
        others = [
            BooleanEncoder.fit(own) if own.column.name == self._named.neutral else fit_encoder(own) for own in rest
        ]
        optional = [replace(encoder, optional=True) for encoder in others]
        return Schema((sides, replace(sides, name=second.column.name), *optional))

    def results_and_margins(self, columns: dict[str, Series]) -> Floats:
        named = self._named
        margins = np.full(len(columns[named.first].values), np.nan)
        if named.first_score:
            margins = columns[named.first_score].values - columns[named.second_score].values
        results = columns[self._target].values if self._target else (1 + np.sign(margins)) / 2
        if not np.isin(results, [0, 0.5, 1]).all():
            raise InvalidInputError(f"The target {quoted(self._target)} must be 1, 0 or 0.5 for a tie.")
        if (results == 0.5).all():
            raise InvalidInputError("Every game is a tie. Check which columns hold the scores.")
        return np.column_stack([results, margins])


def _named_columns(params: Params, columns: dict[str, Column]) -> Params:
    named = {setting: params[setting] for setting in COLUMN_SETTINGS if params.get(setting)}
    for setting, name in named.items():
        if not isinstance(name, str) or name not in columns:
            raise InvalidInputError(f"params.{setting} must name one column. {suggestion(str(name), columns)}")
    return named


def _validation(request: TrainingRequest, columns: dict[str, Column]) -> tuple[ForwardFolds, str | None]:
    """The folds, and the column that orders the games: by default the table's one column of dates."""
    asked = request.validation
    if isinstance(asked, Time) and asked.column and not asked.build(columns).gap:
        return ForwardFolds(asked.folds), asked.column
    if asked and not isinstance(asked, NoValidation):
        raise InvalidInputError(
            "`elo` is scored by forecasting forward, so `validation` is `time` with a `column` and no gap, or `none`."
        )
    dates = [column.name for column in columns.values() if column.type == "datetime"]
    if len(dates) > 1:
        raise InvalidInputError(
            f'Say which of {listed(dates)} orders the games: "validation": {{"method": "time", "column": ...}}.'
        )
    return ForwardFolds(0 if asked else FOLDS), dates[0] if dates else None
