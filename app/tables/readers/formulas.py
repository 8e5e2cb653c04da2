"""Finds a sheet's formulas that were saved without a value, which calamine gives as empty cells."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from app.settings import MEGABYTE

# A formula whose result is empty text has t="str".
_UNSAVED = re.compile(
    rb'<c r="([A-Z]{1,3})(\d{1,7})"(?![^<>]*t="str")[^<>]*>\s*<f\b[^<>]*(?:/>|>[^<]*</f>)\s*(?:<v ?/>|<v></v>)?\s*</c>'
)


class Cell(NamedTuple):
    row: int  # counted from 0
    column: int  # counted from 0
    name: str  # such as C2


def unsaved_formulas(path: Path, sheet: str) -> Iterator[Cell]:
    with ZipFile(path) as archive:
        if (member := _member(archive, sheet)) is None:
            return
        with archive.open(member) as file:
            rest = b""
            while block := file.read(MEGABYTE):
                cells, end, rest = (rest[-MEGABYTE:] + block).rpartition(b"</c>")
                for letters, number in _UNSAVED.findall(cells + end) if b"<f" in cells else ():
                    column = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
                    yield Cell(int(number) - 1, column - 1, (letters + number).decode())


def _member(archive: ZipFile, sheet: str) -> str | None:
    """The sheet's file. None in the other kinds of workbook that calamine reads."""
    try:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    except (KeyError, ElementTree.ParseError):
        return None
    entries = [entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet]
    ids = {value for entry in entries for key, value in entry.items() if key.endswith("}id")}
    targets = tuple(link.get("Target", "").lstrip("/") for link in links if link.get("Id") in ids)
    return next((name for name in archive.namelist() if name.endswith(targets)), None)
