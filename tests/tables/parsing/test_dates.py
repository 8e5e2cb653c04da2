"""Dates and times in the forms that people and programs write."""

import pytest
from pydantic import ValidationError

from app.core.errors import InvalidInputError
from app.tables.options import ReadOptions
from tests.service import csv_text
from tests.tables.files import read

FORMS = {
    "2026-03-01 14:00:00 PST": "2026-03-01T22:00",
    "1 Mar 2026 2:00 pm cest": "2026-03-01T12:00",
    "2026-07-01 14:00:00 America/New_York": "2026-07-01T18:00",
    "2026-03-01T14:00+01:00[Europe/Paris]": "2026-03-01T13:00",
    "2026-03-01 14:00:00 +0800 CST": "2026-03-01T06:00",
    "Sun Mar 01 14:00:00 +0100 2026": "2026-03-01T13:00",
    "Sun Mar  1 14:00:00 2026": "2026-03-01T14:00",
    "Sun Mar  1 14:00:00 EST 2026": "2026-03-01T19:00",
    "Sun Mar 01 2026 14:00:00 GMT+0530 (India Standard Time)": "2026-03-01T08:30",
    "Sun, 01 Mar 2026 14:00:00 -0330": "2026-03-01T17:30",
    "3/13/2026, 2:00:00 PM GMT-5": "2026-03-13T19:00",
    "01/Mar/2026:14:00:00 +0000": "2026-03-01T14:00",
    "2026.04.19.": "2026-04-19T00:00",
    "2026. 04. 19. 14:30": "2026-04-19T14:30",
    "19.4.2026.": "2026-04-19T00:00",
    "2023-01": "2023-01-01T00:00",
    "03/2026": "2026-03-01T00:00",
    "March 2026": "2026-03-01T00:00",
    "23:59:00": "1970-01-01T23:59",
    "09:15": "1970-01-01T09:15",
    "12:30 AM": "1970-01-01T00:30",
    "00:30:00+02": "1970-01-01T22:30",
}


def column(texts, name="v", **options):
    return read(csv_text({name: texts, "other": ["x"] * len(texts)}), **options)[name]


def test_each_form_is_read():
    table = read(csv_text({f"v{index}": [text] for index, text in enumerate(FORMS)}))
    assert dict(zip(FORMS, table.values(), strict=True)) == {
        text: ("datetime", [f"{instant}:00Z"]) for text, instant in FORMS.items()
    }


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("v", ["1.2.10", "1.3.11", "10.11.12"]),
        ("runtime", ["3.9.12", "3.8.10"]),
        ("v", ["2-1", "3-0"]),
        ("v", ["3:1", "16:9"]),
        ("v", ["21:15", "18:21"]),
        ("v", ["2023-01", "2023-02", "2023-03", "2023-04", "2023-05", "2023-13"]),
        ("v", ["2023-01", "2023-02", "2023-03", "2023-04", "2023-05", "A-17"]),
        ("v", ["2009-10", "2010-11"]),
        ("invoice_id", ["2023-01", "2023-02"]),
        ("callDuration", ["00:03:25", "00:10:00"]),
        ("time", ["03:25", "45:10"]),
        ("time", ["09:00-10:00", "10:00-11:00"]),
    ],
)
def test_versions_scores_ids_and_spans_stay_text(name, texts):
    assert column(texts, name) == ("category", texts)


def test_a_name_or_an_option_makes_a_short_form_a_date():
    days = ("datetime", ["2026-05-03T00:00:00Z", "2026-05-04T00:00:00Z"])
    assert column(["3.5.26", "4.5.26"], date_order="dmy") == days
    assert column(["3.5.26", "4.5.26"], "release", date_order="dmy", types=["release:datetime"]) == days
    assert column(["3.5.26", "13.5.26"], "Datum")[1][0] == days[1][0]
    assert column(["1.2.10"], "app_version", date_order="dmy") == ("category", ["1.2.10"])
    assert column(["21:15"], "Start time") == ("datetime", ["1970-01-01T21:15:00Z"])


@pytest.mark.parametrize(
    ("text", "zones", "instant"),
    [
        ("2026-03-01 14:00 CST", "CST:-06:00", "2026-03-01T20:00"),
        ("Sun Mar 01 14:00:00 IST 2026", "BST:+01:00,IST: 05:30", "2026-03-01T08:30"),
        ("7/13/2026 2:00 PM ET", "ET:America/New_York", "2026-07-13T18:00"),
        ("14:00 BST", "bst:+01", "1970-01-01T13:00"),
    ],
)
def test_an_ambiguous_zone_is_asked_for(text, zones, instant):
    with pytest.raises(InvalidInputError, match=r"line 2 has the zone .*`zones="):
        column([text])
    assert column([text], zones=zones) == ("datetime", [f"{instant}:00Z"])


@pytest.mark.parametrize("zones", ["CST", "CST:IST", "CST:America/Nowhere", "CST:America/Argentina", ":+01:00"])
def test_a_bad_zone_is_refused(zones):
    with pytest.raises(ValidationError, match="NAME:ZONE"):
        ReadOptions(zones=zones)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["2026-03-01", "2026-03-02", "14:30"], "'14:30' on line 4 is not a date"),
        (["2026-03-01", "2026-03-02", "2026-03"], "'2026-03' on line 4 is not a date"),
        (["14:30", "2026-03-01", "2026-03-02"], "line 3 is not a time of day like the first"),
        (["01/02/2026:14:00:00"], "date_order="),
        (["01/02/2026 14:00 PST"], "date_order="),
    ],
)
def test_no_part_of_a_date_is_made_up(texts, message):
    with pytest.raises(InvalidInputError, match=message):
        column(texts)
