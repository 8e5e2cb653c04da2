"""`oddsmith predict`."""

import csv
import json
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO

import httpx

from app.cli.client.connection import Connection, model_path
from app.cli.client.output import STANDARD_OUTPUT, open_output
from app.cli.client.terminal import Document, escape_controls, print_json, print_message, print_warnings


def predict_file(service: Connection, ref: str, file: BinaryIO, query: Document, output: Path, as_json: bool) -> None:
    path = f"{model_path(ref)}/predict-file"
    with open_output(output) as destination, closing(service.upload(path, file, query)) as response:
        name, _, version = response.headers["Oddsmith-Model"].partition("@")
        summary = {
            "model": name,
            "version": int(version),
            "warnings": json.loads(response.headers["Oddsmith-Warnings"]),
        }
        print_warnings(summary["warnings"])
        if as_json and output == STANDARD_OUTPUT:
            _stream_json(summary, _records(response, query["keep"]))
        elif destination.isatty():
            destination.writelines(escape_controls(line.rstrip("\r\n")).encode() + b"\n" for line in _lines(response))
        else:
            destination.writelines(response.iter_bytes())
    if output != STANDARD_OUTPUT:
        print_message(f"Saved the answers of {name}@{version} as {output}.")
        if as_json:
            print_json(summary | {"output": str(output)})


def _lines(response: httpx.Response) -> Iterator[str]:
    """httpx's `iter_lines` also breaks at characters that a cell may hold, and drops the breaks."""
    rest = ""
    for text in response.iter_text():
        *lines, rest = (rest + text).split("\n")
        yield from (f"{line}\n" for line in lines)
    if rest:
        yield rest


def _records(response: httpx.Response, kept: list[str]) -> Iterator[Document]:
    csv.field_size_limit(2**31 - 1)
    for row in csv.DictReader(_lines(response)):
        yield {name: cell if name in kept else _parse_cell(cell) for name, cell in row.items()}


def _parse_cell(cell: str) -> Any:
    """A number or a boolean if the cell is exactly its JSON, so `007` and `NaN` stay text."""
    with suppress(ValueError):
        value = json.loads(cell)
        if isinstance(value, int | float) and json.dumps(value, allow_nan=False) == cell:
            return value
    return cell or None


def _stream_json(summary: Document, records: Iterator[Document]) -> None:
    sys.stdout.write(json.dumps(summary).removesuffix("}") + ', "predictions": [')
    for index, record in enumerate(records):
        sys.stdout.write(f"{',' if index else ''}\n{json.dumps(record)}")
    sys.stdout.write("\n]}\n")
