"""Supervises child processes, ends them with their parent, and measures their memory."""

import ctypes
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from app.logs import configure_logging, log

SPAWN = multiprocessing.get_context("spawn")  # forking a process that has threads is unsafe
NICENESS = 10
POLL_SECONDS = 0.1
RESTART_DELAY_SECONDS = 1.0  # so that a child that fails at once does not spin
GRACE_SECONDS = 5.0  # between SIGTERM and SIGKILL


@contextmanager
def importing() -> Iterator[None]:
    """For a process's start. What it imports lives for ever, so the garbage collector need never scan it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def end_with_parent(signum: signal.Signals = signal.SIGTERM) -> None:
    """Signals this process when its parent ends, even by `kill -9`."""
    parent = multiprocessing.parent_process()
    if parent is None:
        return

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), signum)

    threading.Thread(target=watch, daemon=True).start()


def initialise_child() -> None:
    """Sets up a pool's process, which does heavy work beside the API."""
    configure_logging()
    end_with_parent(signal.SIGKILL)
    with suppress(OSError):  # when memory runs out, Linux should end this process and spare the API
        Path("/proc/self/oom_score_adj").write_text("1000")
    threadpool_limits(1)


def lower_priority() -> None:
    """Scoring comes first. On Linux this affects the calling thread, and the threads and children that it starts."""
    os.nice(NICENESS)


def usable_memory() -> int:
    """The machine's memory in bytes, or the container's cgroup limit if that is lower."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # without a limit, the file is absent or holds "max"
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def children_exceed_memory(max_bytes: float) -> bool:
    """Whether this process's descendants together use more memory than that.

    RSS is quick to read, but counts a page that forks share once for each. So the slower PSS confirms an excess.
    """
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process().children(recursive=True)
        if sum(child.memory_info().rss for child in children) > max_bytes:
            return sum(child.memory_full_info().pss for child in children) > max_bytes
    return False


def release_memory() -> None:
    """Returns freed memory to the operating system. Otherwise glibc keeps it for later."""
    with suppress(AttributeError):  # other C libraries have no `malloc_trim`
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def supervised(target: Callable[..., None], *args: object) -> Iterator[None]:
    """Runs `target(*args)` in a child process until the `with` block ends, and restarts it whenever it exits."""
    stopping = threading.Event()

    def keep_running() -> None:
        while not stopping.is_set():
            child = SPAWN.Process(target=target, args=args)
            child.start()
            while child.is_alive() and not stopping.wait(POLL_SECONDS):
                pass
            child.terminate()
            child.join(GRACE_SECONDS)
            child.kill()
            child.join()
            if not stopping.wait(RESTART_DELAY_SECONDS):
                log("restarting a child process", target=target.__name__, exit_code=child.exitcode)

    supervisor = threading.Thread(target=keep_running)
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.join()
