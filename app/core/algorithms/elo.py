"""Elo ratings. The first side wins with probability 1 / (1 + 10^(-gap / 400)), where gap is its rating minus the
other's, plus `advantage` unless the ground is neutral. After a game the ratings move by k * (result - probability).

With scores, that move is multiplied as FiveThirtyEight's NFL model does: by the log of the margin, damped when the
favourite wins, since favourites win by more. A side's first game of a season moves it back towards the
initial rating.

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
from app.core.terms import Explanation, Vocabulary

INITIAL_RATING = 1500.0  # the customary mean; only gaps matter
POINTS_PER_LOGIT = 400 / np.log(10)
# FiveThirtyEight divides a move by 1 + the winner's gap / 2200. After a huge upset, that would reach zero.
MARGIN_DAMPING_POINTS = 2200
MIN_MARGIN_DAMPING = 0.25
MAX_SIDES_IN_TEXT = 50  # keeps the text readable; `ratings` has every side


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
    ratings: Floats  # (sides,); the last two stand for an unseen side and a missing one
    seasons: Floats  # (sides,): the season of each one's latest game, or NaN

    def predict(self, x: Floats) -> Floats:
        """The probabilities of a loss and a win for the first side, shaped (games, 2)."""
        sides, season, is_home = self._unpack_games(x)
        ratings = _revert_to_mean(self.ratings[sides], self.seasons[sides], season, self.reversion)
        return _probabilities(ratings[0] - ratings[1] + self.advantage * is_home)

    def scoring_output(self, sample: Sample) -> Floats:
        forecasts: Floats = self.scoring_outputs_together([self], sample)[0]
        return forecasts

    @classmethod
    def scoring_outputs_together(cls, models: Sequence[Self], sample: Sample) -> Floats:
        """Prequential forecasts, shaped (models, games, 2): each game is forecast, and then learned from."""
        gaps, _ = cls.play(models, sample)
        return _probabilities(gaps.T)

    @classmethod
    def play(cls, models: Sequence[Self], games: Sample) -> tuple[Floats, list[Self]]:
        """Updates all of the models at once with these games, in order.

        Returns the rating gap before each game, shaped (games, models), and the updated models.
        """
        sides, season, is_home = models[0]._unpack_games(games.x)
        k, advantage, reversion = np.array([(model.k, model.advantage, model.reversion) for model in models]).T
        ratings = np.column_stack([model.ratings for model in models])  # (sides, models)
        last_seasons = models[0].seasons.copy()
        results, margins = games.y.T[..., None]  # each (games, 1)
        has_margins = not np.isnan(margins).all()
        log_margins = np.log1p(np.maximum(np.abs(margins), 1))
        winner_signs = np.sign(results - 0.5)  # 1 where the first side won, -1 where it lost
        gaps = np.empty((len(games), len(models)))
        for batch in _independent_batches(sides, len(last_seasons)):
            playing = sides[:, batch]
            before = _revert_to_mean(ratings[playing], last_seasons[playing, None], season[batch, None], reversion)
            gap = before[0] - before[1] + advantage * is_home[batch, None]
            gaps[batch] = gap
            update = k * (results[batch] - _probabilities(gap)[..., 1])
            if has_margins:
                damping = np.maximum(1 + winner_signs[batch] * gap / MARGIN_DAMPING_POINTS, MIN_MARGIN_DAMPING)
                update *= np.where(np.isnan(log_margins[batch]), 1.0, log_margins[batch] / damping)
            ratings[playing[0]] = before[0] + update
            ratings[playing[1]] = before[1] - update
            ratings[-2:] = INITIAL_RATING  # unseen and missing sides learn nothing
            last_seasons[playing] = np.where(np.isnan(season[batch]), last_seasons[playing], season[batch])
        updated = [
            replace(model, ratings=ratings[:, index].copy(), seasons=last_seasons) for index, model in enumerate(models)
        ]
        return gaps, updated

    def explain(self, terms: Vocabulary) -> Explanation:
        ratings = dict(sorted(zip(terms.levels[0], self.ratings.tolist(), strict=False), key=lambda item: -item[1]))
        lines = [f"{rating:7.1f}  {side}" for side, rating in list(ratings.items())[:MAX_SIDES_IN_TEXT]]
        return {"ratings": ratings, "text": "\n".join([f"The first side gains {self.advantage:g} points.", *lines])}

    def _unpack_games(self, x: Floats) -> tuple[Ints, Floats, Floats]:
        """The sides, shaped (2, games), each game's season or NaN, and 1 where the first side has the advantage."""
        sides = np.fmin(x[:, :2].T, len(self.ratings) - 1).astype(np.intp)
        season = np.full(len(x), np.nan) if self.season_column is None else x[:, self.season_column]
        is_home = np.ones(len(x)) if self.neutral_column is None else np.where(x[:, self.neutral_column] > 0, 0.0, 1.0)
        return sides, season, is_home


def fit(sample: Sample, candidates: Sequence[EloSettings], rng: Generator) -> list[EloModel]:
    # All candidates name the same columns.
    has_neutral = bool(candidates[0].neutral)
    has_season = bool(candidates[0].season)
    side_count = sample.levels[0] + 1
    initial_models = [
        EloModel(
            k=settings.k,
            advantage=settings.advantage,
            reversion=settings.reversion,
            neutral_column=2 if has_neutral else None,
            season_column=2 + has_neutral if has_season else None,
            ratings=np.full(side_count, INITIAL_RATING),
            seasons=np.full(side_count, np.nan),
        )
        for settings in candidates
    ]
    _, models = EloModel.play(initial_models, sample)
    return models


def _independent_batches(sides: Ints, side_count: int) -> list[Ints]:
    """The games in batches in which no side plays twice, so that a batch is one vectorised update.

    Each side's games keep their order (level scheduling), so the ratings are those of playing one game at a time.
    """
    next_batch = [0] * side_count
    batch_of_game = []
    for first, second in sides.T.tolist():
        batch = max(next_batch[first], next_batch[second])
        batch_of_game.append(batch)
        next_batch[first] = next_batch[second] = batch + 1
    if not batch_of_game:
        return []
    order = np.argsort(batch_of_game, kind="stable")
    return np.split(order, np.cumsum(np.bincount(batch_of_game))[:-1])


def _revert_to_mean(ratings: Floats, last_season: Floats, season: Floats, reversion: Floats | float) -> Floats:
    """Moves ratings towards the initial one where the season is new. A NaN season is never new, unlike with `!=`."""
    reverted: Floats = ratings + (np.abs(season - last_season) > 0) * reversion * (INITIAL_RATING - ratings)
    return reverted


def _probabilities(gaps: Floats) -> Floats:
    """Of a loss and a win for the first side, along a new last axis."""
    return softmax(gaps[..., None] * [0, 1 / POINTS_PER_LOGIT])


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
