"""A loaded model version that answers scoring requests."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from timeit import repeat
from typing import TypeVar, TypeVarTuple

import msgspec
from anyio import to_thread

from app.core.errors import InvalidInputError, TooLargeError
from app.registry.snapshot import ModelKey
from app.scoring.predictor import Prediction, Predictor
from app.scoring.reasons import reasons
from app.scoring.rows import Cells, ParsedRows, RowReader, Warnings
from app.settings import Settings

# Work beyond these sizes leaves the event loop. For less, a thread would cost more than it spared others.
INLINE_BYTES = 1 << 20
INLINE_SECONDS = 1e-3

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def run(inline: bool, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """On the event loop, or else in a thread."""
    return work(*arguments) if inline else await to_thread.run_sync(work, *arguments)


async def parse(inline: bool, read: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """`run` for reading a body. How deep a parser goes depends on its caller's stack, so a thread has the last word."""
    try:
        return read(*arguments) if inline else await to_thread.run_sync(read, *arguments)
    except RecursionError:
        if inline:
            return await parse(False, read, *arguments)
        raise InvalidInputError("The JSON is nested too deeply to be read.") from None


@dataclass(slots=True)
class _Batch:
    cells: Cells = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)


class Scorer:
    def __init__(self, entry: ModelKey, predictor: Predictor, settings: Settings) -> None:
        self.entry, self.predictor = entry, predictor
        self.reader = RowReader(predictor.schema, settings.max_batch_rows)
        self._max_explained = settings.max_explained_rows
        self._width = len(predictor.schema.features)
        self._open_batch = _Batch()
        self.inline_cells = self._cells_in(INLINE_SECONDS)

    async def answer(self, body: bytes) -> tuple[bytes, int]:
        """The JSON answer to a request's body, and how many rows it had.

        Small requests that arrive in one turn of the event loop are scored as one matrix, because a NumPy
        call costs about the same for one row as for twenty. No row's score depends on its batch.
        """
        rows = await parse(len(body) <= INLINE_BYTES, self.reader.read, body)
        cells, warnings = rows.cells, rows.warnings
        if len(cells) * (2 * self._width if rows.to_explain else 1) > self.inline_cells:
            return await to_thread.run_sync(self._answer_alone, rows)
        if rows.to_explain:
            return self._answer_alone(rows)
        batch = self._open_batch
        first = len(batch.cells) // self._width
        batch.cells += cells
        await asyncio.sleep(0)
        if batch is self._open_batch:
            self._open_batch = _Batch()
            with suppress(Exception):  # it is raised again below, to the request that caused it
                batch.predictions = self._predict(batch.cells)
        if not batch.predictions:
            return self._answer_alone(rows)
        return self._encode(batch.predictions[first : first + len(cells) // self._width], warnings)

    def _answer_alone(self, rows: ParsedRows) -> tuple[bytes, int]:
        if rows.to_explain and len(rows.to_explain) > self._max_explained:
            raise TooLargeError(f"At most {self._max_explained:,} rows can be explained (ODDSMITH_MAX_EXPLAINED_ROWS).")
        predictions = self._predict(rows.cells)
        if rows.to_explain:
            explained = reasons(self.predictor, self.reader.matrix(rows.cells), rows.to_explain)
            predictions = [prediction | more for prediction, more in zip(predictions, explained, strict=True)]
        return self._encode(predictions, rows.warnings)

    def _cells_in(self, seconds: float) -> int:
        """How much this model scores in that time. Finding out also warms it."""
        cells: Cells = self.predictor.typical_cells.tolist()
        while (taken := min(repeat(partial(self._predict, cells), repeat=3, number=1))) < seconds / 4:
            cells *= 4
        return int(len(cells) * seconds / taken)

    def _encode(self, predictions: list[Prediction], warnings: Warnings) -> tuple[bytes, int]:
        name, version, _ = self.entry
        answer = {"model": name, "version": version, "warnings": warnings, "predictions": predictions}
        return msgspec.json.encode(answer), len(predictions)

    def _predict(self, cells: Cells) -> list[Prediction]:
        return self.predictor.predict(self.reader.matrix(cells))
