"""From an uploaded file to a CSV file of predictions. Only one block of rows is in memory at a time."""

import csv
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, blocks
from app.core.errors import quoted
from app.features.feature_file import FeatureFile
from app.scoring.predictor import Predictor
from app.settings import Settings
from app.tables import duck
from app.tables.options import ReadOptions
from app.tables.parsing.values import spreadsheet_safe, spreadsheet_safe_sql
from app.tables.profile import Notice
from app.tables.readers.formats import open_table

ROWS_PER_CALL = 2048  # some NumPy routines hold the GIL, and other requests wait for that long


class Scored(NamedTuple):
    path: Path
    rows: int
    warnings: list[Notice]


def score_file(
    upload: Path,
    predictor: Predictor,
    keep: Sequence[str],
    options: ReadOptions,
    settings: Settings,
    between_blocks: Callable[[], None],
) -> Scored:
    """`upload` must lie in a scratch folder, which also takes the answer. `between_blocks` may raise to stop."""
    answer, part = upload.with_name("answer.csv"), upload.with_name("part.csv")
    keep = list(dict.fromkeys(keep))
    answers = list(_answers(predictor, predictor.typical_cells[None]))
    with open_table(upload, options, settings, expected=[*predictor.schema.names, *keep]) as source:
        kept = source.positions(keep, "`keep` names")
        file = FeatureFile(source, upload.with_name("cells"), predictor.schema, options, settings, verbatim=kept)
        header = ["row", *_apart_from({"row", *answers}, keep, file.cells.warnings), *answers]
        with answer.open("w", encoding="utf-8", newline="") as out:
            csv.writer(out, lineterminator="\n").writerow(map(spreadsheet_safe, header))

        labels = ", ".join(duck.literal(spreadsheet_safe(label)) for label in predictor.labels)
        picks = [f"[{labels}][a{i} + 1]" if name == "label" else f"a{i}" for i, name in enumerate(answers)]
        picks = ["row", *(spreadsheet_safe_sql(f"v{index}") for index in kept), *picks]
        for rows, cells in file.blocks(duck.block_rows(len(predictor.schema.features) + len(picks))):
            between_blocks()
            columns = _answers(predictor, cells).values()
            source.database.register("answers", {f"a{i}": np.ascontiguousarray(a) for i, a in enumerate(columns)})
            source.database.execute(
                f"""COPY (SELECT {", ".join(picks)} FROM {rows} POSITIONAL JOIN answers)
                TO {duck.literal(part)} (FORMAT csv, HEADER false, USE_TMP_FILE false)"""
            )
            with part.open("rb") as block, answer.open("ab") as whole:
                shutil.copyfileobj(block, whole)
            part.unlink()
    return Scored(answer, file.cells.rows, file.cells.warnings)


def _answers(predictor: Predictor, cells: Floats) -> dict[str, NDArray[Any]]:
    """`Predictor.predict` as columns. A label is its class's number."""
    output = np.concatenate([predictor.output(cells[part]) for part in blocks(len(cells), ROWS_PER_CALL)])
    first, last = output[:, 0], output[:, -1]
    match predictor.task:
        case "classification":
            score = {} if predictor.positive is None else {"score": output[:, predictor.positive]}
            probabilities = {f"p_{name}": output[:, index] for index, name in enumerate(predictor.class_names)}
            return {"label": output.argmax(axis=1), **score, **probabilities}
        case "regression":
            below, above = predictor.margins
            return {"value": first, "low": first + below, "high": first + above}
        case "clustering":
            return {"cluster": first.astype(np.int64), "distance": last}
        case "projection":
            components = {f"component_{number}": values for number, values in enumerate(output.T[:-1], 1)}
            return components | {"reconstruction_error": last}
        case "rating":
            return {"probability": last}


def _apart_from(taken: Collection[str], keep: Sequence[str], warnings: list[Notice]) -> list[str]:
    """A kept column that is named like one of the answer's own gets another name."""
    names = list(keep)
    for position, name in enumerate(keep):
        if name in taken:
            while names[position] in {*taken, *keep}:
                names[position] = f"kept_{names[position]}"
            message = f"The answer has its own column {quoted(name)}, so the kept one is {quoted(names[position])}."
            warnings.append(Notice(code="renamed_column", message=message))
    return names
