"""Tables of results, for `elo`: which columns are what, and the games in the order in which they were played."""

from dataclasses import replace
from functools import partial

import numpy as np

from app.core.algorithms.elo import EloSettings
from app.core.arrays import Floats, Ints
from app.core.contract import Params
from app.core.errors import InvalidInputError, did_you_mean, format_list, quoted
from app.core.model_selection.splits import ForwardFolds
from app.features.encoders import BooleanEncoder, CategoryEncoder, Encoder, fit_encoder
from app.features.schema import Schema
from app.registry.documents.training_request import TrainingRequest
from app.registry.documents.validation import NoValidation, Time
from app.tables.profile import Column
from app.tables.table import Series

COLUMN_SETTINGS = ("first", "second", "first_score", "second_score", "season", "neutral")
FOLDS = 10


class Games:
    """The roles of a table's columns, checked."""

    def __init__(self, request: TrainingRequest, columns: dict[str, Column]) -> None:
        names = EloSettings(**_named_columns(request.params, columns))
        scores = [name for name in (names.first_score, names.second_score) if name]
        _check_roles(request, names, scores)
        self._names = names
        self._target = request.target
        self.outcomes = [request.target] if request.target else scores
        for name in filter(None, [*scores, *self.outcomes, names.neutral]):
            if columns[name].type not in ("number", "boolean"):
                message = f"`elo` needs numbers in {quoted(name)}, which has the type {columns[name].type}."
                raise InvalidInputError(message, code="wrong_type", field="params")
        self.features = [name for name in (names.first, names.second, names.neutral, names.season) if name]
        self.splitter, self._time = _choose_folds(request, columns)
        self.other_columns = [*scores, *filter(None, [self._time])]

    def order(self, columns: dict[str, Series]) -> Ints:
        """The rows from the first game played to the last."""
        order = np.arange(len(columns[self._names.first].values))
        if self._time:
            if np.isnan(columns[self._time].values).any():
                message = f"Games are ordered by {quoted(self._time)}, but some have none."
                raise InvalidInputError(message, code="unordered_games")
            order = np.argsort(columns[self._time].values, kind="stable")
        season = columns.get(self._names.season)
        if season and not season.texts and (np.diff(season.values[order]) < 0).any():
            raise InvalidInputError(
                f"{quoted(season.column.name)} goes backwards. Sort the games from the oldest to the newest, "
                'or name their dates: "validation": {"method": "time", "column": ...}.',
                code="unordered_games",
            )
        return order

    def schema(self, columns: dict[str, Series]) -> Schema:
        """Both columns of sides share their levels. A forecast may leave out the season and the ground."""
        names = self._names
        sides = CategoryEncoder.fit(columns[names.first], columns[names.second])
        encoders: list[Encoder] = [sides, replace(sides, name=names.second)]
        if names.neutral:
            encoders.append(BooleanEncoder(names.neutral, optional=True))
        if names.season:
            encoders.append(replace(fit_encoder(columns[names.season]), optional=True))
        return Schema(tuple(encoders))

    def results_and_margins(self, columns: dict[str, Series]) -> Floats:
        """For each game, the first side's result (1, 0.5 or 0) and its lead in points, if that is known."""
        names = self._names
        margins = np.full(len(columns[names.first].values), np.nan)
        if names.first_score:
            margins = columns[names.first_score].values - columns[names.second_score].values
        results = columns[self._target].values if self._target else (1 + np.sign(margins)) / 2
        if not np.isin(results, [0, 0.5, 1]).all():
            message = f"The target {quoted(self._target)} must be 1, 0 or 0.5 for a tie."
            raise InvalidInputError(message, code="wrong_type", field="target")
        if (results == 0.5).all():
            raise InvalidInputError("Every game is a tie. Check which columns hold the scores.", code="constant_target")
        return np.column_stack([results, margins])


def _named_columns(params: Params, columns: dict[str, Column]) -> Params:
    named = {setting: params[setting] for setting in COLUMN_SETTINGS if params.get(setting)}
    for setting, name in named.items():
        if not isinstance(name, str) or name not in columns:
            message = f"params.{setting} must name one column. {did_you_mean(str(name), columns)}"
            raise InvalidInputError(message, code="unknown_column", field=f"params.{setting}")
    return named


def _check_roles(request: TrainingRequest, names: EloSettings, scores: list[str]) -> None:
    refusal = partial(InvalidInputError, code="invalid_params", field="params")
    if not (names.first and names.second) or names.first == names.second:
        raise refusal("`elo` needs `params.first` and `params.second`: the two columns of sides.")
    if request.features or request.exclude or request.pca:
        raise refusal("`elo` takes its columns from `params`, not `features`, `exclude` or `pca`.")
    if len(scores) == 1 or not (scores or request.target):
        raise refusal(
            "`elo` needs `params.first_score` and `params.second_score`, or a `target` that is 1 where the "
            "first side won, 0 where it lost and 0.5 for a tie."
        )


def _choose_folds(request: TrainingRequest, columns: dict[str, Column]) -> tuple[ForwardFolds, str | None]:
    """The folds, and the column that orders the games: by default the table's one column of dates."""
    refusal = partial(InvalidInputError, code="invalid_validation", field="validation")
    requested = request.validation
    if isinstance(requested, Time) and requested.column and not requested.build(columns).gap:
        return ForwardFolds(requested.folds), requested.column
    if requested and not isinstance(requested, NoValidation):
        raise refusal(
            "`elo` is scored by forecasting forward, so `validation` is `time` with a `column` and no gap, or `none`."
        )
    dates = [column.name for column in columns.values() if column.type == "datetime"]
    if len(dates) > 1:
        raise refusal(
            f'Say which of {format_list(dates)} orders the games: "validation": {{"method": "time", "column": ...}}.'
        )
    return ForwardFolds(0 if requested else FOLDS), dates[0] if dates else None
