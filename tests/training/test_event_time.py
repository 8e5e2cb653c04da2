import numpy as np
import pytest

from app.settings import Settings
from app.tables.ingest import ingest
from app.tables.options import ReadOptions
from app.training.event_time import find_event_time
from tests.service import csv_text

ROWS, DAY, NOW = 1500, 86_400, 1_780_000_000
rng = np.random.default_rng(0)


def dates(seconds, unit="s"):
    return np.datetime_as_string(np.asarray(seconds).astype("datetime64[s]"), unit=unit)


def years_ago(least, most):
    return dates(NOW - rng.uniform(least, most, ROWS) * 365 * DAY, "D")


SECONDS = NOW + rng.integers(30 * DAY, size=ROWS)
EVENT, LATER = dates(SECONDS), dates(SECONDS + rng.integers(3 * DAY, size=ROWS))
BIRTH, OPENED, DECADES = years_ago(18, 80), years_ago(0, 5), years_ago(0, 40)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"birth_date": BIRTH, "account_created": OPENED, "settledAt": LATER, "paid_at": EVENT}, "paid_at"),
        ({"d1": BIRTH, "d2": OPENED, "d3": EVENT}, "d3"),
        ({"signup_time": EVENT, "updated_at": LATER, "Zeitpunkt": EVENT}, "Zeitpunkt"),
        ({"exported": dates(NOW + DAY * (SECONDS % 2)), "when": dates(SECONDS, "D")}, "when"),
        ({"when": ["1970-01-01T00:00:00", *EVENT[1:]]}, "when"),
        ({"when": ["", *EVENT[1:]]}, "when"),
        ({"date": DECADES}, "date"),
        ({"x": np.sort(DECADES)}, "x"),
        ({"signup_time": EVENT}, "signup_time"),
        ({"unix_time": SECONDS, "balance": SECONDS}, "unix_time"),
        ({"timestamp": SECONDS * 1000}, "timestamp"),
        ({"date": [day.replace("-", "") for day in dates(SECONDS, "D")]}, "date"),
        ({"Time": np.sort(SECONDS - NOW)}, "Time"),
        ({"dob": years_ago(18, 22)}, None),
        ({"DateOfBirth": np.sort(BIRTH)}, None),
        ({"x": BIRTH}, None),
        ({"date_first_hired": DECADES, "member_since": OPENED}, None),
        ({"card_expiry": years_ago(-3, 0), "last_payment_date": EVENT}, None),
        ({"chargeback_date": np.where(rng.random(ROWS) < 0.1, LATER, "")}, None),
        ({"date": dates([NOW] * ROWS)}, None),
        ({"time": [f"1970-01-01T{moment[11:]}" for moment in EVENT]}, None),
        ({"delivery_time": SECONDS - NOW, "salary": rng.integers(40_000, 50_000, ROWS), "phone": SECONDS}, None),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else None,
)
def test_the_event_time_is_told_from_other_dates(columns, expected, tmp_path):
    (tmp_path / "upload").write_text(csv_text(columns | {"y": SECONDS % 2}))
    profile = ingest(tmp_path / "upload", tmp_path / "table", ReadOptions(), Settings())
    assert find_event_time(profile.columns, profile.rows) == expected
