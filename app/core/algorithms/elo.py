"""Elo ratings. The first side wins with probability 1 / (1 + 10^(-gap / 400)), where gap is its rating minus the
other's, plus `advantage` unless the ground is neutral. After a game the ratings move by k * (result - probability).

With scores, that move is multiplied as FiveThirtyEight's NFL model does: by the log of the margin, damped when the
favourite wins, since favourites win by more. A side's first game of a season moves it back towards the start.

The sample's columns are first, second, and then neutral and season where named. `y` holds the result and the margin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints, softmax
from app.core.contract import Learner, Model, Params, Settings, setting, stateless_trainer
from app.core.sample import Sample
from app.core.terms import Explanation, Terms

START = 1500.0
POINTS_PER_NAT = 400 / np.log(10)


@dataclass(frozen=True)
class EloSettings(Settings):
    first: str = setting("", "The column that names the first side, which has the advantage.")
    second: str = setting("", "The column that names the other side.")
    first_score: str = setting("", "With `second_score`: the columns of the scores. Otherwise name a `target`.")
    second_score: str = setting("", "See `first_score`.")
    season: str = setting("", "The column that names the season, if there are seasons.")
    neutral: str = setting("", "The column that is 1 or true where neither side has the advantage.")
    k: float = setting(20, "How far a game moves the ratings.", search=[10, 15, 20, 25, 32, 45, 64], ge=0, le=1000)
    advantage: float = setting(
        0, "Rating points added to the first side.", search=[0, 20, 40, 55, 70, 100], ge=-1000, le=1000
    )
    reversion: float = setting(
        1 / 3, "The share of the way back to 1500 between seasons.", search=[0, 0.15, 1 / 3, 0.5], ge=0, le=1
    )


@dataclass(frozen=True, eq=False)
class EloModel(Model, tag="elo"):
    k: float
    advantage: float
    reversion: float
    neutral_column: int | None
    season_column: int | None
    ratings: Floats  # one for each side; the last two stand for an unseen side and a missing one
    seasons: Floats  # of each side's latest game

    def predict(self, x: Floats) -> Floats:
        """The probabilities of a loss and a win for the first side."""
        sides, season, is_home = self._read(x)
        ratings = _reverted(self.ratings[sides], self.seasons[sides], season, self.reversion)
        return _probabilities(ratings[0] - ratings[1] + self.advantage * is_home)

    def assess(self, sample: Sample) -> Floats:
        forecasts: Floats = self.assess_together([self], sample)[0]
        return forecasts

    @classmethod
    def assess_together(cls, models: Sequence[Self], sample: Sample) -> Floats:
        return _probabilities(cls.play(models, sample)[0].T)

    @classmethod
    def play(cls, models: Sequence[Self], games: Sample) -> tuple[Floats, list[Self]]:
        """The gap that each model saw before each game, shaped (games, models), and the models afterwards."""
        sides, season, is_home = models[0]._read(games.x)
        k, advantage, reversion = np.array([(model.k, model.advantage, model.reversion) for model in models]).T
        ratings, seasons = np.column_stack([model.ratings for model in models]), models[0].seasons.copy()
        results, margins = games.y.T[..., None]
        sizes, winners = np.log1p(np.maximum(np.abs(margins), 1)), np.sign(results - 0.5)
        gaps, has_margins = np.empty((len(games), len(models))), not np.isnan(margins).all()
        for now in _rounds(sides, len(seasons)):
            own = sides[:, now]
            before = _reverted(ratings[own], seasons[own, None], season[now, None], reversion)
            gaps[now] = gap = before[0] - before[1] + advantage * is_home[now, None]
            move = k * (results[now] - _probabilities(gap)[..., 1])
            if has_margins:
                move *= np.where(
                    np.isnan(sizes[now]), 1.0, sizes[now] / np.maximum(1 + winners[now] * gap / 2200, 0.25)
                )
            ratings[own[0]], ratings[own[1]] = before[0] + move, before[1] - move
            ratings[-2:] = START
            seasons[own] = np.where(np.isnan(season[now]), seasons[own], season[now])
        return gaps, [
            replace(model, ratings=own.copy(), seasons=seasons) for model, own in zip(models, ratings.T, strict=True)
        ]

    def explain(self, terms: Terms) -> Explanation:
        ratings = dict(sorted(zip(terms.levels[0], self.ratings.tolist(), strict=False), key=lambda item: -item[1]))
        lines = [f"{rating:7.1f}  {side}" for side, rating in list(ratings.items())[:50]]
        return {"ratings": ratings, "text": "\n".join([f"The first side gains {self.advantage:g} points.", *lines])}

    def _read(self, x: Floats) -> tuple[Ints, Floats, Floats]:
        sides = np.fmin(x[:, :2].T, len(self.ratings) - 1).astype(np.intp)
        season = np.full(len(x), np.nan) if self.season_column is None else x[:, self.season_column]
        is_home = np.ones(len(x)) if self.neutral_column is None else np.where(x[:, self.neutral_column] > 0, 0.0, 1.0)
        return sides, season, is_home


def fit(sample: Sample, candidates: Sequence[EloSettings], rng: Generator) -> list[EloModel]:
    named, sides = candidates[0], sample.levels[0] + 1
    columns = 2 if named.neutral else None, 2 + bool(named.neutral) if named.season else None
    fresh = [
        EloModel(
            settings.k, settings.advantage, settings.reversion, *columns, np.full(sides, START), np.full(sides, np.nan)
        )
        for settings in candidates
    ]
    return EloModel.play(fresh, sample)[1]


def _rounds(sides: Ints, count: int) -> list[Ints]:
    """The games in groups that share no side, so that a group can be played at once and in the right order."""
    next_free, round_of = [0] * count, []
    for first, second in sides.T.tolist():
        round_of.append(earliest := max(next_free[first], next_free[second]))
        next_free[first] = next_free[second] = earliest + 1
    order = np.argsort(round_of, kind="stable")
    return np.split(order, np.cumsum(np.bincount(round_of))[:-1]) if round_of else []


def _reverted(ratings: Floats, last_season: Floats, season: Floats, reversion: Floats | float) -> Floats:
    reverted: Floats = ratings + (np.abs(season - last_season) > 0) * reversion * (START - ratings)
    return reverted


def _probabilities(gaps: Floats) -> Floats:
    return softmax(gaps[..., None] * [0, 1 / POINTS_PER_NAT])


def _adapt_search(params: Params, sample: Sample) -> Params:
    return {} if params.get("season") else {"reversion": 0.0}


ALGORITHM = Learner(
    name="elo",
    summary="Rates sides from a table of results, and forecasts the next game from the gap between two ratings.",
    settings=EloSettings,
    tasks=("rating",),
    trainer=stateless_trainer(fit),
    adapt_search=_adapt_search,
)
