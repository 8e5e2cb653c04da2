"""A loaded model version that answers scoring requests."""

import asyncio
from dataclasses import dataclass, field
from timeit import repeat
from typing import Any

import msgspec
from anyio import to_thread

from app.registry.directory import Entry
from app.scoring.predictor import Predictor
from app.scoring.rows import Cells, RowReader, Warnings
from app.tables.values import spelling

INLINE_SECONDS = 1e-3

Prediction = dict[str, Any]


@dataclass(slots=True)
class _Batch:
    cells: Cells = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)


class Scorer:
    def __init__(self, entry: Entry, predictor: Predictor, most_rows: int) -> None:
        self.entry, self.predictor = entry, predictor
        self._reader = RowReader(predictor.schema, most_rows)
        self._width = len(predictor.schema.features)
        self._keys = [spelling(label) for label in predictor.labels]
        self._open_batch = _Batch()
        # Timing a typical request warms the model, and shows how much may be scored on the event loop.
        example = msgspec.json.encode({"rows": [predictor.example]})
        seconds = min(repeat(lambda: self._answer_alone(example), repeat=3, number=1))
        self._inline_bytes = len(example) * int(INLINE_SECONDS / seconds)

    async def answer(self, body: bytes) -> tuple[bytes, int]:
        """The JSON answer to a request's body, and how many rows it had.

        Small requests that arrive in one turn of the event loop are scored as one matrix, because a NumPy
        call costs about the same for one row as for twenty. No row's score depends on its batch.
        """
        if len(body) > self._inline_bytes:
            return await to_thread.run_sync(self._answer_alone, body)
        cells, warnings = self._reader.read(body)
        batch = self._open_batch
        first = len(batch.cells) // self._width
        batch.cells += cells
        await asyncio.sleep(0)
        if batch is self._open_batch:
            self._open_batch = _Batch()
        if not batch.predictions:
            batch.predictions = self._predict(batch.cells)
        return self._encode(batch.predictions[first : first + len(cells) // self._width], warnings)

    def _answer_alone(self, body: bytes) -> tuple[bytes, int]:
        cells, warnings = self._reader.read(body)
        return self._encode(self._predict(cells), warnings)

    def _encode(self, predictions: list[Prediction], warnings: Warnings) -> tuple[bytes, int]:
        name, version, _ = self.entry
        answer = {"model": name, "version": version, "warnings": warnings, "predictions": predictions}
        return msgspec.json.encode(answer), len(predictions)

    def _predict(self, cells: Cells) -> list[Prediction]:
        rows = self.predictor.model.predict(self._reader.matrix(cells)).tolist()
        labels, keys, positive = self.predictor.labels, self._keys, self.predictor.positive
        if positive is None:
            return [
                {"label": labels[row.index(max(row))], "probabilities": dict(zip(keys, row, strict=True))}
                for row in rows
            ]
        first, second = keys
        return [
            {
                "label": labels[row[1] > row[0]],
                "score": row[positive],
                "probabilities": {first: row[0], second: row[1]},
            }
            for row in rows
        ]
