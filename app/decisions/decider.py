"""Answers `decide`: a score, a decision and reasons, all on disk before the caller hears them.

Group commit: requests that arrive while a batch is being written form the next batch, and share one scoring and one
commit. While the database cannot be written, they wait for as long as their callers do. A request that is cancelled
before its batch is sent is dropped.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
from sqlalchemy.exc import SQLAlchemyError

from app.core.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError, quoted
from app.decisions.batch import Payment, decide_batch
from app.decisions.event_times import check_event_time, read_event_time
from app.decisions.retries import check_same_row, same_json
from app.decisions.wire import EVENT_ID_RULE, DecideRequest, EventId, decide_response
from app.features.encoders import key_cell
from app.logs import log_failure
from app.registry.db.database import Database
from app.registry.events import Events
from app.registry.faults import TRANSIENT_ERRORS, is_disk_full
from app.registry.lists import Lists
from app.registry.names import event_id_text
from app.registry.orm import IMPORTED, Event, NewEvent, Policy
from app.rules.live import LiveRules
from app.scoring.live_history import BusyError
from app.scoring.model_cache import ModelCache
from app.scoring.request_errors import body_errors, load_object, raise_all
from app.scoring.rows import NamedRow, Row, is_number_or_null
from app.scoring.scorer import Scorer
from app.scoring.wire import encode_json
from app.settings import Settings

MAX_BATCH_SIZE = 500
MAX_WRITERS = 12  # models whose batches are written at one time
MAX_FINDERS = 2
RETRY_SECONDS = 0.02
LOG_INTERVAL_SECONDS = 1

_REMEDY = f'Send {{"event_id": "...", "row": {{...}}}}. {EVENT_ID_RULE}'
_decode_request = msgspec.json.Decoder(DecideRequest).decode


@dataclass(slots=True)
class _Pending:
    """A valid request that waits for its batch to be written."""

    scorer: Scorer
    policy: Policy
    rules: LiveRules | None
    payment: Payment
    event: "asyncio.Future[NewEvent | Event]"  # an `Event` if one with this id was there first

    def resolve(self, result: NewEvent | Event | Exception) -> None:
        if self.event.cancelled():
            return
        if isinstance(result, Exception):
            self.event.set_exception(result)
        else:
            self.event.set_result(result)


class Decider:
    def __init__(self, settings: Settings, models: ModelCache) -> None:
        # Its own connections and threads, so that no other work can leave it without.
        self._database = Database(settings, for_checkout=True)
        self._events = Events(self._database)
        self._lists = Lists(self._database)
        self._write_threads = ThreadPoolExecutor(MAX_WRITERS)
        self._find_threads = ThreadPoolExecutor(MAX_FINDERS)
        self._logged_at = -math.inf
        self._models = models
        self._queues: defaultdict[str, list[_Pending]] = defaultdict(list)
        self._writers: dict[str, asyncio.Task[None]] = {}  # one for each model, so that a slow one delays no other

    async def decide(
        self, scorer: Scorer, policy: Policy | None, rules: LiveRules | None, body: bytes
    ) -> tuple[bytes, str | None]:
        """The `DecideResponse` to a `DecideRequest`, both as JSON, and the decision, which is None for a retry."""
        name = scorer.key.name
        event_id, row, at = _read_request(body, scorer, policy)
        try:
            pending = _prepare(scorer, policy, rules, event_id, row, at)
        except (InvalidInputError, ConflictError):  # a retry is owed its first answer, whatever is live by now
            existing = await asyncio.wrap_future(self._find_threads.submit(self._events.find, name, event_id))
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
        if event.decision == IMPORTED:
            message = f"Event {quoted(event.event_id)} was imported, and has no decision. Score it with `predict`."
            raise ConflictError(message, code="event_conflict", field="event_id")
        stored_row = event.parsed_row
        if not same_json(stored_row, row):  # the usual retry needs no model
            try:
                schema = (await self._models.scorer(f"{event.model}@{event.version}")).predictor.inputs
            except NotFoundError:
                schema = None
            check_same_row(event.event_id, stored_row, row, schema)
        return encode_json(decide_response(vars(event)))

    async def connect(self) -> None:
        """Spares the first decision the time that a first connection takes."""
        with suppress(SQLAlchemyError):  # requests and /readyz report it
            await asyncio.wrap_future(self._find_threads.submit(self._events.find, "", ""))

    def close(self) -> None:
        self._database.close()

    async def _drain_queue(self, name: str) -> None:
        queue = self._queues[name]
        while queue:
            await self._settle(name, queue[:MAX_BATCH_SIZE])
            queue[:] = [pending for pending in queue if not pending.event.done()]
        del self._writers[name], self._queues[name]

    async def _settle(self, name: str, batch: list[_Pending]) -> None:
        """Gives each request its event or its error, unless the database cannot be used just now.

        Bisection finds a request that fails, and spares the others.
        """
        batch = [pending for pending in batch if not pending.event.done()]
        if not batch:
            return
        try:
            results = await asyncio.wrap_future(self._write_threads.submit(self._write, name, batch))
        except (*TRANSIENT_ERRORS, BusyError):
            self._log_failure(name)
            await asyncio.sleep(RETRY_SECONDS)
        except Exception as error:
            if half := len(batch) // 2:
                await self._settle(name, batch[:half])
                await self._settle(name, batch[half:])
            else:
                self._log_failure(name)
                batch[0].resolve(
                    _unrecorded("The database refused it.") if isinstance(error, SQLAlchemyError) else error
                )
        else:
            for pending, result in zip(batch, results, strict=True):
                pending.resolve(result)

    def _write(self, name: str, batch: list[_Pending]) -> Sequence[NewEvent | Event | Exception]:
        """Decides and records a batch. For each request: its new event, or the one that already had its id."""
        now = time.time()
        events: list[NewEvent] = []
        for deciders, group in groupby(batch, lambda pending: (pending.scorer, pending.policy, pending.rules)):
            events += decide_batch(*deciders, [pending.payment for pending in group], self._lists, now)
        try:
            existing = self._events.record(name, events)
        except (SQLAlchemyError, OSError) as error:
            if not is_disk_full(error):
                raise
            self._log_failure(name)
            ids = [event["event_id"] for event in events]
            stored = self._events.find_all(name, ids)  # a retry needs no room
            return [stored.get(event_id) or _unrecorded("The disk is full.", "disk_full") for event_id in ids]
        return [old or new for old, new in zip(existing, events, strict=True)]

    def _log_failure(self, name: str) -> None:
        if time.monotonic() - self._logged_at > LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            log_failure("decisions failed", model=name)


def _read_request(body: bytes, scorer: Scorer, policy: Policy | None) -> tuple[str, Row, str | float | None]:
    """The event's id, row and time. The row is checked here only to list its faults beside those of the body."""
    try:
        request = _decode_request(body)
        return event_id_text(request.event_id), request.row, request.at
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
    names = scorer.predictor.inputs.names
    if policy and (isinstance(row, dict) or len(row) == len(names)):
        try:
            _amount(scorer.reader.with_names(row), policy)
        except InvalidInputError as error:
            yield error


def _prepare(
    scorer: Scorer, policy: Policy | None, rules: LiveRules | None, event_id: str, row: Row, at: str | float | None
) -> _Pending:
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
    seconds = None
    if history := scorer.predictor.history:
        names = history.inputs.names
        parsed.cells[names.index(history.id)] = key_cell(event_id)  # the log knows the event by this
        seconds = history.seconds(np.array([parsed.cells[names.index(history.time)]], float)).item()
        check_event_time(seconds, f"row.{history.time}")
    elif at is not None:
        seconds = read_event_time(at)
    future = asyncio.get_running_loop().create_future()
    return _Pending(scorer, policy, rules, Payment(event_id, seconds, named_row, parsed, amount), future)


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


def _unrecorded(cause: str, code: str = "database_unavailable") -> UnavailableError:
    return UnavailableError(f"The decision could not be recorded. {cause} Retry with the same id.", code=code)
