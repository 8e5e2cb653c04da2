"""Programs act on a refusal's code and fields, and never on its wording."""

import errno
import gzip

import pytest

from app.core.errors import OddsmithError
from app.settings import Settings
from app.tables import duck
from app.tables.readers.source import refusing
from tests.tables.files import read, workbook

SHEET = [["a", "b"], [1, "=A2"]]


@pytest.mark.parametrize(
    ("content", "options", "code", "fields"),
    [
        ('a,b\n"1,234",x\n', {}, "ambiguous_decimal", ["decimal"]),
        ("a,b\n01/02/2026,x\n", {}, "ambiguous_date_order", ["date_order"]),
        ("a,b\n2026-03-01 14:00 CST,x\n", {}, "ambiguous_zone", ["zones"]),
        ("1,x,2.5\n7,y,0.5\n", {}, "ambiguous_header", ["header", "skip_rows"]),
        ("a,b\n$1,x\n€2,x\n", {}, "mixed_units", ["types"]),
        ("a,b\n1,x\n", {"types": ["b:number"]}, "invalid_value", ["types"]),
        ("a,b\n1,x\n", {"types": ["c:number"]}, "unknown_column", ["types"]),
        ("a,b\nü,x\n", {"encoding": "ascii"}, "unknown_encoding", ["encoding"]),
        ("a,b\n1,x\n", {"sheet": "March"}, "inapplicable_option", ["sheet"]),
        ('[{"a": 1}]', {"header": False}, "inapplicable_option", ["header"]),
        (workbook(data=SHEET), {"sheet": "March"}, "unknown_sheet", ["sheet"]),
        (workbook(formulas=True, data=SHEET), {}, "unsaved_formula", []),
        ("a,a\n1,2\n", {}, "duplicate_column", []),
        ("a,b\n1,x\n2,y\n3\n", {}, "ragged_row", []),
        ("a,b\n", {}, "empty_file", []),
        ('[{"a": 1}', {}, "malformed_file", []),
        (gzip.compress(b"a,b\n1,x\n")[:-9], {}, "malformed_file", []),
        ("%PDF-1.7", {}, "unsupported_format", []),
        ("a,b\n1,x\n2,y\n", {"settings": Settings(max_rows=1)}, "too_many_rows", []),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_a_refusal_names_its_kind_and_the_options_that_settle_it(content, options, code, fields):
    with pytest.raises(OddsmithError) as refusal:
        read(content, **options)
    assert refusal.value.code == code
    assert [error.field for error in refusal.value.errors] == fields


def test_no_room_to_spill_is_a_full_disk_and_not_the_fault_of_the_file(tmp_path):
    limits = "SET threads = 1; SET memory_limit = '8MB'; SET max_temp_directory_size = '1KB'"
    with pytest.raises(OSError, match="space") as failure, duck.connect(tmp_path) as database, refusing("damaged"):
        database.execute(f"{limits}; CREATE TABLE numbers AS SELECT random() FROM range(5000000)")
    assert failure.value.errno == errno.ENOSPC
