"""Runs a job's folds side by side, on the cores that it is given."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import TypeVar

from app.core.errors import UnavailableError
from app.core.model_selection.cross_validation import Cores
from app.core.sample import Sample
from app.processes import end_with_parent
from app.settings import MEGABYTE, Settings
from app.training.size import job_cores

MIN_BYTES = 16_000  # for less, starting a process takes longer than the folds do
LARGE_BYTES = 256 * MEGABYTE
WORKING_BYTES = 1024 * MEGABYTE  # each core needs about the table's size again

Result = TypeVar("Result")


def cores_for(sample: Sample, settings: Settings) -> Cores:
    """Only on large tables does NumPy let go of the interpreter long enough for threads to gain."""
    size, given = sample.table.nbytes, job_cores(settings)
    if size < MIN_BYTES:
        return Cores()
    return Cores(min(given, max(WORKING_BYTES // size, 2)), _in_threads if size > LARGE_BYTES else _in_forks)


def _in_threads(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    with ThreadPoolExecutor(len(tasks)) as pool:
        others = [pool.submit(task) for task in tasks[1:]]
        return [tasks[0](), *(other.result() for other in others)]


def _in_forks(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """A fork shares the table without a copy. It runs only NumPy, so it needs no lock that another thread held."""
    context, pipes = multiprocessing.get_context("fork"), []
    with ExitStack() as stack:
        for task in tasks[1:]:
            receiving, sending = context.Pipe(duplex=False)
            with sending:
                (fork := context.Process(target=_answer, args=(task, sending))).start()
            stack.callback(fork.join)
            stack.callback(fork.kill)
            pipes.append(stack.enter_context(receiving))
        results = [tasks[0]()]
        for pipe in pipes:
            try:
                results.append(result := pipe.recv())
            except (EOFError, OSError):
                raise UnavailableError("A training process died. Is memory short?") from None
            if isinstance(result, Exception):
                raise result
        return results


def _answer(task: Callable[[], object], pipe: Connection) -> None:
    end_with_parent(signal.SIGKILL)
    try:
        pipe.send(task())
    except Exception as error:
        pipe.send(error)
