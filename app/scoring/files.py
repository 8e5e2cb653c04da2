"""From an uploaded file to a CSV file of predictions. Only one block of rows is in memory at a time."""

import csv
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, blocks
from app.core.errors import quoted
from app.features.encoders import CategoryEncoder
from app.features.feature_file import FeatureFile
from app.features.history.events import Events
from app.features.levels import choose_matching
from app.features.schema import Schema
from app.scoring.live_history import LiveHistory
from app.scoring.predictions import Array, prediction_columns
from app.scoring.predictor import Predictor
from app.settings import Settings
from app.tables import duck
from app.tables.options import ReadOptions
from app.tables.parsing.values import spreadsheet_safe, spreadsheet_safe_sql
from app.tables.profile import Notice
from app.tables.readers.formats import open_table

MAX_ROWS_PER_CALL = 2048  # some NumPy routines hold the GIL, and other requests wait for that long


class ScoredFile(NamedTuple):
    path: Path
    rows: int
    warnings: list[Notice]


def score_file(
    upload: Path,
    predictor: Predictor,
    log: LiveHistory | None,
    keep: Sequence[str],
    options: ReadOptions,
    settings: Settings,
    before_block: Callable[[], None],
) -> ScoredFile:
    """Writes a CSV file of each row's number, its columns in `keep` and its predictions.

    `upload` must lie in a scratch folder, where the result is written too. `before_block` may raise to stop the work.
    """
    result_path = upload.with_name("answer.csv")
    block_path = upload.with_name("block.csv")
    keep = list(dict.fromkeys(keep))
    prediction_names = list(_csv_columns(predictor, predictor.typical_cells[None]))
    schema = _file_schema(predictor)
    with open_table(upload, options, settings, expected=[*predictor.inputs.names, *keep]) as source:
        kept = source.positions(keep, "`keep` names", field="keep")
        file = FeatureFile(source, upload.with_name("cells"), schema, options, settings, verbatim=kept)
        warnings = file.staged.warnings
        header = ["row", *_rename_clashes(keep, {"row", *prediction_names}, warnings), *prediction_names]
        with result_path.open("w", encoding="utf-8", newline="") as result:
            csv.writer(result, lineterminator="\n").writerow(map(spreadsheet_safe, header))

        expressions = _select_expressions(predictor, kept, prediction_names)
        size = duck.block_rows(len(predictor.schema.features) + len(expressions))
        out_of_range = np.zeros(len(predictor.schema.features), np.intp)
        for rows_sql, cells in _with_history(file, size, predictor, log) if log else file.blocks(size):
            before_block()
            out_of_range += predictor.range_check.count(cells)
            columns = _csv_columns(predictor, cells).values()
            source.database.register("predictions", {f"p{i}": np.ascontiguousarray(c) for i, c in enumerate(columns)})
            source.database.execute(
                f"""COPY (SELECT {", ".join(expressions)} FROM {rows_sql} POSITIONAL JOIN predictions)
                TO {duck.literal(block_path)} (FORMAT csv, HEADER false, USE_TMP_FILE false)"""
            )
            with block_path.open("rb") as block, result_path.open("ab") as appended:  # COPY cannot append
                shutil.copyfileobj(block, appended)
            block_path.unlink()
    return ScoredFile(result_path, file.staged.rows, warnings + predictor.range_check.warnings(out_of_range))


def _file_schema(predictor: Predictor) -> Schema:
    """With history, a file's labels count for its later rows, once they could have been known."""
    if not predictor.history:
        return predictor.inputs
    names = predictor.class_names
    target = CategoryEncoder(str(predictor.target), tuple(names), choose_matching("", names), optional=True)
    label_time = predictor.history.label_time
    return Schema((*predictor.inputs.features, target, *([replace(label_time, optional=True)] if label_time else [])))


def _with_history(file: FeatureFile, size: int, predictor: Predictor, log: LiveHistory) -> Iterator[tuple[str, Floats]]:
    """`FeatureFile.blocks` as the model's cells. A first pass keeps the few columns that history needs of all rows."""
    history = predictor.history
    assert history
    width = len(history.inputs.features)
    parts = []
    for _, cells in file.blocks(size):
        columns = {name: values.copy() for name, values in history.columns(cells[:, :width]).items()}
        label_cells = cells[:, width + 1] if history.label_time else None
        parts.append(history.events(columns, cells[:, width] == predictor.positive, label_cells))
    rows = log.place(history, Events.concatenate(parts))
    for block, (rows_sql, cells) in zip(blocks(file.staged.rows, size), file.blocks(size), strict=True):
        yield rows_sql, history.join(predictor.schema, cells[:, :width], rows.values(block))


def _csv_columns(predictor: Predictor, cells: Floats) -> dict[str, Array]:
    """`prediction_columns`, with each matrix split into its columns."""
    output = np.concatenate([predictor.output(cells[rows]) for rows in blocks(len(cells), MAX_ROWS_PER_CALL)])
    columns: dict[str, Array] = {}
    for name, values in prediction_columns(predictor, output).items():
        if name == "probabilities":
            columns |= {f"p_{label}": column for label, column in zip(predictor.class_names, values.T, strict=True)}
        elif name == "components":
            columns |= {f"component_{number}": column for number, column in enumerate(values.T, 1)}
        else:
            columns[name] = values
    return columns


def _select_expressions(predictor: Predictor, kept: Sequence[int], prediction_names: list[str]) -> list[str]:
    """SQL for each column of the result. `v0`... are the staged table's verbatim columns, and `p0`... predictions."""
    labels = ", ".join(duck.literal(spreadsheet_safe(label)) for label in predictor.labels)
    predictions = [f"[{labels}][p{i} + 1]" if name == "label" else f"p{i}" for i, name in enumerate(prediction_names)]
    return ["row", *(spreadsheet_safe_sql(f"v{index}") for index in kept), *predictions]


def _rename_clashes(keep: Sequence[str], reserved: Collection[str], warnings: list[Notice]) -> list[str]:
    """The kept columns' names in the result. One whose name is reserved gets the prefix `kept_`, and a warning."""
    names = list(keep)
    for position, name in enumerate(keep):
        if name in reserved:
            while names[position] in {*reserved, *keep}:
                names[position] = f"kept_{names[position]}"
            message = f"The answer has its own column {quoted(name)}, so the kept one is {quoted(names[position])}."
            warnings.append(Notice(code="renamed_column", message=message))
    return names
