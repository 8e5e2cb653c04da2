"""Values that look like something else: 4.400 € is no fraction, and 3.5.26 may be a date or a version."""

import random
from datetime import date, timedelta

import pytest

from app.core.errors import InvalidInputError
from tests.service import csv_text, refused
from tests.tables.files import read


def column(texts, name="v", beside="x", **options):
    return read(csv_text({name: texts, "other": [beside] * len(texts)}), **options)[name]


def dotted(first, offsets, form="{0.day}.{0.month}.{0:%y}"):
    days = [date.fromisoformat(first) + timedelta(days=offset) for offset in offsets]
    return [form.format(day) for day in days], [f"{day}T00:00:00Z" for day in days]


@pytest.mark.parametrize("beside", ["x", "0.25"])
@pytest.mark.parametrize("form", ["{} €", "€{}", "EUR {}", "${}", "£{}"])
def test_money_with_three_digits_after_a_point_asks_for_the_mark(form, beside):
    with pytest.raises(InvalidInputError) as refusal:
        column([form.format("950"), form.format("4.400")], beside=beside)
    assert (refusal.value.code, refusal.value.errors[0].field) == ("ambiguous_decimal", "decimal")


@pytest.mark.parametrize(
    ("texts", "settings", "expected"),
    [
        (["R$ 4.400", "R$ 950", "-R$ 12.900"], {}, [4400, 950, -12900]),
        (["R$ 4.400"], {"beside": "0.25"}, [4400]),
        (["₺4.400"], {}, [4400]),
        (["R$ 4.400"], {"decimal": "."}, [4.4]),
        (["4.400 €"], {"decimal": ","}, [4400]),
        (["4.400 €", "1.200.000 €"], {}, [4400, 1_200_000]),
        (["$3.459", "$3.5"], {}, [3.459, 3.5]),
        (["4.400%"], {}, [0.044]),
    ],
)
def test_the_currency_the_column_or_the_option_settles_the_mark(texts, settings, expected):
    assert column(texts, **settings) == ("number", expected)


def test_decimal_commas_elsewhere_make_the_point_a_thousands_mark():
    assert read("a;b\n4.400 €;0,5\n")["a"] == ("number", [4400])
    assert read("a;b\nR$ 4.400;x\n")["a"] == ("number", [4400])


def test_a_training_file_with_points_does_not_make_money_a_fraction(server):
    amounts = [f"{n}.25" for n in range(60)]
    model = server.train({"amount": amounts, "y": ["no", "no", "yes"] * 20})
    response = server.post(f"/v1/models/{model}/predict-file", content="amount\n4.400 €\n")
    assert "decimal=" in refused(response, 422)


@pytest.mark.parametrize(
    ("texts", "instants"),
    [
        dotted("2026-05-03", range(20)),
        dotted("2025-12-29", range(6)),
        dotted("2026-01-05", range(0, 400, 7)),
        dotted("2023-01-01", random.Random(0).sample(range(1200), 15)),
        dotted("2026-05-03", range(40), "{0.month}.{0.day}.{0:%y}"),
        dotted("2026-05-03", range(40), "{0.day}.{0.month}.{0:%y}."),
    ],
)
def test_dotted_dates_are_told_by_their_values(texts, instants):
    assert column(texts, "zeitpunkt") == ("datetime", instants)


@pytest.mark.parametrize(
    "texts",
    [["3.5.26", "4.5.26", "n/a", "7.5.26"], [f"1.{month}.{year}" for year in (25, 26) for month in range(1, 13)]],
)
def test_dotted_dates_ask_for_an_order_that_they_do_not_show(texts):
    with pytest.raises(InvalidInputError) as refusal:
        column(texts, "when")
    assert refusal.value.code == "ambiguous_date_order"


@pytest.mark.parametrize(
    "texts",
    [
        ["3.5.26"] * 3,
        ["3.5.26", "3.5.27", "3.5.28"],
        ["3.8.10", "3.9.18", "3.10.12", "3.11.11", "3.12.10"],
        ["4.19.12", "5.15.90", "6.1.55", "5.4.26"],
        ["3.5.26", "4.5.26", "4.0.26"],
        ["13.5.26", "5.14.26"],
        [f"{major}.{minor}.{patch}" for major in (1, 2, 3) for minor in range(1, 10) for patch in (10, 11, 12)],
    ],
)
def test_versions_stay_text(texts):
    assert column(texts * 2, "client") == ("category", texts * 2)
