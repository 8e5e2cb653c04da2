"""The day number of a table's event time. It can carry a trend into the future, or a passing spell.

Later rows decide. Where it does not help them, a day after training counts as the same day of the last year that
training saw. Without a year to go back to, the model gets no day number at all.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.boosting import BoostingTrainer
from app.core.arrays import Floats, Ints
from app.core.learnt.columns import ColumnLearner, Learnt
from app.core.learnt.screening import TRIAL
from app.core.metrics.tasks import make_predictions
from app.core.sample import Sample, Split
from app.core.stored import Stored
from app.core.subsets import stratified_subset

YEAR = 364  # days, in whole weeks
MIN_SEASON_DAYS = 300  # with fewer, the day of the year would only be a trend in disguise
MIN_ROWS = 300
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
    def learn(self, sample: Sample, rows: Ints, rng: Generator) -> Learnt:
        days = sample.x[:, self.columns[0]]
        rows = rows[~np.isnan(days[rows])]
        trend = self._choose(sample.take(rows), days[rows], rng) if len(rows) >= MIN_ROWS else None
        return Learnt(trend.of(days)[:, None] if trend else None, trend)

    def _choose(self, sample: Sample, days: Floats, rng: Generator) -> Trend | None:
        span = np.ptp(days)
        # With about one year, the trial would not have seen the later rows' season, and take that for a trend.
        is_decidable = not MIN_SEASON_DAYS <= span < YEAR / (1 - LATER_SHARE)
        if is_decidable and self._helps(sample.take(stratified_subset(sample, MAX_ROWS, rng)), rng):
            return Trend()
        return Trend(float(days.max())) if span >= YEAR else None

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
