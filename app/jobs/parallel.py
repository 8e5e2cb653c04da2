"""Runs a job's tasks on this machine's cores, in forked processes or in threads."""

import concurrent.futures
import ctypes
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from app.core.executor import Executor, Result, Task, Workflow
from app.core.sample import Sample
from app.jobs.fork import Fork
from app.settings import MEGABYTE, Settings
from app.training.size import job_cores, job_memory_mb

MIN_PARALLEL_BYTES = 16_000  # for a smaller table, starting a process takes longer than the folds do
MAX_FORK_BYTES = 256 * MEGABYTE  # on a larger table, NumPy releases the GIL long enough for threads to gain
COPIES_PER_CORE = 4  # of the table, set aside from the job's memory limit; a fit needs one or two
M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """Call it before threads start. Otherwise glibc gives each an arena, whose freed memory no other can reuse."""
    with suppress(AttributeError):  # other C libraries have no `mallopt`
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def local_executor(sample: Sample, settings: Settings) -> Executor:
    """Uses the job's cores, or as many of them as its memory limit leaves room for."""
    size = sample.table.nbytes
    if size < MIN_PARALLEL_BYTES or job_cores(settings) == 1:
        return Executor(sample)
    room = job_memory_mb(settings) * MEGABYTE // (COPIES_PER_CORE * size)
    cores = min(job_cores(settings), max(room, 2))
    return LocalExecutor(sample, cores, max_forks=0 if size > MAX_FORK_BYTES else cores - 1)


class LocalExecutor(Executor):
    """Runs tasks in up to `max_forks` forks, and in threads on the other cores.

    A fork is made only when the others are busy. A thread gets its first task only once all forks exist, so none
    inherits a lock that a task holds. They end with each `run`, which frees their memory.
    """

    def __init__(self, sample: Sample, cores: int, max_forks: int) -> None:
        super().__init__(sample)
        self.cores = cores
        self._max_forks = max_forks

    def run(self, workflows: Sequence[Workflow[Result]]) -> list[Result]:
        self._forks: dict[Fork, Future[Any]] = {}  # each with its latest task's future
        with (
            ThreadPoolExecutor(self.cores - self._max_forks) as self._threads,
            ThreadPoolExecutor(self.cores) as self._messengers,
        ):
            try:
                return super().run(workflows)
            finally:
                for fork in self._forks:
                    fork.close()

    def submit(self, task: Task[Result]) -> Future[Result]:
        fork = next((fork for fork, future in self._forks.items() if future.done()), None)
        if fork is None and len(self._forks) == self._max_forks:
            return self._threads.submit(task, self.sample)
        fork = fork or Fork(self.sample)
        self._forks[fork] = self._messengers.submit(fork.run, task)
        return self._forks[fork]

    def wait(self, futures: Collection[Future[Any]]) -> None:
        concurrent.futures.wait(futures, return_when=FIRST_COMPLETED)
