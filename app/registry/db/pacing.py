"""Bulk writes commit in small chunks, with pauses, so that decisions get in between."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

# CPU time leaves out the waits for the disk and the network, which a smaller chunk would not shorten.
CHUNK_CPU_SECONDS = 0.008
FIRST_SIZE = 32
MAX_SIZE = 500
PAUSE_RATIO = 0.5  # to the time that the chunk took

T = TypeVar("T")


def paced(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """The items in chunks, each sized by what the caller's work on the last one cost."""
    size = FIRST_SIZE
    start = 0
    while start < len(items):
        started = time.monotonic()
        cpu_started = time.thread_time()
        yield items[start : start + size]
        start += size
        affordable = size * CHUNK_CPU_SECONDS / max(time.thread_time() - cpu_started, 1e-6)
        size = max(1, min(int(affordable), 2 * size, MAX_SIZE))
        if start < len(items):
            time.sleep(PAUSE_RATIO * (time.monotonic() - started))
