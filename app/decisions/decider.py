"""Answers `decide`: a score, a decision and reasons, all on disk before the caller hears them.

Group commit: requests that arrive while a batch is being written form the next batch, and share one scoring and one
commit.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
from sqlalchemy.exc import SQLAlchemyError

from app.core.decisions import DECISIONS
from app.core.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError, quoted
from app.decisions.retries import check_same_row, same_json
from app.decisions.wire import EVENT_ID_RULE, DecideRequest, EventId, StoredReasons, decide_response
from app.logs import log_failure
from app.registry.events import Events, NewEvent
from app.registry.faults import TRANSIENT_ERRORS, is_disk_full
from app.registry.names import event_id_text
from app.registry.orm import Event, Policy
from app.scoring.model_cache import ModelCache
from app.scoring.reasons import top_reasons
from app.scoring.request_errors import body_errors, load_object, raise_all
from app.scoring.rows import NamedRow, ParsedRows, Row, is_number_or_null
from app.scoring.scorer import Scorer
from app.scoring.wire import encode_json

MAX_REASONS = 3
MAX_BATCH_SIZE = 500

_REMEDY = f'Send {{"event_id": "...", "row": {{...}}}}. {EVENT_ID_RULE}'
_decode_request = msgspec.json.Decoder(DecideRequest).decode


@dataclass(slots=True)
class _Pending:
    """A valid request that waits for its batch to be written."""

    scorer: Scorer
    policy: Policy
    event_id: str
    row: NamedRow
    parsed: ParsedRows
    amount: float  # NaN if it is unknown, or the policy needs none
    event: "asyncio.Future[NewEvent | Event]"  # an `Event` if one with this id was there first


class Decider:
    def __init__(self, events: Events, models: ModelCache) -> None:
        self._events = events
        self._models = models
        self._queues: defaultdict[str, list[_Pending]] = defaultdict(list)
        self._writers: dict[str, asyncio.Task[None]] = {}  # one for each model, so that a slow one delays no other

    async def decide(self, scorer: Scorer, policy: Policy | None, body: bytes) -> tuple[bytes, str | None]:
        """The `DecideResponse` to a `DecideRequest`, both as JSON, and the decision, which is None for a retry."""
        name = scorer.key.name
        event_id, row = _read_request(body, scorer, policy)
        try:
            pending = _prepare(scorer, policy, event_id, row)
        except (InvalidInputError, ConflictError):  # a retry is owed its first answer, whatever is live by now
            existing = await asyncio.to_thread(self._events.find, name, event_id)
            if existing is None:
                raise
            return await self._answer_retry(existing, row), None
        self._queues[name].append(pending)
        if name not in self._writers:
            self._writers[name] = asyncio.create_task(self._drain_queue(name))
        event = await pending.event
        if isinstance(event, Event):
            return await self._answer_retry(event, row), None
        return encode_json(decide_response(event)), event["decision"]

    async def _answer_retry(self, event: Event, row: Row) -> bytes:
        stored_row = event.parsed_row
        if not same_json(stored_row, row):  # the usual retry needs no model
            try:
                schema = (await self._models.scorer(f"{event.model}@{event.version}")).predictor.schema
            except NotFoundError:
                schema = None
            check_same_row(event.event_id, stored_row, row, schema)
        return encode_json(decide_response(vars(event)))

    async def _drain_queue(self, name: str) -> None:
        while queue := self._queues[name]:
            batch = queue[:MAX_BATCH_SIZE]
            self._queues[name] = queue[MAX_BATCH_SIZE:]
            results = await self._write_or_bisect(name, batch)
            for pending, result in zip(batch, results, strict=True):
                if pending.event.cancelled():
                    continue
                if isinstance(result, Exception):
                    pending.event.set_exception(result)
                else:
                    pending.event.set_result(result)
        del self._writers[name]

    async def _write_or_bisect(self, name: str, batch: list[_Pending]) -> Sequence[NewEvent | Event | Exception]:
        """For each request, its event or its error. Bisection finds a request that fails, and spares the others."""
        try:
            return await asyncio.to_thread(self._write, name, batch)
        except Exception as error:
            if len(batch) == 1 or isinstance(error, TRANSIENT_ERRORS) or is_disk_full(error):
                log_failure("decisions failed", model=name)
                return [_unrecorded_error(error) if isinstance(error, SQLAlchemyError) else error] * len(batch)
        half = len(batch) // 2
        return [*await self._write_or_bisect(name, batch[:half]), *await self._write_or_bisect(name, batch[half:])]

    def _write(self, name: str, batch: list[_Pending]) -> list[NewEvent | Event]:
        """Decides and records a batch. For each request: its new event, or the one that already had its id."""
        now = time.time()
        events: list[NewEvent] = []
        for (scorer, policy), group in groupby(batch, lambda pending: (pending.scorer, pending.policy)):
            events += _decide(scorer, policy, list(group), now)
        existing = self._events.record(name, events)
        return [old or new for old, new in zip(existing, events, strict=True)]


def _read_request(body: bytes, scorer: Scorer, policy: Policy | None) -> tuple[str, Row]:
    """The event's id and its row. The row is checked here only to list its faults beside those of the body."""
    try:
        request = _decode_request(body)
        return event_id_text(request.event_id), request.row
    except (msgspec.DecodeError, UnicodeError, RecursionError, InvalidInputError) as error:
        with suppress(RecursionError):
            raise_all(_request_errors(load_object(body, _REMEDY), scorer, policy))
        # Only msgspec finds fault, such as with NaN in an extra field.
        raise InvalidInputError(f"{error}. {_REMEDY}", code="invalid_json") from None


def _request_errors(document: dict[str, Any], scorer: Scorer, policy: Policy | None) -> Iterator[InvalidInputError]:
    if "event_id" in document:
        try:
            event_id_text(msgspec.convert(document["event_id"], EventId))
        except (msgspec.ValidationError, UnicodeError, InvalidInputError):
            message = f"The `event_id` must be text or a whole number. {EVENT_ID_RULE}"
            yield InvalidInputError(message, code="invalid_event_id", field="event_id")
    row = document.get("row")
    if isinstance(row, dict | list):
        yield from body_errors(document, DecideRequest, _REMEDY, skip=["event_id", "row"])
        yield from _row_errors(row, scorer, policy)
    else:
        yield from body_errors(document, DecideRequest, _REMEDY, skip=["event_id"])


def _row_errors(row: Row, scorer: Scorer, policy: Policy | None) -> Iterator[InvalidInputError]:
    yield from scorer.reader.row_errors([row], "row")
    names = scorer.predictor.schema.names
    if policy and (isinstance(row, dict) or len(row) == len(names)):
        try:
            _amount(scorer.reader.with_names(row), policy)
        except InvalidInputError as error:
            yield error


def _prepare(scorer: Scorer, policy: Policy | None, event_id: str, row: Row) -> _Pending:
    """Checks all that could fail for this one request, before it joins a batch."""
    if scorer.predictor.positive is None:
        raise ConflictError(
            "`decide` needs a model of two classes. Use `predict` for this one.", code="needs_two_classes"
        )
    if policy is None:
        name, version, _ = scorer.key
        message = f"Version {version} has no policy. Set one with PUT /v1/models/{name}@{version}/policy."
        raise ConflictError(message, code="no_policy")
    try:
        parsed = scorer.reader.read_rows([row], "row")
    except InvalidInputError:
        raise_all(_row_errors(row, scorer, policy))
        raise
    named_row = scorer.reader.with_names(row)
    amount = _amount(named_row, policy)
    return _Pending(scorer, policy, event_id, named_row, parsed, amount, asyncio.get_running_loop().create_future())


def _amount(row: NamedRow, policy: Policy) -> float:
    column = policy.rule.amount_column
    if column is None or not policy.rule.costs:
        return math.nan
    if column not in row or not is_number_or_null(row[column]):
        raise InvalidInputError(
            f"The policy needs the field {quoted(column)}: a number, or null.",
            code="wrong_type" if column in row else "missing_field",
            field=f"row.{column}",
        )
    return math.nan if row[column] is None else float(row[column])


def _decide(scorer: Scorer, policy: Policy, group: list[_Pending], now: float) -> list[NewEvent]:
    cells = scorer.reader.matrix([cell for pending in group for cell in pending.parsed.cells])
    scores = scorer.predictor.scores(cells)
    decisions = policy.rule.decide(scores, np.array([pending.amount for pending in group]))
    reasons_by_row = top_reasons(scorer.predictor, cells, [pending.row for pending in group], MAX_REASONS)
    results = zip(group, scores.tolist(), decisions.tolist(), reasons_by_row, strict=True)
    return [
        {
            "model": scorer.key.name,
            "event_id": pending.event_id,
            "at": now,
            "version": scorer.key.version,
            "policy": policy.number,
            "score": score,
            "decision": DECISIONS[decision],
            "row": encode_json(scorer.reader.features_first(pending.row)).decode(),
            "grounds": encode_json(StoredReasons(reasons, pending.parsed.warnings)).decode(),
        }
        for pending, score, decision, reasons in results
    ]


def _unrecorded_error(error: SQLAlchemyError) -> UnavailableError:
    if is_disk_full(error):
        return UnavailableError(
            "The decision could not be recorded. The disk is full. Retry with the same id.", code="disk_full"
        )
    return UnavailableError(
        "The decision could not be recorded. The database did not confirm it. Retry with the same id.",
        code="database_unavailable",
    )
