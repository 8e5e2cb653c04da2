"""A loaded model version that answers scoring requests."""

from timeit import repeat
from typing import Any

import msgspec
from anyio import to_thread

from app.registry.directory import Entry
from app.scoring.predictor import Predictor
from app.scoring.rows import RowReader
from app.tables.values import spelling

INLINE_SECONDS = 1e-3


class Scorer:
    def __init__(self, entry: Entry, predictor: Predictor, most_rows: int) -> None:
        self.entry, self.predictor = entry, predictor
        self._reader = RowReader(predictor.schema, most_rows)
        self._keys = [spelling(label) for label in predictor.labels]
        # Timing a typical request warms the model, and shows how much may be scored on the event loop.
        example = msgspec.json.encode({"rows": [predictor.example]})
        seconds = min(repeat(lambda: self._answer(example), repeat=3, number=1))
        self._inline_bytes = len(example) * int(INLINE_SECONDS / seconds)

    async def answer(self, body: bytes) -> tuple[bytes, int]:
        """The JSON answer to a request's body, and how many rows it had."""
        if len(body) <= self._inline_bytes:
            return self._answer(body)
        return await to_thread.run_sync(self._answer, body)

    def _answer(self, body: bytes) -> tuple[bytes, int]:
        x, warnings = self._reader.read(body)
        answer = {
            "model": self.entry.name,
            "version": self.entry.version,
            "warnings": warnings,
            "predictions": self._predictions(self.predictor.model.predict(x).tolist()),
        }
        return msgspec.json.encode(answer), len(x)

    def _predictions(self, rows: list[list[float]]) -> list[dict[str, Any]]:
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
