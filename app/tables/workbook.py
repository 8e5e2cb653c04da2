"""Excel workbooks. A sheet is written out as tab-separated text, and then read like any such file."""

import csv
import zlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from duckdb import DuckDBPyConnection
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from app.core.errors import InvalidInputError, TooLargeError, listed, quoted, suggestion
from app.settings import MEGABYTE, Settings
from app.tables.delimited import open_delimited
from app.tables.options import ReadOptions
from app.tables.profile import Notice
from app.tables.source import Source, check_shape, check_unpacked_size
from app.tables.values import spelling


def open_workbook(
    database: DuckDBPyConnection, path: Path, options: ReadOptions, settings: Settings, expected: Collection[str]
) -> Source:
    text = path.with_name("sheet")
    try:
        _check_size(path, settings)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet, others = _chosen_sheet(workbook, options.sheet)
            numeric = _write_sheet(sheet, text, settings)
    except (BadZipFile, CalamineError, NotImplementedError, UnicodeError, zlib.error) as error:
        if "limit exceeded" in str(error):
            raise TooLargeError("The sheet spans too many cells. Clear any stray cell far from the table.") from None
        raise InvalidInputError(
            "The file is not a readable xlsx workbook: it is damaged, has a password, or is an xls file or "
            "a zip archive. Save the table as xlsx or CSV and upload that."
        ) from None
    source = open_delimited(database, text, options.model_copy(update={"format": "tsv"}), expected)
    source.is_sheet, source.numeric = True, numeric
    if others:
        message = f"The sheet {quoted(sheet.name)} was read, not {listed(others)}. If that is wrong, pass `sheet`."
        source.warnings.append(Notice(code="other_sheets", message=message))
    return source


def _check_size(path: Path, settings: Settings) -> None:
    """Counts by unpacking, since an archive may understate its sizes."""
    size = 0
    with ZipFile(path) as archive:
        for member in archive.infolist():
            if member.flag_bits & 1:
                raise BadZipFile("encrypted")
            with archive.open(member) as part:
                while block := part.read(MEGABYTE):
                    check_unpacked_size(size := size + len(block), settings)
                    if size > settings.max_workbook_mb * MEGABYTE:
                        raise TooLargeError(
                            f"Unpacked, the workbook is over {settings.max_workbook_mb} MB "
                            "(ODDSMITH_MAX_WORKBOOK_MB). Save the sheet as CSV and upload that."
                        )


def _chosen_sheet(workbook: CalamineWorkbook, name: str | None) -> tuple[CalamineSheet, list[str]]:
    """The sheet, and the others that the caller may have meant."""
    load = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if name is not None:
        if name not in workbook.sheet_names:
            raise InvalidInputError(f"There is no sheet {quoted(name)}. {suggestion(name, workbook.sheet_names)}")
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
        raise InvalidInputError("The workbook has no visible sheet. Name one with the `sheet` option.")
    return best, [other for other in names if other != best.name]


def _write_sheet(sheet: CalamineSheet, target: Path, settings: Settings) -> set[int]:
    """Gives the columns that hold numbers with fractions. Rows keep their numbers; empty columns at the left go."""
    check_shape(settings, columns=sheet.width)
    numeric, size = set[int](), 0
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in sheet.iter_rows(preserve_errors=True) if sheet.height else ():
            numeric.update(index for index, cell in enumerate(row) if type(cell) is float and cell % 1)
            size += writer.writerow(map(_text, row))
            check_unpacked_size(size, settings)  # a text that is stored once may stand in every cell
    return numeric


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return spelling(cell) if isinstance(cell, bool | float) and abs(cell) < 2**53 else str(cell)
