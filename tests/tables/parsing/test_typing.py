"""Properties of the column typing."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.errors import InvalidInputError
from app.tables import duck
from app.tables.parsing.datetimes import (
    _PLAIN_TIME,
    _YEAR_LAST,
    ORDERS,
    PLAIN_ISO,
    instant_sql,
    parse_instant,
    register_instant_parser,
)
from app.tables.parsing.values import MISSING_WORDS, spreadsheet_safe, spreadsheet_safe_sql, to_text, to_text_sql
from tests.service import csv_text
from tests.tables.files import read

few = settings(max_examples=15)
FLOATS = st.lists(st.floats(-1e14, 1e14), min_size=1, max_size=20)


def column(texts, **options):
    return read(csv_text({"v": texts, "other": ["x"] * len(texts)}), **options)["v"]


@pytest.fixture(scope="module")
def in_sql(tmp_path_factory):
    with duck.connect(tmp_path_factory.mktemp("sql")) as database:
        register_instant_parser(database)
        yield lambda sql, text: database.execute(f"SELECT {sql} FROM (SELECT ? AS text)", [text]).fetchone()[0]


@few
@given(FLOATS)
def test_every_float_comes_back_exactly(values):
    assert column([repr(value) for value in values]) == ("number", values)
    assert read(json.dumps([{"v": value} for value in values]))["v"] == ("number", values)


@pytest.mark.slow
@few
@given(FLOATS, st.lists(st.sampled_from(["", *sorted(MISSING_WORDS)]), max_size=5), st.randoms())
def test_missing_words_and_the_order_of_rows_do_not_change_a_type(values, words, random):
    cells = [(repr(value), value) for value in values] + [(word.upper(), None) for word in words]
    random.shuffle(cells)
    assert column([text for text, _ in cells]) == ("number", [value for _, value in cells])


@pytest.mark.slow
@few
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=20),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "${}", "{} €", "EUR{}"]),
)
def test_grouped_amounts_come_back_exactly(cents, marks, dress):
    texts = [dress.format(f"{value / 100:,.2f}".translate(str.maketrans(",.", marks))) for value in cents]
    assert column(texts) == ("number", [value / 100 for value in cents])


@few
@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=10),
    st.sampled_from(["%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %B %Y %H:%M", "%Y/%m/%d %H:%M"]),
)
def test_spelt_instants_come_back_exactly(moments, spelling):
    moments = [*moments, datetime(2026, 4, 13, tzinfo=UTC)]
    expected = [f"{moment:%Y-%m-%dT%H:%M}:00Z" for moment in moments]
    assert column([moment.strftime(spelling) for moment in moments]) == ("datetime", expected)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.text('0123456789.,-/:e%$ Ta"\n', max_size=10), min_size=1, max_size=6))
def test_any_column_is_refused_or_keeps_its_rows_and_its_text(texts):
    try:
        kind, values = column(texts)
    except InvalidInputError:
        return
    assert len(values) == len(texts)
    for text, value in zip(map(to_text, texts), values, strict=True):
        if kind == "category":
            assert value == (text or None)
        else:
            assert (value is None) == (not text or text in MISSING_WORDS)


@settings(max_examples=100)
@given(
    st.from_regex(PLAIN_ISO, fullmatch=True, alphabet=st.characters(codec="ascii"))
    | st.from_regex(_YEAR_LAST, fullmatch=True, alphabet=st.characters(codec="ascii"))
    | st.from_regex(_PLAIN_TIME, fullmatch=True, alphabet=st.characters(codec="ascii"))
    | st.datetimes(timezones=st.none() | st.timezones()).map(datetime.isoformat),
    st.sampled_from(ORDERS),
)
def test_a_file_and_a_request_read_an_instant_alike(in_sql, text, order):
    instant = parse_instant(text, order)
    assert in_sql(instant_sql("text", order), text) == (instant and pytest.approx(instant, rel=1e-15))


@given(st.text("=+-@1.e% \t\n\xa0u\u0308"))
def test_a_file_and_a_request_spell_text_alike(in_sql, text):
    assert in_sql(to_text_sql("text"), text) == (to_text(text) or None)
    assert in_sql(spreadsheet_safe_sql("text"), to_text(text)) == spreadsheet_safe(to_text(text))
