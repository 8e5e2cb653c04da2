"""Reads Excel workbooks. A sheet is written out as tab-separated text, and then read like any such file."""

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

from app.core.errors import InvalidInputError, TooLargeError, did_you_mean, format_list, quoted
from app.processes import SPAWN, end_with_parent
from app.settings import MEGABYTE, Settings
from app.tables.options import ReadOptions
from app.tables.parsing.staging import TOTAL_WORDS
from app.tables.parsing.values import to_text
from app.tables.profile import Notice
from app.tables.readers.delimited import open_delimited
from app.tables.readers.formulas import CellAddress, unsaved_formulas
from app.tables.readers.source import Source, check_shape, check_unpacked_size

MAX_IN_PROCESS_BYTES = 4 * MEGABYTE  # unpacked; a larger workbook is read in a child process
_UNREADABLE = (
    "The file is not a readable xlsx workbook: it is damaged, has a password, or is an xls file or a zip archive. "
    "Save the table as xlsx or CSV and upload that."
)


class _SheetSummary(NamedTuple):
    """What a sheet's text copy does not show."""

    name: str
    other_sheets: list[str]  # those that the caller may have meant
    float_columns: set[int]
    unsaved_formulas: dict[int, CellAddress]  # each column's last formula without a value


def open_workbook(
    database: DuckDBPyConnection, path: Path, options: ReadOptions, settings: Settings, expected: Collection[str]
) -> Source:
    tsv = path.with_name("sheet")
    copy_sheet = partial(_copy_sheet, path, options.sheet, tsv, settings)
    if _unpacked_size(path, settings) < MAX_IN_PROCESS_BYTES:
        sheet = copy_sheet()
    else:  # calamine holds the GIL while it loads a sheet, which would stop every other request
        with ProcessPoolExecutor(1, SPAWN, end_with_parent) as executor:
            try:
                sheet = executor.submit(copy_sheet).result()
            except BrokenExecutor:
                message = "The sheet does not fit in memory. Save it as CSV and upload that."
                raise TooLargeError(message, code="file_too_large") from None

    source = open_delimited(database, tsv, options.model_copy(update={"format": "tsv"}), expected)
    source.is_sheet = True
    source.float_columns = sheet.float_columns
    for column, cell in sheet.unsaved_formulas.items():
        if cell.row >= source.layout.header_row:
            source.unreadable[column] = InvalidInputError(
                f"The formula in cell {cell.name} was saved without its value, as programs that write workbooks do. "
                "Open the workbook in a spreadsheet, save it, and upload that.",
                code="unsaved_formula",
            )
    if sheet.other_sheets:
        others = format_list(sheet.other_sheets)
        message = f"The sheet {quoted(sheet.name)} was read, not {others}. If that is wrong, pass `sheet`."
        source.warnings.append(Notice(code="other_sheets", message=message))
    return source


def _unpacked_size(path: Path, settings: Settings) -> int:
    """The workbook's size, which must be within the limits. It is unpacked, since an archive may understate it."""
    size = 0
    try:
        with ZipFile(path) as archive:
            for member in archive.infolist():
                with archive.open(member) as file:
                    while block := file.read(MEGABYTE):
                        size += len(block)
                        _check_workbook_size(size, settings)
    except (BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error):  # zipfile raises all of these
        raise InvalidInputError(_UNREADABLE, code="malformed_file") from None
    return size


def _check_workbook_size(size: int, settings: Settings) -> None:
    check_unpacked_size(size, settings)
    if size > settings.max_workbook_mb * MEGABYTE:
        raise TooLargeError(
            f"Unpacked, the workbook is over {settings.max_workbook_mb} MB (ODDSMITH_MAX_WORKBOOK_MB). "
            "Save the sheet as CSV and upload that.",
            code="file_too_large",
        )


def _copy_sheet(path: Path, name: str | None, target: Path, settings: Settings) -> _SheetSummary:
    """Writes the named sheet, or else the first with a table, to `target`."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet, other_sheets = _choose_sheet(workbook, name)
            float_columns, has_total_row = _write_tsv(sheet, target, settings)
            _, first_column = sheet.start or (0, 0)
            last_row, _ = sheet.end or (0, 0)
            unsaved = {
                cell.column - first_column: cell
                for cell in unsaved_formulas(path, sheet.name)
                if not (has_total_row and cell.row == last_row)
            }
            return _SheetSummary(sheet.name, other_sheets, float_columns, unsaved)
    except CalamineError as error:
        if "limit exceeded" in str(error):  # calamine has no class for this error
            message = "The sheet spans too many cells. Clear any stray cell far from the table."
            raise TooLargeError(message, code="file_too_large") from None
        raise InvalidInputError(_UNREADABLE, code="malformed_file") from None


def _choose_sheet(workbook: CalamineWorkbook, name: str | None) -> tuple[CalamineSheet, list[str]]:
    """The sheet, and the names of the others that the caller may have meant."""
    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if name is not None:
        if name not in workbook.sheet_names:
            message = f"There is no sheet {quoted(name)}. {did_you_mean(name, workbook.sheet_names)}"
            raise InvalidInputError(message, code="unknown_sheet", field="sheet")
        return load_sheet(name), []
    visible = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    ]
    best = None
    for sheet in map(load_sheet, visible):
        if sheet.height > 1 and sheet.width > 1:  # not a cover page or a column of notes
            best = sheet
            break
        if best is None or sheet.height > best.height:
            best = sheet
    if best is None:
        message = "The workbook has no visible sheet. Name one with the `sheet` option."
        raise InvalidInputError(message, code="no_visible_sheet", field="sheet")
    return best, [other for other in visible if other != best.name]


def _write_tsv(sheet: CalamineSheet, target: Path, settings: Settings) -> tuple[set[int], bool]:
    """Returns the columns that hold numbers with fractions, and whether the last row is a total.

    Rows keep their numbers. Empty columns at the left are dropped.
    """
    check_shape(settings, columns=sheet.width)
    float_columns: set[int] = set()
    has_total_row = False
    size = 0
    rows = sheet.iter_rows(preserve_errors=True) if sheet.height else ()
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in rows:
            float_columns.update(index for index, cell in enumerate(row) if type(cell) is float and cell % 1)
            has_total_row = bool(row) and str(row[0]).lower().rstrip(":") in TOTAL_WORDS
            size += writer.writerow(map(_cell_text, row))
            check_unpacked_size(size, settings)  # a text that is stored once may stand in every cell
    return float_columns, has_total_row


def _cell_text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, bool | float) and abs(cell) < 2**53:
        return to_text(cell)
    return str(cell)
