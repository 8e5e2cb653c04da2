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
from app.cli.client.output import STANDARD_OUTPUT, writing
from app.cli.client.terminal import Document, inert, print_json, say, warn


def predict_file(service: Connection, ref: str, file: BinaryIO, query: Document, output: Path, as_json: bool) -> None:
    path = f"{model_path(ref)}/predict-file"
    with writing(output) as destination, closing(service.upload(path, file, query)) as answer:
        name, _, version = answer.headers["Oddsmith-Model"].partition("@")
        summary = {"model": name, "version": int(version), "warnings": json.loads(answer.headers["Oddsmith-Warnings"])}
        warn(summary["warnings"])
        if as_json and output == STANDARD_OUTPUT:
            _stream_json(summary, _records(answer, query["keep"]))
        elif destination.isatty():
            destination.writelines(inert(line.rstrip("\r\n")).encode() + b"\n" for line in _lines(answer))
        else:
            destination.writelines(answer.iter_bytes())
    if output != STANDARD_OUTPUT:
        say(f"Saved the answers of {name}@{version} as {output}.")
        if as_json:
            print_json(summary | {"output": str(output)})


def _lines(answer: httpx.Response) -> Iterator[str]:
    """httpx's `iter_lines` also breaks at characters that a cell may hold, and drops the breaks."""
    rest = ""
    for text in answer.iter_text():
        *lines, rest = (rest + text).split("\n")
        yield from (f"{line}\n" for line in lines)
    if rest:
        yield rest


def _records(answer: httpx.Response, kept: list[str]) -> Iterator[Document]:
    csv.field_size_limit(2**31 - 1)
    for row in csv.DictReader(_lines(answer)):
        yield {name: cell if name in kept else _typed(cell) for name, cell in row.items()}


def _typed(cell: str) -> Any:
    """A number or a boolean where the cell spells one, so `007` and `NaN` stay text."""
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
