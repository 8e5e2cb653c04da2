"""How long a scoring call may wait for the database and the bucket. A deadline is a time by `perf_counter`."""

import asyncio
from collections.abc import Awaitable
from time import perf_counter
from typing import TypeVar

from starlette.types import Receive

from app.core.errors import UnavailableError

WATCH_AFTER_SECONDS = 0.02  # most decisions are answered sooner, and are spared a second timer and a task

Result = TypeVar("Result")


class DeadlineExceededError(UnavailableError):
    code = "deadline_exceeded"

    def __init__(self) -> None:
        super().__init__(
            "The service could not answer within its deadline (ODDSMITH_DEADLINE_SECONDS). "
            "Try again, and retry a decision with the same id."
        )


async def within(deadline: float | None, work: Awaitable[Result]) -> Result:
    """Awaits `work`, but cancels it and raises at the deadline, if there is one."""
    try:
        async with asyncio.timeout(None if deadline is None else deadline - perf_counter()):
            return await work
    except TimeoutError:
        raise DeadlineExceededError from None


async def while_caller_waits(deadline: float, work: Awaitable[Result], receive: Receive) -> Result:
    """Like `within`, but a disconnect brings the deadline forward. The request's body must have been read."""
    loop = asyncio.get_running_loop()
    watcher: asyncio.TimerHandle | asyncio.Task[None]

    async def expire_on_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not timeout.expired():
            timeout.reschedule(loop.time())

    def watch() -> None:
        nonlocal watcher
        timeout.reschedule(loop.time() + deadline - perf_counter())
        watcher = loop.create_task(expire_on_disconnect())

    watcher = loop.call_later(WATCH_AFTER_SECONDS, watch)
    try:
        async with asyncio.timeout(None) as timeout:
            return await work
    except TimeoutError:
        raise DeadlineExceededError from None
    finally:
        watcher.cancel()
