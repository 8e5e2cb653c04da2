"""A loaded model version that answers `predict` requests."""

import asyncio
import timeit

import msgspec

from app.core.arrays import Floats
from app.core.errors import TooLargeError
from app.registry.snapshot import ModelKey
from app.scoring.live_history import LiveHistory
from app.scoring.predictions import Prediction, predict
from app.scoring.predictor import Predictor
from app.scoring.reasons import add_reasons
from app.scoring.rows import Cells, ParsedRows, RowReader
from app.scoring.threads import MAX_INLINE_BYTES, MAX_INLINE_SECONDS, in_thread, run_parser
from app.scoring.wire import WireStruct, encode_json
from app.settings import Settings
from app.tables.profile import Notice


class PredictResponse(WireStruct):
    """A prediction for each row, in their order. Its kind depends on the model's task."""

    model: str
    version: int
    warnings: list[Notice]
    predictions: list[Prediction]


class _Batch(msgspec.Struct, gc=False):
    """The rows of several small requests."""

    cells: Cells
    predictions: list[Prediction] | None = None  # until they are scored, and if that failed


class Scorer:
    def __init__(self, key: ModelKey, predictor: Predictor, settings: Settings) -> None:
        self.key = key
        self.predictor = predictor
        self.reader = RowReader(predictor.inputs, settings.max_batch_rows, predictor.ranges)
        self._max_explained_rows = settings.max_explained_rows
        self._width = len(predictor.inputs.features)
        self._open_batch = _Batch([])
        # History reads the change feed, which needs a thread. Nor may one request's rows see another's.
        self.max_inline_cells = 0 if predictor.history else self._cells_scored_in(MAX_INLINE_SECONDS)
        self.log: LiveHistory | None = None  # whoever loads a model with history sets this

    def with_history(self, cells: Floats) -> Floats:
        """From the cells of rows that come together to the model's. With history, this waits for the database."""
        history = self.predictor.history
        if history is None:
            return cells
        assert self.log
        values = self.log.values(history, history.events(history.columns(cells)))
        return history.join(self.predictor.schema, cells, values)

    async def answer(self, body: bytes) -> tuple[bytes, int]:
        """The `PredictResponse` to a `PredictRequest`, both as JSON, and the number of rows.

        Micro-batching: small requests that arrive in one turn of the event loop are scored as one matrix, because a
        NumPy call costs about the same for one row as for twenty. No row's score depends on its batch.
        """
        rows = await run_parser(self.reader.read, body, inline=len(body) <= MAX_INLINE_BYTES)
        scorings = 2 * self._width if rows.to_explain else 1  # explaining scores each row twice for each feature
        if len(rows.cells) * scorings > self.max_inline_cells:
            return await in_thread(self._answer_alone, rows)
        if rows.to_explain:
            return self._answer_alone(rows)

        batch = self._open_batch
        start = len(batch.cells) // self._width
        batch.cells += rows.cells
        stop = len(batch.cells) // self._width
        await asyncio.sleep(0)  # lets the other requests of this turn join
        if batch is self._open_batch:  # the first to wake scores for all
            self._open_batch = _Batch([])
            try:
                batch.predictions = predict(self.predictor, self.reader.matrix(batch.cells))
            except Exception:  # each request is then scored alone, so only the one at fault fails
                batch.predictions = None
        if batch.predictions is None:
            return self._answer_alone(rows)
        return self._encode(batch.predictions[start:stop], rows.warnings)

    def _answer_alone(self, rows: ParsedRows) -> tuple[bytes, int]:
        if rows.to_explain and len(rows.to_explain) > self._max_explained_rows:
            message = f"At most {self._max_explained_rows:,} rows can be explained (ODDSMITH_MAX_EXPLAINED_ROWS)."
            raise TooLargeError(message, code="too_many_rows", field="rows")
        cells = self.with_history(self.reader.matrix(rows.cells))
        predictions = predict(self.predictor, cells)
        if rows.to_explain:
            add_reasons(predictions, self.predictor, cells, rows.to_explain)
        return self._encode(predictions, rows.warnings)

    def _cells_scored_in(self, seconds: float) -> int:
        """Times the model on ever larger batches, which also warms it up."""
        cells: Cells = self.predictor.typical_cells.tolist()

        def score() -> None:
            predict(self.predictor, self.reader.matrix(cells))

        while (elapsed := min(timeit.repeat(score, repeat=3, number=1))) < seconds / 4:
            cells *= 4
        return int(len(cells) * seconds / elapsed)

    def _encode(self, predictions: list[Prediction], warnings: list[Notice]) -> tuple[bytes, int]:
        response = PredictResponse(self.key.name, self.key.version, warnings, predictions)
        return encode_json(response), len(predictions)
