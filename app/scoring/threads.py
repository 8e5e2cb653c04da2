"""Small work runs inline, on the event loop, where a thread would cost more than it spared other requests."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from anyio import CapacityLimiter, to_thread

from app.core.errors import InvalidInputError

MAX_INLINE_BYTES = 1 << 20  # of a body to parse
MAX_INLINE_SECONDS = 1e-3  # of scoring
_THREADS = CapacityLimiter(40)  # as many as the routes share, which can all be waiting for the database

Result = TypeVar("Result")
Args = TypeVarTuple("Args")


async def in_thread(function: Callable[[*Args], Result], *args: *Args) -> Result:
    """Calls the function in a thread that only predictions use."""
    return await to_thread.run_sync(function, *args, limiter=_THREADS)


async def run(function: Callable[[*Args], Result], *args: *Args, inline: bool) -> Result:
    """Calls the function on the event loop if `inline`, and otherwise in a thread."""
    return function(*args) if inline else await in_thread(function, *args)


async def run_parser(parser: Callable[[*Args], Result], *args: *Args, inline: bool) -> Result:
    """`run` for a function that parses JSON.

    How deeply nested a body it can read depends on the stack that its caller has used. A thread's stack is always the
    same, so a body is refused only once it has failed there, and gets the same answer in the fast lane and the route.
    """
    try:
        return parser(*args) if inline else await in_thread(parser, *args)
    except RecursionError:
        if inline:
            return await run_parser(parser, *args, inline=False)
        raise InvalidInputError("The JSON is nested too deeply to be read.", code="json_too_deep") from None
