"""What is particular to JSON, Parquet and xlsx."""

import bz2
import gzip
import json
from datetime import date, datetime

import pytest

from app.core.errors import InvalidInputError, TooLargeError
from app.settings import Settings
from tests.tables.files import ingested, parquet, read, workbook

SHEET = [["a", "b"], [1, "x"], [2, "y"]]


def test_json_fields_bind_by_name_and_may_be_absent_or_mixed():
    lines = '{"b": 1, "a": "x"}\n{"a": 3.0, "b": "2.5", "c": {"d": [1]}}\n{"a": "y", "b": null}\n{}\n'
    assert list(read(lines).items()) == [
        ("b", ("number", [1, 2.5, None, None])),
        ("a", ("category", ["x", "3", "y", None])),
        ("c", ("category", [None, '{"d":[1]}', None, None])),
    ]


def test_json_names_stay_text():
    names = ["a/b", "~0", "*", "$.x", "it's", 'a"; drop', "c0", "C0", "0"]
    assert read(json.dumps([{name: f"<{name}>" for name in names}])) == {n: ("category", [f"<{n}>"]) for n in names}


def test_parquet_types_are_kept():
    query = """SELECT 7 AS n, 0.1::FLOAT AS f, 1.50::DECIMAL(9, 2) AS d, 'nan'::DOUBLE AS none, true AS ok,
        '007' AS zip, {'a': [1]} AS nested, TIMESTAMPTZ '2026-03-01 01:00:00+02' AS at, DATE '2026-03-01' AS day,
        5 AS __index_level_0__"""
    assert read(parquet(query)) == {
        "n": ("number", [7]),
        "f": ("number", [0.1]),
        "d": ("number", [1.5]),
        "none": ("number", [None]),
        "ok": ("boolean", [True]),
        "zip": ("category", ["007"]),
        "nested": ("category", ["{'a': [1]}"]),
        "at": ("datetime", ["2026-02-28T23:00:00Z"]),
        "day": ("datetime", ["2026-03-01T00:00:00Z"]),
    }


def test_parquet_bytes_are_text_where_they_can_be_and_any_nan_is_missing():
    content = parquet(
        r"""SELECT unnest([encode('Köln'), '\xFF'::BLOB]) AS city, unnest([-('nan'::DOUBLE), 0.5]) AS d,
        unnest([-('nan'::FLOAT), 2]) AS f"""
    )
    assert read(content) == {
        "city": ("category", ["Köln", r"\xFF"]),
        "d": ("number", [None, 0.5]),
        "f": ("number", [None, 2]),
    }
    assert not ingested(content)[0].warnings


def test_a_formula_without_its_value_is_refused_only_within_the_table():
    rows = [[None, "qty", "twice"], [None, 2, 4], [None, 3, "=B3*2"]]
    with pytest.raises(InvalidInputError, match="formula in cell C3 was saved without its value"):
        read(workbook(formulas=True, cover=[["=1+1"]], data=rows))
    around = [["=TODAY()"], ["item", "qty"], ["a", 2], ["b", 3], ["Total", "=SUM(B3:B4)"]]
    assert read(workbook(formulas=True, data=around, other=rows))["qty"] == ("number", [2, 3])


@pytest.mark.parametrize(
    "content",
    [
        "v,w\n1.5,a\ninf,a\n-Infinity,a\n2,a\n",
        "v,w\n1.5,a\n-nan,a\n-nan,a\n2,a\n",
        "v;w\n1,5;a\n#WERT!;a\n#DIV/0!;a\n2;a\n",
        '[{"v": 1.5}, {"v": Infinity}, {"v": "#NAME?"}, {"v": 2}]',
        parquet("SELECT unnest(['1.5', 'inf', '-inf', '2']::DOUBLE[]) AS v"),
        workbook(s=[["v"], [1.5], ["#DIV/0!"], ["#REF!"], [2]]),
    ],
    ids=["CSV", "C's NaN", "German CSV", "JSON", "Parquet", "xlsx"],
)
def test_errors_among_numbers_are_missing_and_counted(content):
    profile, rows = ingested(content)
    [warning] = profile.warnings
    assert [row["v"] for row in rows] == [1.5, None, None, 2]
    assert (warning.code, "missing: 2," in warning.message) == ("error_values", True)


def test_a_workbook_keeps_its_dates_and_its_text():
    rows = [["at", "zip", 2026], [datetime(2026, 3, 1, 14, 30), "02134", "#N/A"], [date(2026, 3, 2), 2134, 0.1]]
    assert read(workbook(data=rows)) == {
        "at": ("datetime", ["2026-03-01T14:30:00Z", "2026-03-02T00:00:00Z"]),
        "zip": ("category", ["02134", "2134"]),
        "2026": ("number", [None, 0.1]),
    }


@pytest.mark.parametrize(
    "content",
    ['[{"a": 1.234, "b": "2,5"}]', parquet("SELECT 1.234 AS a, '2,5' AS b"), workbook(s=[["a", "b"], [1.234, "2,5"]])],
    ids=["JSON", "Parquet", "xlsx"],
)
def test_a_stored_number_has_no_thousands_mark(content):
    assert read(content) == read(content, decimal=",") == {"a": ("number", [1.234]), "b": ("number", [2.5])}


def test_text_among_stored_numbers_can_settle_a_thousands_mark():
    assert read(workbook(s=[["a", "b"], [0.5, 7], ["1,390.35", "1,719"]]))["b"] == ("number", [7, 1719])


def test_the_sheet_can_be_named_and_a_choice_is_told():
    content = workbook(first=SHEET, second=[["c"], [3]])
    [warning] = ingested(content)[0].warnings
    assert (warning.code, "'second'" in warning.message) == ("other_sheets", True)
    assert read(gzip.compress(content), sheet="second") == {"c": ("number", [3])}
    with pytest.raises(InvalidInputError, match="Did you mean 'second'"):
        read(content, sheet="secnd")
    with pytest.raises(InvalidInputError, match="`sheet` is for xlsx"):
        read("a\n1\n", sheet="first")


LZO = parquet("SELECT 1 AS a").replace(b"\x18\x01a\x15\x02\x16", b"\x18\x01a\x15\x06\x16")  # in place of Snappy
BROKEN = {
    "no record with a field": "[]",
    "record 2 is not an object": '[{"a": 1}, [2]]',
    "line 3 is not an object, or repeats a field": '{"a": 1}\n\n{"a": 1, "a": 2}\n',
    "not valid on line 2, column 7": '{"a": 1}\n{"a": oops}\n{"a": 3}\n',
    "not valid on line 1": '[{"a": 1}, {"a": 2}',
    "not valid on line 1, column 1:": '```json\n[{"a": 1}]\n```\n',
    "JSON is not valid on line 1": '// payments\n{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n',
    "table inside 'rows'": '{"rows": [{"a": 1}]}',
    "'A17' on line 4 is not a number": '{"a": 1}\n{"a": 2}\n\n{"a": "A17"}\n',
    "'true' in record 3 is not a number": '[{"a": 2}, {"a": 3}, {"a": true}]',
    "'A17' in record 3": parquet("SELECT unnest(['1', '2', 'A17']) AS a"),
    "not valid Parquet": parquet("SELECT 1 AS a")[:-20],
    "arrived whole, but DuckDB cannot read.*(?i:lzo|codec)": LZO,
    "Weka's ARFF": "% Iris\n\n@RELATION iris\n@attribute size numeric\n@data\n1.5\n",
    "HTML or XML": "<html>\n<table><tr><td>a</td></tr>\n</table></html>",
    "not with gzip": bz2.compress(b"a,b\n1,2\n"),
    "no rows": parquet("SELECT 1 AS a WHERE false"),
    "'A17' in row 5": workbook(s=[[], *SHEET, ["A17", "z"]]),
    "repeats the column 'a'": workbook(s=[["a", "a"], [1, 2]]),
    "empty": workbook(s=[]),
    "not a readable xlsx": workbook(s=SHEET)[:-100],
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_refused_with_its_cause(message):
    with pytest.raises(InvalidInputError, match=message):
        read(BROKEN[message])


def test_limits_hold_once_a_file_is_unpacked():
    sheet = workbook(s=[["a"], *[["x" * 30_000]] * 50])
    for content in (sheet, parquet("SELECT repeat('x', 1000) AS a FROM range(2000)")):
        assert len(content) < 20_000
        with pytest.raises(TooLargeError, match="ODDSMITH_MAX_UPLOAD_MB"):
            read(content, Settings(max_upload_mb=1))
    with pytest.raises(TooLargeError, match="ODDSMITH_MAX_WORKBOOK_MB"):
        read(workbook(s=[[f"{n}" + "x" * 30_000] for n in range(50)]), Settings(max_workbook_mb=1))
