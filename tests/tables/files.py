"""One table in every format, and in the ways that people save it."""

import csv
import gzip
import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import openpyxl

from app.settings import Settings
from app.tables.ingest import ingest
from app.tables.options import ReadOptions
from app.tables.table import Table


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def ingested(content, settings=None, **options):
    """The profile and the rows."""
    with TemporaryDirectory() as folder:
        upload, parquet = Path(folder, "upload"), Path(folder, "table.parquet")
        upload.write_bytes(as_bytes(content))
        profile = ingest(upload, parquet, ReadOptions(**options), settings or Settings())
        return profile, Table(parquet, profile).rows(0, 10_000)


def read(content, settings=None, **options):
    """Each column's type and values."""
    profile, rows = ingested(content, settings, **options)
    return {column.name: (column.type, [row[column.name] for row in rows]) for column in profile.columns}


def workbook(formulas=False, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f" and not formulas):
            cell.data_type = "s"  # text, not a formula
    book.save(content := io.BytesIO())
    return content.getvalue()


def parquet(query, *parameters):
    with TemporaryDirectory() as folder, duckdb.connect() as database:
        database.execute(f"COPY ({query}) TO '{folder}/table.parquet'", parameters)
        return Path(folder, "table.parquet").read_bytes()


def saved_ways(records):
    """The same records as files, by the name of the way. The first field must be text, and no text holds a comma."""
    names, rows = list(records[0]), [list(record.values()) for record in records]

    def delimited(rows, **dialect):
        csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
        return text.getvalue()

    clean, commas = delimited([names, *rows]), "," * (len(names) - 1)
    continental = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    picks = ", ".join(f"unnest(?) AS {name}" for name in names)
    ways = {
        "clean": clean,
        "gzip": gzip.compress(clean.encode()),
        "BOM": clean.encode("utf-8-sig"),
        "UTF-16": clean.encode("utf-16"),
        "cp1252": clean.encode("cp1252"),
        "CRLF": clean.replace("\n", "\r\n"),
        "CR": clean.replace("\n", "\r"),
        "mixed line ends": clean.replace("\n", "\r\n", 2),
        "no last line end": clean.strip(),
        "tabs": clean.replace(",", "\t"),
        "semicolons": delimited([names, *continental], delimiter=";"),
        "separator line": "sep=;\n" + clean.replace(",", ";"),
        "blank rows": "\n" + clean.replace("\n", f"\n\n{commas}\n  \n"),
        "padding": clean.replace(",", " , "),
        "title": "Payments in March\n\n" + clean,
        "padded title": f"Payments{commas}\n{commas}\n" + clean,
        "trailing separators": clean.replace("\n", ",,\n"),
        "index": delimited([["", *names], *([number, *row] for number, row in enumerate(rows))]),
        "total row": f"{clean}Total{commas}\n",
        "separate accents": clean.replace("ü", "u\u0308"),
        "all quoted": delimited([names, *rows], quoting=csv.QUOTE_ALL),
        "JSON": json.dumps(records),
        "indented JSON in UTF-16": json.dumps(records, indent=2, ensure_ascii=False).encode("utf-16"),
        "JSON Lines": lines,
        "gzipped JSON Lines with blank lines": gzip.compress(lines.replace("\n", "\r\n\r\n").encode()),
        "Parquet": parquet(f"SELECT {picks}", *map(list, zip(*rows, strict=True))),
        "xlsx": workbook(data=[names, *rows]),
        "xlsx with a cover and a title": workbook(
            cover=[["Payments"]], data=[[], [None, "March"], *([None, *row] for row in [names, *rows])]
        ),
    }
    return {way: as_bytes(content) for way, content in ways.items()}
