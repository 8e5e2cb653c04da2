"""What surrounds every client command: a checked connection, and a message and exit code for each failure."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import typer

from app.cli.client.connection import Connection
from app.cli.client.failure import CommandError, ExitCode
from app.cli.client.terminal import say


@contextmanager
def connected(context: typer.Context, url: str, key: str | None, data_dir: Path) -> Iterator[Connection]:
    try:
        with Connection(url, key, data_dir) as service:
            try:
                service.greet()
                yield service
            except httpx.RequestError as error:
                raise service.explain(error) from None
            except UnicodeEncodeError as error:
                raise CommandError(f"The argument {error.object!r} is not valid text.") from None
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it ends
        raise typer.Exit(ExitCode.CLOSED_PIPE) from None
    except (CommandError, OSError) as error:
        say(f"Error: {_in_flags(str(error), context)}", "red")
        for note in getattr(error, "__notes__", []):
            say(note)
        raise typer.Exit(getattr(error, "code", ExitCode.REFUSED)) from None


def _in_flags(message: str, context: typer.Context) -> str:
    """Turns the service's "Pass `decimal=,`" into "Pass `--decimal ,`". Parameters are named as its fields are."""
    flags = {param.name: param.opts[0] for param in context.command.params if param.opts[0].startswith("--")}
    flags.pop("pca", None)  # in a message, that is more often the algorithm

    def as_flag(match: re.Match[str]) -> str:
        field, value = match.groups()
        return f"`{flags[field]}{f' {value}' if value else ''}`" if field in flags else match[0]

    return re.sub(r"`(?:validation\.(?:\w+\.)?)?(\w+)(?:\.\d+|[=.]([^`]+))?`", as_flag, message)
