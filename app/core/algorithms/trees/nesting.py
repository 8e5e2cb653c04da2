"""Nested work without Python's call stack, which a deep tree would overflow."""

from collections.abc import Generator
from typing import Any, TypeVar

T = TypeVar("T")

# Where a function would call itself, a step yields the inner step and is sent its result.
Step = Generator[Any, Any, T]


def run(step: Step[T]) -> T:
    waiting: list[Step[Any]] = [step]
    result: Any = None
    while waiting:
        try:
            waiting.append(waiting[-1].send(result))
            result = None
        except StopIteration as finished:
            waiting.pop()
            result = finished.value
    outcome: T = result
    return outcome
