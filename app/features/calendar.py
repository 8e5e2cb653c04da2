"""What a model makes of dates, beyond their hour and weekday: the season, the trend, and the time between two."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.core.arrays import Floats
from app.core.learnt.trend import Trend
from app.features.encoders import DatetimeEncoder, JointEncoder, Output
from app.features.numeric_dates import DAY

DAYS_IN_YEAR = 365.2425
MAX_YEARS = 300  # from 1970


@dataclass(frozen=True, eq=False)
class CalendarEncoder(DatetimeEncoder, tag="calendar_encoder"):
    has_season: bool = False
    trend: Trend | None = None

    @property
    def outputs(self) -> list[Output]:
        parts = ["day of year", "season, sine", "season, cosine"] if self.has_season else []
        parts += ["day"] if self.trend else []
        return [*super().outputs, *(Output(f"{self.name} ({part})") for part in parts)]

    def transform(self, cells: Floats) -> Sequence[Floats]:
        outputs = list(super().transform(cells))
        days = _real(cells) // DAY
        if self.has_season:
            day_of_year = days % DAYS_IN_YEAR  # within a day of the calendar's
            angle = day_of_year * (2 * np.pi / DAYS_IN_YEAR)
            outputs += [day_of_year, np.sin(angle), np.cos(angle)]
        return [*outputs, self.trend.of(days)] if self.trend else outputs


@dataclass(frozen=True, eq=False)
class DateDifference(JointEncoder, tag="date_difference"):
    """In days."""

    @property
    def outputs(self) -> list[Output]:
        return [Output(f"{self.first} - {self.second} (days)")]

    def transform(self, first: Floats, second: Floats) -> Sequence[Floats]:
        return [(_real(first) - _real(second)) / DAY]


def _real(seconds: Floats) -> Floats:
    """A date such as 9999-12-31 or 0001-01-01 stands for none."""
    return np.where(np.abs(seconds) < MAX_YEARS * DAYS_IN_YEAR * DAY, seconds, np.nan)
