"""The day number and the season of a table's event time. Either can carry a pattern into the future, or mislead there.

Later rows decide about the day number. Where it does not help them, a day after training counts as the same day of the
last year that training saw. Without a year to go back to, the model gets no day number at all.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.boosting import BoostingTrainer
from app.core.arrays import Floats, Ints
from app.core.learnt.columns import ColumnLearner, Learnt, target_matrix
from app.core.learnt.screening import TRIAL
from app.core.metrics.tasks import make_predictions
from app.core.sample import Sample, Split
from app.core.stored import Stored
from app.core.subsets import stratified_subset

YEAR = 364  # days, in whole weeks
MIN_SEASON_DAYS = 300  # with fewer, the day of the year would only be a trend in disguise
MIN_ROWS = 50
PARTS_OF_YEAR = 24
MAX_STEP = 1.5  # between the year's ends, in deviations of its parts' means. A steady trend makes 3.3
MAX_ROWS = 8000  # bounds the cost of the two trial fits
LATER_SHARE = 0.2
MIN_GAIN = 0.02  # of the later rows' loss


@dataclass(frozen=True, eq=False)
class Trend(Stored, tag="trend"):
    last_day: float | None = None  # later days go back by whole years. None lets them run on

    def of(self, days: Floats) -> Floats:
        if self.last_day is None:
            return days
        years: Floats = np.ceil(np.maximum(days - self.last_day, 0) / YEAR)
        return days - YEAR * years


class TrendLearner(ColumnLearner):
    def __init__(self, columns: Ints, season: Ints) -> None:
        super().__init__(columns)
        self._season = season

    def learn(self, sample: Sample, rows: Ints, rng: Generator) -> Learnt:
        days = sample.x[:, self.columns[0]]
        rows = rows[~np.isnan(days[rows])]
        trend, has_season = self._choose(sample.take(rows), rng) if len(rows) >= MIN_ROWS else (None, False)
        blank = [*([] if trend else self.columns), *([] if has_season else self._season)]
        return Learnt((trend or Trend()).of(days)[:, None], trend, blank)

    def _choose(self, sample: Sample, rng: Generator) -> tuple[Trend | None, bool]:
        """The trend, and whether the season stays."""
        last_day = float(sample.x[:, self.columns[0]].max())
        span = last_day - sample.x[:, self.columns[0]].min()
        sample = sample.take(stratified_subset(sample, MAX_ROWS, rng))
        wrapped = Trend(last_day) if span >= YEAR else None
        if span >= YEAR / (1 - LATER_SHARE):
            return Trend() if self._helps(sample, rng) else wrapped, True
        # The trial has not seen the later rows' season. Only the year's two ends can tell a season from a trend.
        if span >= MIN_SEASON_DAYS and self._comes_round(sample):
            return wrapped, True
        seasonless = sample.x.copy()
        seasonless[:, self._season] = 0
        if self._helps(sample.with_x(seasonless), rng):
            return Trend(), False
        return wrapped, span >= MIN_SEASON_DAYS

    def _comes_round(self, sample: Sample) -> bool:
        """Whether the last year ends at about the level at which it began."""
        days = sample.x[:, self.columns[0]]
        rows = np.flatnonzero(days > days.max() - YEAR)
        targets = target_matrix(sample, rows[np.argsort(days[rows])])
        means = np.array([part.mean(axis=0) for part in np.array_split(targets, min(PARTS_OF_YEAR, len(rows)))])
        return bool(np.sum((means[-1] - means[0]) ** 2) < MAX_STEP**2 * means.var(axis=0).sum())

    def _helps(self, sample: Sample, rng: Generator) -> bool:
        days = sample.x[:, self.columns[0]]
        is_later = days > np.quantile(days, 1 - LATER_SHARE)
        if not is_later.any():
            return False
        split = Split(np.flatnonzero(~is_later), np.flatnonzero(is_later))
        without = sample.x.copy()
        without[:, self.columns] = 0
        seed = rng.integers(1 << 32)
        losses = []
        for trial in (sample, sample.with_x(without)):
            [model] = BoostingTrainer(trial)(split, [TRIAL], np.random.default_rng(seed))
            losses.append(make_predictions(model.predict(trial.x[split.test]), trial, split.test).loss())
        return losses[0] < (1 - MIN_GAIN) * losses[1]
