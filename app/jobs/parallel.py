"""Runs a job's folds side by side, on the cores that it is given."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import TypeVar

from app.core.errors import UnavailableError
from app.core.model_selection.cross_validation import Executor
from app.core.sample import Sample
from app.processes import end_with_parent
from app.settings import MEGABYTE, Settings
from app.training.size import job_cores

MIN_PARALLEL_BYTES = 16_000  # for a smaller table, starting a process takes longer than the folds do
MAX_FORK_BYTES = 256 * MEGABYTE  # on a larger table, NumPy releases the GIL long enough for threads to gain
MAX_WORKING_BYTES = 1024 * MEGABYTE  # each core needs about the table's size again

Result = TypeVar("Result")


def make_executor(sample: Sample, settings: Settings) -> Executor:
    """How many folds of this sample run at once, and whether in threads or in forked processes."""
    size = sample.table.nbytes
    if size < MIN_PARALLEL_BYTES:
        return Executor()
    count = min(job_cores(settings), max(MAX_WORKING_BYTES // size, 2))
    return Executor(count, _in_threads if size > MAX_FORK_BYTES else _in_forks)


def _in_threads(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(task) for task in tasks[1:]]
        return [tasks[0](), *(future.result() for future in futures)]


def _in_forks(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """A fork shares the table without a copy. It runs only NumPy, so it needs no lock that another thread held."""
    context = multiprocessing.get_context("fork")
    pipes = []
    with ExitStack() as stack:
        for task in tasks[1:]:
            receiver, sender = context.Pipe(duplex=False)
            with sender:
                process = context.Process(target=_run_and_send, args=(task, sender))
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(stack.enter_context(receiver))
        results = [tasks[0]()]
        for pipe in pipes:
            try:
                result = pipe.recv()
            except (EOFError, OSError):
                raise UnavailableError("A training process died. Is memory short?", code="process_died") from None
            if isinstance(result, Exception):
                raise result
            results.append(result)
        return results


def _run_and_send(task: Callable[[], object], pipe: Connection) -> None:
    end_with_parent(signal.SIGKILL)
    try:
        pipe.send(task())
    except Exception as error:
        pipe.send(error)
