"""Bulk writes commit in small chunks, with pauses, so that decisions get in between."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

CHUNK_SECONDS = 0.008  # beyond the quickest chunk's, which stands for the round trip and the flush that each one needs
MIN_SIZE = 16
MAX_SIZE = 500
PAUSE_RATIO = 0.5  # to the time that the chunk took

T = TypeVar("T")


def paced(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """The items in chunks, each sized by how long the caller took over the last. So a busy disk gets smaller ones."""
    size = MIN_SIZE
    quickest = math.inf
    start = 0
    while start < len(items):
        started = time.monotonic()
        yield items[start : start + size]
        seconds = time.monotonic() - started
        start += size
        quickest = min(quickest, seconds)
        factor = min(CHUNK_SECONDS / max(seconds - quickest, 1e-6), 2)
        size = min(max(int(size * factor), MIN_SIZE), MAX_SIZE)
        if start < len(items):
            time.sleep(PAUSE_RATIO * seconds)
