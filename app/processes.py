"""Child processes that neither stay dead nor outlive their parent, and the memory that they may use."""

import ctypes
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from app.logs import log

SPAWN = multiprocessing.get_context("spawn")  # forking a process that has threads is unsafe
RESTART_SECONDS = 1.0
GRACE_SECONDS = 5.0


def end_with_parent(how: signal.Signals = signal.SIGTERM) -> None:
    """Signals this process when its parent ends, even by `kill -9`."""
    if (parent := multiprocessing.parent_process()) is None:
        return

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), how)

    threading.Thread(target=watch, daemon=True).start()


def usable_memory() -> int:
    """In bytes: the machine's, or less in a container that has a limit."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # without a limit, it says "max"
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def children_exceed(size: float) -> bool:
    """Forks share pages, which only the slower count allows for."""
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process().children(recursive=True)
        if sum(child.memory_info().rss for child in children) > size:
            return sum(child.memory_full_info().pss for child in children) > size
    return False


def release_memory() -> None:
    """glibc keeps freed memory for later, unless it is asked not to."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def supervised(target: Callable[..., None], *args: object) -> Iterator[None]:
    """Keeps `target` running in a child process while the block lasts."""
    stopping = threading.Event()

    def keep_running() -> None:
        while not stopping.is_set():
            child = SPAWN.Process(target=target, args=args)
            child.start()
            while child.is_alive() and not stopping.wait(0.1):
                pass
            child.terminate()
            child.join(GRACE_SECONDS)
            child.kill()
            child.join()
            if not stopping.wait(RESTART_SECONDS):
                log("restarting a child process", target=target.__name__, exit_code=child.exitcode)

    supervisor = threading.Thread(target=keep_running)
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.join()
