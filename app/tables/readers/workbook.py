"""Excel workbooks. A sheet is written out as tab-separated text, and then read like any such file."""

import csv
import zlib
from collections.abc import Collection
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

from duckdb import DuckDBPyConnection
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from app.core.errors import InvalidInputError, TooLargeError, listed, quoted, suggestion
from app.processes import SPAWN, end_with_parent
from app.settings import MEGABYTE, Settings
from app.tables.options import ReadOptions
from app.tables.parsing.staging import TOTALS
from app.tables.parsing.values import to_text
from app.tables.profile import Notice
from app.tables.readers.delimited import open_delimited
from app.tables.readers.formulas import Cell, unsaved_formulas
from app.tables.readers.source import Source, check_shape, check_unpacked_size

_DAMAGE = (
    "The file is not a readable xlsx workbook: it is damaged, has a password, or is an xls file or a zip archive. "
    "Save the table as xlsx or CSV and upload that."
)
LARGE_BYTES = 4 * MEGABYTE  # unpacked


class _Copied(NamedTuple):
    name: str
    others: list[str]  # sheets that the caller may have meant
    numeric: set[int]
    unsaved: dict[int, Cell]  # each column's last formula without a value


def open_workbook(
    database: DuckDBPyConnection, path: Path, options: ReadOptions, settings: Settings, expected: Collection[str]
) -> Source:
    text = path.with_name("sheet")
    copy = partial(_copy_sheet, path, options.sheet, text, settings)
    if _unpacked_size(path, settings) < LARGE_BYTES:
        sheet = copy()
    else:  # calamine holds the GIL while it loads a sheet, which would stop every other request
        with ProcessPoolExecutor(1, SPAWN, end_with_parent) as child:
            try:
                sheet = child.submit(copy).result()
            except BrokenExecutor:
                raise TooLargeError(
                    "The sheet does not fit in memory. Save it as CSV and upload that.", code="file_too_large"
                ) from None
    source = open_delimited(database, text, options.model_copy(update={"format": "tsv"}), expected)
    source.is_sheet, source.numeric = True, sheet.numeric
    source.unreadable = {
        column: f"The formula in cell {cell.name} was saved without its value, as programs that write workbooks do. "
        "Open the workbook in a spreadsheet, save it, and upload that."
        for column, cell in sheet.unsaved.items()
        if cell.row >= source.layout.header_row
    }
    if others := sheet.others:
        message = f"The sheet {quoted(sheet.name)} was read, not {listed(others)}. If that is wrong, pass `sheet`."
        source.warnings.append(Notice(code="other_sheets", message=message))
    return source


def _unpacked_size(path: Path, settings: Settings) -> int:
    """Counts by unpacking, since an archive may understate its sizes."""
    size = 0
    try:
        with ZipFile(path) as archive:
            for member in archive.infolist():
                with archive.open(member) as part:
                    while block := part.read(MEGABYTE):
                        check_unpacked_size(size := size + len(block), settings)
                        if size > settings.max_workbook_mb * MEGABYTE:
                            raise TooLargeError(
                                f"Unpacked, the workbook is over {settings.max_workbook_mb} MB "
                                "(ODDSMITH_MAX_WORKBOOK_MB). Save the sheet as CSV and upload that.",
                                code="file_too_large",
                            )
    except (BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error):  # zipfile raises all of these
        raise InvalidInputError(_DAMAGE, code="malformed_file") from None
    return size


def _copy_sheet(path: Path, name: str | None, target: Path, settings: Settings) -> _Copied:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet, others = _chosen_sheet(workbook, name)
            numeric, has_total = _write_sheet(sheet, target, settings)
            (_, left), (bottom, _) = sheet.start or (0, 0), sheet.end or (0, 0)
            formulas = unsaved_formulas(path, sheet.name)
            unsaved = {cell.column - left: cell for cell in formulas if not (has_total and cell.row == bottom)}
            return _Copied(sheet.name, others, numeric, unsaved)
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise TooLargeError(
                "The sheet spans too many cells. Clear any stray cell far from the table.", code="file_too_large"
            ) from None
        raise InvalidInputError(_DAMAGE, code="malformed_file") from None


def _chosen_sheet(workbook: CalamineWorkbook, name: str | None) -> tuple[CalamineSheet, list[str]]:
    """The sheet, and the others that the caller may have meant."""
    load = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if name is not None:
        if name not in workbook.sheet_names:
            raise InvalidInputError(
                f"There is no sheet {quoted(name)}. {suggestion(name, workbook.sheet_names)}",
                code="unknown_sheet",
                field="sheet",
            )
        return load(name), []
    shown = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    names = [about.name for about in workbook.sheets_metadata if (about.typ, about.visible) == shown]
    best = None
    for sheet in map(load, names):
        if sheet.height > 1 and sheet.width > 1:  # not a cover page or a column of notes
            best = sheet
            break
        best = best if best and best.height >= sheet.height else sheet
    if best is None:
        raise InvalidInputError(
            "The workbook has no visible sheet. Name one with the `sheet` option.",
            code="no_visible_sheet",
            field="sheet",
        )
    return best, [other for other in names if other != best.name]


def _write_sheet(sheet: CalamineSheet, target: Path, settings: Settings) -> tuple[set[int], bool]:
    """Gives the columns that hold numbers with fractions, and whether the last row is a total.

    Rows keep their numbers; empty columns at the left go.
    """
    check_shape(settings, columns=sheet.width)
    numeric, size = set[int](), 0
    has_total = False
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in sheet.iter_rows(preserve_errors=True) if sheet.height else ():
            numeric.update(index for index, cell in enumerate(row) if type(cell) is float and cell % 1)
            has_total = any(str(cell).lower().rstrip(":") in TOTALS for cell in row[:1])
            size += writer.writerow(map(_text, row))
            check_unpacked_size(size, settings)  # a text that is stored once may stand in every cell
    return numeric, has_total


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return to_text(cell) if isinstance(cell, bool | float) and abs(cell) < 2**53 else str(cell)
