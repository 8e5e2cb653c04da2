import gzip

import pytest

from app.core.errors import InvalidInputError, TooLargeError
from app.settings import MEGABYTE, Settings
from tests.marks import slow
from tests.service import csv_text
from tests.tables.files import ingested, read, saved_ways


def column(texts, name="v", **options):
    return read(csv_text({name: texts, "other": ["x"] * len(texts)}), **options)[name]


CLEAN = "city,amount,ok\nZürich,12.5,true\nO'Fallon,,false\nMálaga,3,\n"
TABLE = {
    "city": ("category", ["Zürich", "O'Fallon", "Málaga"]),
    "amount": ("number", [12.5, None, 3]),
    "ok": ("boolean", [True, False, None]),
}
SAVED_AS = saved_ways([dict(zip(TABLE, row, strict=True)) for row in zip(*(v for _, v in TABLE.values()), strict=True)])


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_table(way):
    assert read(SAVED_AS[way]) == TABLE


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1", "", "3"], ("number", [1, None, 3])),
        (["1.5", "n/a", "NULL", "?", "-", "NaN"], ("number", [1.5, *[None] * 5])),
        (["1,234.50", "$12.00", " 12 ", "($3.20)", "-$4"], ("number", [1234.5, 12, 12, -3.2, -4])),
        (["1.234,50", "7,5 €", "1 000"], ("number", [1234.5, 7.5, 1000])),
        (["$4,400", "$12,900", "$950"], ("number", [4400, 12900, 950])),
        (["-£1,250", "(£2,000)"], ("number", [-1250, -2000])),
        (["inf", "sup", "#REF!"], ("category", ["inf", "sup", "#REF!"])),
        (["12%", "12.3 %"], ("number", [0.12, 0.123])),
        (["1.234", "5.678"], ("number", [1.234, 5.678])),
        (["1e3", "-2.5E-2", "3e20"], ("number", [1000, -0.025, 3e20])),
        (["TRUE", "", "False"], ("boolean", [True, None, False])),
        (["02134", "2134"], ("category", ["02134", "2134"])),
        (["4111111111111111111", "4111111111111111112"], ("category", ["4111111111111111111", "4111111111111111112"])),
        (["2026_01", "2026_02"], ("category", ["2026_01", "2026_02"])),
        (["27.5", "007"], ("number", [27.5, 7])),
        (["192.168.100.200", "192.168.100.201"], ("category", ["192.168.100.200", "192.168.100.201"])),
        (["NA", "US", ""], ("category", ["NA", "US", None])),
        (["1", "2", "3", "4+"] * 5, ("category", ["1", "2", "3", "4+"] * 5)),
        (["1.2.10", "1.3.11"], ("category", ["1.2.10", "1.3.11"])),
        (['a "b", c', "two\nlines", "#1"], ("category", ['a "b", c', "two\nlines", "#1"])),
        ([f"u{n}" for n in range(30)], ("id", [f"u{n}" for n in range(30)])),
        (
            ["2026-03-01T01:00:00+02:00", "2026-02-28T23:30:00Z", "2026-03-01 00:00:00"],
            ("datetime", ["2026-02-28T23:00:00Z", "2026-02-28T23:30:00Z", "2026-03-01T00:00:00Z"]),
        ),
        (["13/04/26", "01/02/2026"], ("datetime", ["2026-04-13T00:00:00Z", "2026-02-01T00:00:00Z"])),
        (["4/13/2026 1:05 PM", "1/2/2026 12:00 AM"], ("datetime", ["2026-04-13T13:05:00Z", "2026-01-02T00:00:00Z"])),
        (["1 Mar 2026", "March 2nd, 2026", "03-Mar-26"], ("datetime", [f"2026-03-0{n}T00:00:00Z" for n in (1, 2, 3)])),
    ],
)
def test_columns_are_typed_from_all_their_cells(texts, expected):
    assert column(texts) == expected


def test_whole_numbers_under_an_ids_name_are_not_quantities():
    assert column(["7", "7", "9"], "merchant_id") == ("category", ["7", "7", "9"])
    assert column(["7", "7", "9"], "paid") == ("number", [7, 7, 9])


def test_a_header_may_start_with_a_hash():
    assert list(read("# exported, by finance\n# orders,amount,fraud\n3,12.5,no\n1,8,yes\n")) == [
        "# orders",
        "amount",
        "fraud",
    ]


def test_other_columns_settle_a_thousands_mark():
    assert read("a;b\n1.234;0,5\n5.678;1,25\n")["a"] == ("number", [1234, 5678])
    assert read('a,b\n"1,234",0.5\n"5,678",1.25\n')["a"] == ("number", [1234, 5678])


@pytest.mark.parametrize(
    ("content", "named", "option", "expected"),
    [
        ('v,w\n"1,234",x\n"5,678",x\n', "decimal=", {"decimal": ","}, [1.234, 5.678]),
        ('v,w\n"1,459 €",x\n', "decimal=", {"decimal": ","}, [1.459]),
        ('v,w\n"R$5,899",x\n', "decimal=", {"decimal": ","}, [5.899]),
        ("v;w\n1.234;x\n5.678;x\n", "decimal=", {"decimal": ","}, [1234, 5678]),
        ('v,w\n1.250,"1,2"\n2.375,"3,4"\n', "decimal=", {"decimal": ".", "types": ["w:category"]}, [1.25, 2.375]),
        ("v,w\n26-03-15,x\n", "date_order=", {"date_order": "ymd"}, ["2026-03-15T00:00:00Z"]),
        ("v,w\n01/02/2026,x\n", "date_order=", {"date_order": "mdy"}, ["2026-01-02T00:00:00Z"]),
        ("v,w\n1,x\n2,x\nA17,x\n", "types=v:category", {"types": ["v:category"]}, ["1", "2", "A17"]),
    ],
)
def test_an_ambiguous_column_names_the_option_that_settles_it(content, named, option, expected):
    with pytest.raises(InvalidInputError, match=named):
        read(content)
    assert read(content, **option)["v"][1] == expected


@pytest.mark.parametrize("stray", ["A17", slow("12..5"), slow("1e999")])
def test_one_stray_value_among_many_numbers_is_found(stray):
    with pytest.raises(InvalidInputError, match=r"line 200002 .*types=v:category"):
        read("v,w\n" + "".join(f"{n}.5,x\n" for n in range(200_000)) + f"{stray},x\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n\n", "empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "repeats the column 'a'"),
        ('a,b\n1,"two\nlines"\n3\n4,5\n', "line 4 has 1"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3"),
        ('a,b\n1,2\n3,"open\n4,5\n', "line 3|quote"),
        ("a,b\n1,2,3,4\n5,6,7,8\n", "looks like data"),
        ("id,,,label\n7,DE,x,no\n8,US,y,no\n", "looks like data"),
        ("a,b\n12%,x\n15,x\n", "line 3 is not a percentage"),
        ("a,b\n" + "true,x\nfalse,x\n" * 50 + "abc,x\n", "line 102 is not true or false"),
        ('Account:,Demo\nSum,"1,000"\n\nDay,Text,Out,In\n' + "13/04/2026,CARD,5,\n,,shop\n" * 3, "line 6 has 3"),
        ("day,text,out\n" + "13/04/2026,CARD,5\nshop\nstreet\n" * 3, "line 3 has 1"),
        ("5.1,3.5,1\n4.9,3.0,0\n", "looks like data"),
        ("a,b\n$1,x\n€2,x\n", "mixes the units"),
        ("a,b\n" + "1.5,x\n" * 300 + "1_0.5,x\n", "line 302 is not a number"),
        ("a,b\n" + "1.5,x\n" * 300 + "+-1.5,x\n", "line 302 is not a number"),
        ("a,b\n2026-02-28,x\n2026-02-27,x\n2026-02-30,x\n", "line 4 is not a date"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(content, message):
    with pytest.raises(InvalidInputError, match=message):
        read(content)


def test_limits_hold_for_the_unzipped_file_and_for_rows_and_columns():
    with pytest.raises(TooLargeError, match="ODDSMITH_MAX_UPLOAD_MB"):
        read(gzip.compress(b"a,b\n" * 1_000_000), Settings(max_upload_mb=1))
    for way in ("clean", "JSON", "Parquet", "xlsx"):
        for limit in ("max_columns", "max_rows"):
            with pytest.raises(TooLargeError, match=f"ODDSMITH_{limit.upper()}"):
                read(SAVED_AS[way], Settings(**{limit: 2}))


def test_names_stay_text():
    names = ["<script>", "=1+1", 'a"; drop table cells; --', "$x$", "c0", "C0"]
    assert read(csv_text({name: [f"{name}!"] for name in names})) == {n: ("category", [f"{n}!"]) for n in names}


def test_a_column_is_judged_by_its_end_too():
    head = [str(number) for number in range(3000)]
    assert column([*head, "0.5"]) == ("number", [*range(3000), 0.5])
    assert column([*head, "007"]) == ("id", [*head, "007"])
    assert column(["0.5", *head, "$2", "n/a", " 3"]) == ("number", [0.5, *range(3000), 2, None, 3])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_come_late(encoding):
    filler = "x" * 1000 + ",1\n"
    content = "city,n\n" + filler * (MEGABYTE // 1000) + "Zürich,1\n"
    assert read(content.encode(encoding))["city"][1][-1] == "Zürich"


@pytest.mark.parametrize(("encoding", "name"), [("cp1252", "Windows-1252"), ("utf-16", "UTF-16")])
def test_an_assumed_encoding_is_named(encoding, name):
    [warning] = ingested(CLEAN.encode(encoding))[0].warnings
    assert (warning.code, name in warning.message) == ("encoding", True)
    assert not ingested(CLEAN.encode(encoding), encoding=encoding)[0].warnings
    assert not ingested(CLEAN.encode("utf-8-sig"))[0].warnings


@pytest.mark.parametrize("error", ["inf", "-nan", "#NUM!"])
def test_a_late_error_among_plain_numbers_is_missing(error):
    profile, rows = ingested("v,w\n" + "0.5,x\n" * 300 + f"{error},x\n")
    assert (rows[-1]["v"], profile.columns[0].max) == (None, 0.5)
    assert f"{error!r} on line 302" in profile.warnings[0].message


@pytest.mark.parametrize("text", ["粒钉彻炊粒钉彻炊", "Гезу", "✅ ✅", "charset=windows-1252 é"])
def test_valid_utf_8_is_never_taken_for_another_encoding(text):
    assert column([text, "Zürich"] * 15) == ("category", [text, "Zürich"] * 15)


def test_another_column_settles_the_order_of_a_date():
    assert read("a,b\n01/02/2026,04/13/2026\n")["a"] == ("datetime", ["2026-01-02T00:00:00Z"])


@pytest.mark.slow
def test_line_ends_within_quotes_survive_a_large_file():
    notes = [f'{n},"y"\n\n' + "7,z\n" * 500 + "end" for n in range(5000)]
    assert read(csv_text({"n": range(5000), "note": notes})) == {"n": ("number", [*range(5000)]), "note": ("id", notes)}


@pytest.mark.parametrize("rows_below", [0, 500, 30_000])
def test_a_quote_that_is_never_closed_loses_no_row_in_silence(rows_below):
    row = "1," + "x" * 100 + "\n"
    with pytest.raises(InvalidInputError, match=r"line 502 .*quote"):
        read("a,b\n" + row * 500 + '3,"open\n' + row * rows_below)


def test_the_profile_counts_every_row():
    profile, _ = ingested("amount,country\n" + "0.5,DE\n2,US\n2,US\nn/a,\n" * 40_000)
    amount, country = profile.columns
    assert (amount.missing, amount.distinct, amount.min, amount.max, amount.mean) == (40_000, 2, 0.5, 2, 1.5)
    assert [(count.value, count.rows) for count in amount.common] == [(2, 80_000), (0.5, 40_000)]
    assert [(count.value, count.rows) for count in country.common] == [("US", 80_000), ("DE", 40_000)]


def test_ids_and_usual_dates_are_not_read_one_by_one(monkeypatch):
    calls = []
    monkeypatch.setattr("app.tables.parsing.datetimes.parse_instant", lambda *arguments: calls.append(arguments))
    rows = (f"{n:03}-45-6789,2026-03-01T10:{n % 60:02}:00+02:00,4/13/2026 1:{n % 60:02} PM\n" for n in range(32, 999))
    types = [kind for kind, _ in read("key,iso,us\n" + "".join(rows)).values()]
    assert types == ["id", "datetime", "datetime"]
    assert not calls
