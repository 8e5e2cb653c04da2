"""From an uploaded file to a CSV file of predictions."""

import csv
from pathlib import Path

from app.core.errors import InvalidInputError, listed
from app.scoring.predictor import Predictor
from app.settings import Settings
from app.tables.ingest import ingest
from app.tables.options import ReadOptions
from app.tables.profile import Notice
from app.tables.table import Table
from app.tables.values import spreadsheet_safe


def score_file(
    upload: Path, answer: Path, predictor: Predictor, keep: list[str], options: ReadOptions, settings: Settings
) -> tuple[int, list[Notice]]:
    parquet, schema = upload.with_name("table.parquet"), predictor.schema
    texts = Table(parquet, ingest(upload, parquet, options, settings, as_text=True))
    if missing := [name for name in [*schema.names, *keep] if name not in texts.profile.by_name()]:
        raise InvalidInputError(f"The file lacks the column {listed(missing)}.")
    rows = texts.rows(0, texts.profile.rows)
    types = dict.fromkeys(texts.profile.by_name(), "id") | {f.name: f.type for f in schema.features}
    options = options.model_copy(update={"types": [f"{name}:{kind}" for name, kind in types.items()]})
    table = Table(parquet, ingest(upload, parquet, options, settings))
    with answer.open("w", newline="") as file:
        writer = csv.writer(file)
        for index, prediction in enumerate(predictor.predict(schema.cells(table.series(schema.names)))):
            prediction |= {f"p_{name}": p for name, p in prediction.pop("probabilities", {}).items()}
            prediction |= {f"component_{i}": c for i, c in enumerate(prediction.pop("components", []), 1)}
            if not index:
                writer.writerow(["row", *keep, *prediction])
            kept = [rows[index][name] or "" for name in keep]
            writer.writerow(map(spreadsheet_safe, [index, *kept, *prediction.values()]))
    return len(rows), table.profile.warnings
