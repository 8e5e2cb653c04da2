"""The interface between model selection and whatever runs its work: one core, all of a machine's, or a cluster.

A `Task` is a function of the job's sample, which the executor has and a task never carries. Tasks and their results
may go to other processes, so they must pickle. A task may run twice, if a machine is lost.

A `Workflow` is a generator of the tasks that lead to one result, such as a fold's. It is resumed only when a core is
free, so it can size a task by the time that is left just then. It gets back the future of each task that it yields,
and yields None to wait for them all.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from time import monotonic
from typing import Any, Self, TypeVar

from app.core.sample import Sample

Result = TypeVar("Result")
Task = Callable[[Sample], Result]
Workflow = Generator[Task[Any] | None, Any, Result]


class Executor:
    """Runs each task at once, in the caller's thread. To do otherwise, override `cores`, `submit` and `wait`."""

    cores = 1  # how many tasks can run at a time

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    def submit(self, task: Task[Result]) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(task(self.sample))
        return future

    def wait(self, futures: Collection[Future[Any]]) -> None:
        """Returns once one of the futures is done."""

    def map(self, tasks: Iterable[Task[Result]]) -> list[Result]:
        [results] = self.run([gather(tasks)])
        return results

    def run(self, workflows: Sequence[Workflow[Result]]) -> list[Result]:
        """Returns the workflows' results in order, or raises the first error of any task.

        A free core goes to the workflow that has the fewest, and then to the earliest. So no more workflows are under
        way than there are cores, and each keeps at least one.
        """
        results: dict[int, Result] = {}
        running: dict[Future[Any], int] = {}  # each task's workflow
        # The unfinished workflows, each with what to send it next: its last task's future, or None if it waits.
        replies: dict[int, Future[Any] | None] = dict.fromkeys(range(len(workflows)))
        while replies:
            for future in [future for future in running if future.done()]:
                future.result()
                del running[future]
            busy = list(running.values())
            ready = [index for index, reply in replies.items() if reply or index not in busy]
            if not ready or len(running) >= self.cores:
                self.wait(running)
                continue
            index = min(ready, key=busy.count)
            try:
                task = workflows[index].send(replies[index])
            except StopIteration as stop:
                results[index] = stop.value
                del replies[index]
            else:
                replies[index] = submitted = self.submit(task) if task else None
                if submitted:
                    running[submitted] = index
        return [results[index] for index in range(len(workflows))]


def gather(tasks: Iterable[Task[Result]]) -> Workflow[list[Result]]:
    """Runs independent tasks, and returns their results in order."""
    futures = []
    for task in tasks:
        futures.append((yield task))
    yield None
    return [future.result() for future in futures]


def call(task: Task[Result]) -> Workflow[Result]:
    """Runs one task, and returns its result."""
    [result] = yield from gather([task])
    return result


@dataclass(frozen=True)
class Deadline:
    """A time of `monotonic()`. Machines do not share that clock, so it pickles as the seconds that are left."""

    at: float

    @classmethod
    def after(cls, seconds: float) -> Self:
        return cls(monotonic() + seconds)

    def seconds_left(self) -> float:
        return self.at - monotonic()

    def __reduce__(self) -> tuple[Callable[[float], Self], tuple[float]]:
        return self.after, (self.seconds_left(),)
