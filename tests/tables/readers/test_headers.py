"""Headers that are absent, unusual or repeated."""

import pytest

from app.core.errors import InvalidInputError
from tests.tables.files import ingested, read, workbook

HEADERLESS = [
    '3/14/26,Corner Cafe,4.50,debit\n3/15/26,Book Shop,"1,200.00",debit\n3/16/26,Salary,900.00,credit\n',
    "alice,DE,$12.00\nbob,US,$7.50\ncarol,FR,$3.00\n",
    "a; b,5,0.5\nc; d,7,0.25\ne; f,6,0.75\n",
    "a;b;1,5\nc;d;2,5\ne;f;0,5\n",
    "1,25,300\n2,31,120\n3,19,450\n",
    "alice,2000\nbob,1500\ncarol,2600\n",
    "alice,n/a,true\nbob,3,false\ncarol,4,true\n",
    "red,round,edible\nred,flat,poisonous\nbrown,round,edible\n",
    "2026-03-01\n2026-03-02\n2026-03-03\n",
]


@pytest.mark.parametrize("content", HEADERLESS)
def test_a_first_row_of_data_is_refused_until_the_columns_are_numbered(content):
    with pytest.raises(InvalidInputError, match=r"looks like data.*`header=false`"):
        read(content)
    profile, rows = ingested(content, header=False)
    assert (profile.columns[0].name, len(rows)) == ("column_1", 3)


@pytest.mark.parametrize(
    "content",
    [
        "country,2019,2020\nDE,1900,2100\nFR,2200,1800\n",
        "country,2021,2020,2019\nDE,5,6,7\nFR,8,9,1\n",
        "country,2024\nDE,3.5\nFR,1.5\n",
        "0,1,2\n5,3,1\n4,3,0\n",
        "0,1\n0.5,0.25\n0.75,0.5\n",
        "sample,400.5,410.2,433.0\na,0.1,0.2,0.3\nb,0.2,0.1,0.4\n",
        "shop,2026-01-01,2026-02-01\na,1,2\nb,3,4\n",
        "text,spam\nhello,ham\nbuy,spam\n",
    ],
)
def test_names_may_be_years_positions_dates_or_levels(content):
    assert list(read(content)) == content.partition("\n")[0].split(",")


def test_numbered_columns_work_with_other_options_and_formats():
    table = {"column_1": ("category", ["1", "2"]), "column_2": ("number", [0.5, 7])}
    for content in ("Title\n1,0.5\n2,7\n", workbook(s=[["Title"], [1, 0.5], [2, 7]])):
        assert read(content, header=False, skip_rows=1, types=["column_1:category"]) == table
    with pytest.raises(InvalidInputError, match="Most rows have 2 columns, but line 1 has 1"):
        read("Title\n1,0.5\n2,7\n", header=False)
    with pytest.raises(InvalidInputError, match="is for CSV and xlsx"):
        read('[{"a": 1}]', header=False)


@pytest.mark.parametrize(
    "export",
    ["a,y\n1.5,no\n", "city,y\nBonn,no\n", '\ufeff"a","y"\r\n"1.5","no"\r\n', ",a , y\n7,1.5,no\n", "k,2019\nx,0.5\n"],
)
def test_the_headers_of_joined_exports_are_left_out(export):
    profile, rows = ingested(export * 3)
    [warning] = profile.warnings
    assert rows == [rows[0]] * 3
    assert (warning.code, warning.message.endswith(": 2.")) == ("repeated_header", True)


def test_lines_are_still_counted_past_a_repeated_header():
    with pytest.raises(InvalidInputError, match="'A17' on line 5"):
        read("a,y\n1,no\na,y\n2,no\nA17,no\n")


def test_a_row_that_may_be_data_is_never_taken_for_a_repeated_header():
    assert read("word\nthe\nword\n")["word"][1] == ["the", "word"]
    assert read("0,1\n0,1\n1,1\n", skip_rows=0)["0"][1] == [0, 1]
