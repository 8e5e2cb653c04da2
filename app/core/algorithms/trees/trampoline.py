"""A trampoline: recursion through generators, since a deep tree would overflow Python's call stack."""

from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")

# A recursive function that returns T. In place of `result = f(...)` it writes `result = yield f(...)`.
Recursive = Generator[Any, Any, T]


def trampoline(call: Recursive[T]) -> T:
    """Runs the call and those that it yields, and returns its result."""
    stack: list[Recursive[Any]] = [call]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    final_result: T = result
    return final_result
