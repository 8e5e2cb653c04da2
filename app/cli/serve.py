"""`oddsmith serve`: the API processes, and a supervised worker beside them."""

import asyncio
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits
from uvicorn.supervisors import Multiprocess

from app.cli.greeting import greet
from app.cli.worker import run_worker
from app.core.errors import UnavailableError
from app.jobs import demo
from app.logs import configure_logging, log
from app.processes import end_with_parent, importing, supervised
from app.registry.registry import Registry
from app.settings import Settings

SHUTDOWN_TIMEOUT_SECONDS = 10


def run_service(settings: Settings, *, with_worker: bool, with_demo: bool) -> None:
    configure_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # unwinds the stack below, so no child is left
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))  # the usual 1,024 is soon reached
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        listener = stack.enter_context(_bind(settings))
        registry = stack.enter_context(closing(Registry(settings)))
        registry.check_storage()
        if settings.workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(TemporaryDirectory(prefix="oddsmith-"))
        if with_worker:
            stack.enter_context(supervised(run_worker, settings))
        if with_demo:
            with nullcontext() if with_worker else supervised(run_worker, settings):
                demo.load_demo(registry)

        config = uvicorn.Config(
            partial(_create_app, settings),
            factory=True,
            http=cast(type[asyncio.Protocol], partial(_create_connection, settings)),
            workers=settings.workers,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=75,  # longer than proxies keep theirs, so that they close first
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        listener.listen(config.backlog)
        greet(registry, with_demo)
        if settings.workers > 1:
            _ApiProcesses(config, sockets=[listener]).run()
        else:
            uvicorn.Server(config).run(sockets=[listener])


class _ApiProcesses(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        """uvicorn replaces a process that has died or hangs, but logs that at a level that is turned off."""
        before = list(self.processes)
        super().keep_subprocess_alive()
        for process in before:
            if process not in self.processes:
                log("restarting an API process", pid=process.pid, exit_code=process.exitcode)


def _create_app(settings: Settings) -> ASGIApp:
    with importing():
        from app.server import create_app  # prometheus_client reads PROMETHEUS_MULTIPROC_DIR on import

    configure_logging()
    end_with_parent()
    threadpool_limits(1)  # idle BLAS threads spin, and would take the worker's core
    return create_app(settings)


def _create_connection(settings: Settings, **arguments: Any) -> asyncio.Protocol:
    # Imported late, as the app is: uvicorn kills an API process that is slow to import this module.
    from app.api.middleware.connection import Connection

    return Connection(max_stall_seconds=settings.max_stall_seconds, **arguments)


def _bind(settings: Settings) -> socket.socket:
    """Binds before any slow work, so that a taken port is reported at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # callers that vanish do not keep their places
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise UnavailableError(
            f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}. Change --host or --port."
        ) from None
    return listener
