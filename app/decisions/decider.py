"""Answers `decide`: a score, a decision and reasons, all on disk before the caller hears them.

Requests that arrive while a batch is being written form the next batch, and share one scoring and one commit.
"""

import asyncio
import json
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any

import msgspec
import numpy as np
from sqlalchemy.exc import SQLAlchemyError

from app.core.decisions import DECISIONS
from app.core.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError, quoted
from app.decisions.retries import check_same_row, same_json
from app.logs import log_failure
from app.registry.events import Events, NewEvent
from app.registry.faults import TRANSIENT_ERRORS, is_disk_full
from app.registry.names import MAX_EVENT_ID_LENGTH, event_id_text
from app.registry.orm import Event, Policy
from app.scoring.model_cache import ModelCache
from app.scoring.reasons import top_reasons
from app.scoring.rows import NamedRow, Number, ParsedRows
from app.scoring.scorer import Scorer

REASONS = 3
MAX_BATCH = 500
ANSWER_FIELDS = ("event_id", "model", "version", "policy", "score", "decision")

EventId = Annotated[str, msgspec.Meta(pattern=r"\A(?![\s.])[^\x00-\x1f]*[^\x00-\x1f\s]\Z")] | int


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    event_id: EventId
    row: dict[str, Any] | list[Any]


@dataclass(slots=True)
class _Waiting:
    scorer: Scorer
    policy: Policy
    event_id: str
    row: NamedRow
    parsed: ParsedRows
    amount: float
    answer: "asyncio.Future[NewEvent | Event]"


class Decider:
    def __init__(self, events: Events, models: ModelCache) -> None:
        self._events = events
        self._models = models
        self._queues: defaultdict[str, list[_Waiting]] = defaultdict(list)
        self._writers: dict[str, asyncio.Task[None]] = {}  # one for each model, so that a slow one delays no other

    async def decide(self, scorer: Scorer, policy: Policy | None, body: bytes) -> tuple[bytes, str | None]:
        """The answer, and the decision unless this was a retry."""
        name, request = scorer.entry.name, _read_request(body, scorer)
        event_id, row = event_id_text(request.event_id), request.row
        try:
            waiting = _waiting(scorer, policy, event_id, scorer.reader.named(row))
        except (InvalidInputError, ConflictError):  # a retry is owed its first answer, whatever is live by now
            if first := await asyncio.to_thread(self._events.find, name, event_id):
                return await self._repeat(first, row), None
            raise
        self._queues[name].append(waiting)
        if name not in self._writers:
            self._writers[name] = asyncio.create_task(self._write_all(name))
        event = await waiting.answer
        if isinstance(event, Event):
            return await self._repeat(event, row), None
        return _answer(event), event["decision"]

    async def _repeat(self, first: Event, row: NamedRow | list[Any]) -> bytes:
        stored = msgspec.json.decode(first.row)
        if not same_json(stored, row):  # the usual retry needs no model
            try:
                schema = (await self._models.scorer(f"{first.model}@{first.version}")).predictor.schema
            except NotFoundError:
                schema = None
            check_same_row(first.event_id, stored, row, schema)
        return _answer(vars(first))

    async def _write_all(self, name: str) -> None:
        while queue := self._queues[name]:
            batch, self._queues[name] = queue[:MAX_BATCH], queue[MAX_BATCH:]
            results = await self._results(name, batch)
            for waiting, result in zip(batch, results, strict=True):
                settle = waiting.answer.set_exception if isinstance(result, Exception) else waiting.answer.set_result
                if not waiting.answer.cancelled():
                    settle(result)
        del self._writers[name]

    async def _results(self, name: str, batch: list[_Waiting]) -> list[Any]:
        """For each request, its event or its error. Halving finds a request that fails, and spares the others."""
        try:
            return await asyncio.to_thread(self._write, name, batch)
        except Exception as error:
            if len(batch) == 1 or isinstance(error, TRANSIENT_ERRORS) or is_disk_full(error):
                log_failure("decisions failed", model=name)
                cause = "The disk is full" if is_disk_full(error) else "The database did not confirm it"
                unwritten = UnavailableError(f"The decision could not be recorded. {cause}. Retry with the same id.")
                return [unwritten if isinstance(error, SQLAlchemyError) else error] * len(batch)
        half = len(batch) // 2
        return await self._results(name, batch[:half]) + await self._results(name, batch[half:])

    def _write(self, name: str, batch: list[_Waiting]) -> list[NewEvent | Event]:
        """For each request, the event that it made or the one that was there first."""
        now, alike = time.time(), groupby(batch, lambda waiting: (waiting.scorer, waiting.policy))
        events = [event for (scorer, policy), group in alike for event in _decided(scorer, policy, list(group), now)]
        earlier = self._events.record(name, events)
        return [first or event for first, event in zip(earlier, events, strict=True)]


def _read_request(body: bytes, scorer: Scorer) -> _Request:
    try:
        return msgspec.json.decode(body, type=_Request)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        with suppress(ValueError, TypeError, KeyError, RecursionError):  # the reader can point to a NaN
            scorer.reader.read(json.dumps({"rows": [json.loads(body)["row"]]}).encode())
        raise InvalidInputError(
            f'{error}. Send {{"event_id": "...", "row": {{...}}}}. An id is up to {MAX_EVENT_ID_LENGTH} characters, '
            "and has no space at either end and no dot at the start."
        ) from None


def _waiting(scorer: Scorer, policy: Policy | None, event_id: str, row: NamedRow) -> _Waiting:
    if scorer.predictor.positive is None:
        raise ConflictError("`decide` needs a model of two classes. Use `predict` for this one.")
    if policy is None:
        name, version, _ = scorer.entry
        raise ConflictError(f"Version {version} has no policy. Set one with PUT /v1/models/{name}@{version}/policy.")
    parsed, amount = scorer.reader.read(msgspec.json.encode({"rows": [row]})), None
    if (column := policy.rule.amount_column) is not None and policy.rule.costs:
        try:
            amount = msgspec.convert(row[column], Number)
        except (KeyError, msgspec.ValidationError):
            raise InvalidInputError(f"The policy needs the field {quoted(column)}: a number, or null.") from None
    answer = asyncio.get_running_loop().create_future()
    return _Waiting(scorer, policy, event_id, row, parsed, math.nan if amount is None else amount, answer)


def _decided(scorer: Scorer, policy: Policy, group: list[_Waiting], now: float) -> list[NewEvent]:
    cells = scorer.reader.matrix([cell for waiting in group for cell in waiting.parsed.cells])
    scores = scorer.predictor.scores(cells)
    decisions = policy.rule.decide(scores, np.array([waiting.amount for waiting in group]))
    reasons = top_reasons(scorer.predictor, cells, [waiting.row for waiting in group], REASONS)
    return [
        {
            "model": scorer.entry.name,
            "event_id": waiting.event_id,
            "at": now,
            "version": scorer.entry.version,
            "policy": policy.number,
            "score": score,
            "decision": DECISIONS[decision],
            "row": msgspec.json.encode(scorer.reader.features_first(waiting.row)).decode(),
            "grounds": msgspec.json.encode({"reasons": own, "warnings": waiting.parsed.warnings}).decode(),
        }
        for waiting, score, decision, own in zip(group, scores.tolist(), decisions.tolist(), reasons, strict=True)
    ]


def _answer(event: Mapping[str, Any]) -> bytes:
    return msgspec.json.encode({field: event[field] for field in ANSWER_FIELDS} | msgspec.json.decode(event["grounds"]))
