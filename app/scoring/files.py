"""From an uploaded file to a CSV file of predictions. Only one block of rows is in memory at a time."""

import csv
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, blocks
from app.core.errors import quoted
from app.features.feature_file import FeatureFile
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
    with open_table(upload, options, settings, expected=[*predictor.schema.names, *keep]) as source:
        kept = source.positions(keep, "`keep` names", field="keep")
        file = FeatureFile(source, upload.with_name("cells"), predictor.schema, options, settings, verbatim=kept)
        warnings = file.staged.warnings
        header = ["row", *_rename_clashes(keep, {"row", *prediction_names}, warnings), *prediction_names]
        with result_path.open("w", encoding="utf-8", newline="") as result:
            csv.writer(result, lineterminator="\n").writerow(map(spreadsheet_safe, header))

        expressions = _select_expressions(predictor, kept, prediction_names)
        for rows_sql, cells in file.blocks(duck.block_rows(len(predictor.schema.features) + len(expressions))):
            before_block()
            columns = _csv_columns(predictor, cells).values()
            source.database.register("predictions", {f"p{i}": np.ascontiguousarray(c) for i, c in enumerate(columns)})
            source.database.execute(
                f"""COPY (SELECT {", ".join(expressions)} FROM {rows_sql} POSITIONAL JOIN predictions)
                TO {duck.literal(block_path)} (FORMAT csv, HEADER false, USE_TMP_FILE false)"""
            )
            with block_path.open("rb") as block, result_path.open("ab") as appended:  # COPY cannot append
                shutil.copyfileobj(block, appended)
            block_path.unlink()
    return ScoredFile(result_path, file.staged.rows, warnings)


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
