"""A forked process that runs tasks on a sample, and that can be killed in the middle of one."""

import gc
import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from app.core.errors import OddsmithError, UnavailableError
from app.core.executor import Task
from app.core.sample import Sample
from app.logs import log_failure
from app.processes import end_with_parent

FORK = multiprocessing.get_context("fork")


class Outcome(NamedTuple):
    """What a task returned or raised."""

    value: Any = None
    error: Exception | None = None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Fork:
    """It shares the table without a copy. It runs only NumPy, so it needs no lock that another thread held."""

    def __init__(self, sample: Sample) -> None:
        self.pipe, childs_end = FORK.Pipe()
        with childs_end:
            self.process = FORK.Process(target=_serve, args=(sample, childs_end))
            self.process.start()

    def run(self, task: Task[Any]) -> Any:
        self.send(task)
        return self.receive().result()

    def send(self, task: Task[Any]) -> None:
        with _translating_death():
            self.pipe.send(task)

    def receive(self) -> Outcome:
        with _translating_death():
            outcome: Outcome = self.pipe.recv()
        return outcome

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


@contextmanager
def _translating_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise UnavailableError("A training process died. Is memory short?", code="process_died") from None


def _serve(sample: Sample, pipe: Connection) -> None:
    gc.freeze()  # collecting the parent's objects would copy their pages, and could close its sockets
    end_with_parent(signal.SIGKILL)
    while True:
        pipe.send(_run(pipe.recv(), sample))


def _run(task: Task[Any], sample: Sample) -> Outcome:
    try:
        return Outcome(task(sample))
    except Exception as error:
        if not isinstance(error, OddsmithError):
            log_failure("task failed")  # pickling loses the stack
        return Outcome(error=error)
