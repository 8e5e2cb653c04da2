"""Runs bulk work in child processes. In a thread, it would hold the GIL against every decision.

Each child has a pool of its own, so one that dies fails only its own call. A child takes a second to start, so it is
kept for a while for the next call.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from threading import Thread
from typing import TypeVar, TypeVarTuple

from pebble import ProcessExpired, ProcessPool

from app.core.errors import OddsmithError, UnavailableError
from app.logs import log, log_failure
from app.processes import SPAWN, initialise_child, release_memory
from app.registry.audit import ACTOR, acting_as
from app.registry.registry import Registry, process_registry
from app.scoring.lease import SnapshotLease
from app.settings import Settings

MAX_CALLS_PER_FUNCTION = 2  # at a time. Further ones wait, but never for another function.
IDLE_SECONDS = 300
POLL_SECONDS = 0.25

Result = TypeVar("Result")
Args = TypeVarTuple("Args")


class BulkRunner:
    """Use it from the event loop only."""

    def __init__(self, settings: Settings, lease: SnapshotLease) -> None:
        self._settings = settings
        self._lease = lease
        self._slots: dict[object, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_CALLS_PER_FUNCTION))
        self._pools: set[ProcessPool] = set()
        self._idle: dict[ProcessPool, asyncio.TimerHandle] = {}  # each with the timer that stops it

    async def run(self, function: Callable[[*Args, Registry], Result], *args: *Args) -> Result:
        """Calls `function(*args, registry)` in a child. Its arguments, result and errors must be picklable.

        The child is stopped if the call is cancelled, or if the database stops answering.
        """
        call = asyncio.create_task(self._run(function, args))
        try:
            while not (await asyncio.wait([call], timeout=POLL_SECONDS))[0]:
                await self._lease.snapshot()  # raises in time, where the child would wait for ever
            return call.result()
        finally:
            call.cancel()

    def close(self) -> None:
        for pool in self._pools:
            pool.stop()
            pool.join()

    async def _run(self, function: Callable[..., Result], args: tuple[object, ...]) -> Result:
        async with self._slots[function]:
            pool = self._take_pool()
            try:
                future = await asyncio.to_thread(pool.schedule, _call, (function, args, self._settings, ACTOR.get()))
                result: Result = await asyncio.wrap_future(future)
            except OddsmithError:
                self._keep(pool)
                raise
            except (ProcessExpired, BrokenProcessPool) as error:
                self._stop(pool)
                log("a bulk process died", exit_code=getattr(error, "exitcode", None))
                message = "The process that was doing this work died. Is memory short? Try again."
                raise UnavailableError(message, code="process_died") from None
            except BaseException:
                self._stop(pool)
                raise
            self._keep(pool)
            return result

    def _take_pool(self) -> ProcessPool:
        while self._idle:
            pool, timer = self._idle.popitem()  # the last one used, so that the others expire
            timer.cancel()
            if pool.active:
                return pool
            self._stop(pool)
        pool = ProcessPool(1, initializer=initialise_child, context=SPAWN)
        self._pools.add(pool)
        return pool

    def _keep(self, pool: ProcessPool) -> None:
        self._idle[pool] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._stop, pool)

    def _stop(self, pool: ProcessPool) -> None:
        self._pools.remove(pool)
        self._idle.pop(pool, None)
        pool.stop()
        Thread(target=pool.join).start()  # it is `join` that ends the child


def _call(function: Callable[..., Result], args: tuple[object, ...], settings: Settings, actor: str) -> Result:
    """Runs in the child."""
    try:
        with acting_as(actor):
            return function(*args, process_registry(settings))
    except OddsmithError:
        raise
    except Exception:
        log_failure("bulk work failed")  # its stack does not reach the parent
        raise
    finally:
        release_memory()
