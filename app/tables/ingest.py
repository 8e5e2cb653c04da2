"""An uploaded file becomes a Parquet file of typed columns, and a profile."""

from itertools import islice
from pathlib import Path

import numpy as np

from app.core.errors import InvalidInputError, TooLargeError, quoted, suggestion
from app.settings import Settings
from app.tables import duck
from app.tables.cells import Cells
from app.tables.inference import Typed, infer_columns
from app.tables.layout import Layout, find_layout
from app.tables.options import ReadOptions
from app.tables.profile import MOST_COMMON, Column, Count, Notice, Profile
from app.tables.table import write_table
from app.tables.text import write_plain_text
from app.tables.values import shown

LEAST_COUNTER_ROWS = 20


def ingest(upload: Path, parquet: Path, options: ReadOptions, settings: Settings, *, as_text: bool = False) -> Profile:
    """`parquet` must lie in a scratch folder, which also takes the working files. `as_text` types no column."""
    text = parquet.with_name("text.csv")
    write_plain_text(upload, text, options.encoding, settings.max_upload_mb)
    layout = find_layout(text, options)
    if len(layout.names) > settings.max_columns:
        raise TooLargeError(f"The file has over {settings.max_columns:,} columns (ODDSMITH_MAX_COLUMNS).")
    if as_text:
        options = options.model_copy(update={"types": [f"{name}:id" for name in layout.names if name]})
    for name in options.type_of.keys() - set(layout.names):
        raise InvalidInputError(f"`types` names no column {quoted(name)}. {suggestion(name, layout.names)}")

    with duck.connect(text, parquet, scratch=parquet.with_name("spill")) as database:
        cells = Cells.load(database, layout)
        typed = infer_columns(cells, options)
        columns = {
            index: _profile(name or _spare_name(index, layout.names), typed[index], cells.rows)
            for index, name in enumerate(layout.names)
        }
        kept = [index for index, column in columns.items() if not _is_filler(index, column, layout, cells.rows)]
        warnings = _warnings(cells, typed)
        if 0 not in kept and columns[0].distinct and columns[0].min not in (0, 1):
            message = "The first column has no name, so it was left out as a row index. Name it to keep it."
            warnings.append(Notice(code="index_column", message=message))
        sources = [f"c{index}" if (values := typed[index].values) is None else values for index in kept]
        write_table(database, sources, parquet)
    return Profile(rows=cells.rows, columns=[columns[index] for index in kept], warnings=warnings)


def _profile(name: str, typed: Typed, rows: int) -> Column:
    if typed.values is None:
        commonest = islice(typed.counts.items(), MOST_COMMON * (typed.type != "id"))
        return Column(
            name=name,
            type=typed.type,
            missing=rows - sum(typed.counts.values()),
            distinct=len(typed.counts),
            common=[Count(value=text, rows=count) for text, count in commonest],
        )
    known = typed.values[~np.isnan(typed.values)]
    values, counts = np.unique(known, return_counts=True)
    column = Column(
        name=name,
        type=typed.type,
        missing=rows - len(known),
        distinct=len(values),
        decimal=typed.decimal,
        date_order=typed.date_order,
    )
    if len(values) <= MOST_COMMON:
        commonest_first = np.argsort(-counts, kind="stable")
        column.common = [Count(value=shown(values[i], typed.type), rows=counts[i]) for i in commonest_first]
    if len(values) and typed.type != "boolean":
        column.min, column.max = shown(values[0], typed.type), shown(values[-1], typed.type)
    if len(values) and typed.type == "number":
        column.mean, column.whole = float(known.mean()), bool(np.all(values == np.floor(values)))
        is_unbroken = len(values) == rows == values[-1] - values[0] + 1
        column.counter = column.whole and bool(is_unbroken) and rows >= LEAST_COUNTER_ROWS
    return column


def _spare_name(index: int, taken: list[str]) -> str:
    name = f"column_{index + 1}"
    while name in taken:
        name += "_"
    return name


def _is_filler(index: int, column: Column, layout: Layout, rows: int) -> bool:
    """An unnamed column that is empty, or is the row index that pandas and R write first."""
    is_index = index == 0 and len(layout.names) > 1 and column.whole and column.distinct == rows
    return layout.names[index] in ("", "Unnamed: 0") and (is_index or column.missing == rows)


def _warnings(cells: Cells, typed: list[Typed]) -> list[Notice]:
    layout = cells.layout
    warnings = [
        Notice(code="percent", message=f"Column {quoted(name)} holds percentages: 12% is read, and sent, as 0.12.")
        for name, column in zip(layout.names, typed, strict=True)
        if column.unit == "%"
    ]
    if layout.titles:
        message = (
            f"The header was found in row {layout.header_row + 1}, and the text above it was left out. "
            "If that is wrong, pass `skip_rows`."
        )
        warnings.append(Notice(code="title_rows", message=message))
    if cells.had_total:
        warnings.append(Notice(code="total_row", message="The last row is a total, and was left out."))
    return warnings
