"""Child processes that neither stay dead nor outlive their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
