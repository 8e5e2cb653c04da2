"""Finds a sheet's formulas that were saved without a value, which calamine gives as empty cells."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from app.settings import MEGABYTE

# <c r="C2">, but not with t="str", which marks a formula whose result is empty text
_CELL_START = rb'<c r="([A-Z]{1,3})(\d{1,7})"(?![^<>]*t="str")[^<>]*>'
_FORMULA = rb"<f\b[^<>]*(?:/>|>[^<]*</f>)"  # <f>A2+B2</f>, <f t="shared" si="0"/>
_NO_VALUE = rb"(?:<v ?/>|<v></v>)?"  # <v/>, or nothing
_CELL_END = b"</c>"
_UNSAVED_FORMULA = re.compile(rb"\s*".join([_CELL_START, _FORMULA, _NO_VALUE, _CELL_END]))


class CellAddress(NamedTuple):
    row: int  # counted from 0
    column: int  # counted from 0
    name: str  # such as C2


def unsaved_formulas(path: Path, sheet: str) -> Iterator[CellAddress]:
    with ZipFile(path) as archive:
        member = _sheet_member(archive, sheet)
        if member is None:
            return
        with archive.open(member) as file:
            remainder = b""  # a cell that the last block cut in half
            while block := file.read(MEGABYTE):
                xml, end, remainder = (remainder[-MEGABYTE:] + block).rpartition(_CELL_END)
                if b"<f" not in xml:
                    continue
                for letters, digits in _UNSAVED_FORMULA.findall(xml + end):
                    yield CellAddress(int(digits) - 1, _column_index(letters), (letters + digits).decode())


def _column_index(letters: bytes) -> int:
    """A is 0, and AA is 26."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1])) - 1


def _sheet_member(archive: ZipFile, sheet: str) -> str | None:
    """The name of the sheet's XML file in the archive. None in the other kinds of workbook that calamine reads."""
    try:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    except (KeyError, ElementTree.ParseError):
        return None
    entries = [entry for entry in workbook.iterfind(".//{*}sheet") if entry.get("name") == sheet]
    ids = {value for entry in entries for key, value in entry.items() if key.endswith("}id")}
    targets = tuple(link.get("Target", "").lstrip("/") for link in relationships if link.get("Id") in ids)
    return next((name for name in archive.namelist() if name.endswith(targets)), None)
