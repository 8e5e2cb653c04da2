"""Times contenders that must give equal answers."""

import time
import warnings
from dataclasses import dataclass

import numpy as np

from benchmarks.tables import row, verdict

REPEAT_SECONDS = 1.0


@dataclass(frozen=True)
class Timed:
    name: str
    seconds: float
    answer: object


def timed(name, run):
    """The fastest of as many runs as fit in a second."""
    times = []
    with warnings.catch_warnings(action="ignore"):
        while sum(times) < REPEAT_SECONDS and len(times) < 15:
            started = time.perf_counter()
            answer = run()
            times.append(time.perf_counter() - started)
    return Timed(name, min(times), answer)


def gap(answer, truth):
    return float(np.max(np.abs(np.asarray(answer) / truth - 1)))


def report(title, ours, peer, target, quality):
    seconds = f"{ours.seconds:.3g}", f"{peer.name}: {peer.seconds:.3g}"
    row(title, *seconds, *verdict(peer.seconds / ours.seconds, target), quality)
