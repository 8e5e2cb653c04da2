"""What surrounds every client command: a checked connection, and a message and exit code for each failure."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import typer

from app.cli.client.connection import Connection
from app.cli.client.failure import CommandError, ExitCode
from app.cli.client.terminal import print_message

# The fields whose parameters have other names. Where several can set a field, the one that was given is meant.
_PARAMETERS = {
    "name": ["name", "dataset"],
    "calibrate": ["uncalibrated"],
    "history": ["entities"],
    "history.id": ["id"],
    "history.time": ["time"],
    "history.amount": ["amount"],
    "history.label_delay": ["label_delay", "gap"],
    "history.label_time": ["label_time"],
    "history.features": ["history_features"],
    "labels.on": ["on"],
    "labels.legitimate_after": ["legitimate_after"],
    "validation": ["time", "group", "fold_column", "holdout", "unvalidated", "folds"],
    "validation.column": ["time", "group", "fold_column"],
    "validation.folds": ["folds"],
    "validation.gap": ["gap"],
}


@contextmanager
def connect(context: typer.Context, url: str, key: str | None, data_dir: Path) -> Iterator[Connection]:
    try:
        with Connection(url, key, data_dir) as service:
            try:
                service.check_service()
                yield service
            except httpx.RequestError as error:
                raise service.network_error(error) from None
            except UnicodeEncodeError as error:
                raise CommandError(f"The argument {error.object!r} is not valid text.") from None
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it ends
        raise typer.Exit(ExitCode.CLOSED_PIPE) from None
    except (CommandError, OSError) as error:
        print_message(f"Error: {error}", "red")
        if flags := _flags_for(getattr(error, "fields", []), context):
            print_message(f"On the command line, use {', '.join(f'`{flag}`' for flag in flags)}.")
        for note in getattr(error, "__notes__", []):
            print_message(note)
        raise typer.Exit(getattr(error, "exit_code", ExitCode.REFUSED)) from None


def _flags_for(fields: list[str], context: typer.Context) -> list[str]:
    """The command's flags for the service's fields, such as `--gap` for `validation.gap`."""
    flags = {param.name: param.opts[0] for param in context.command.params if param.opts[0].startswith("--")}
    names = []
    for field in fields:
        root, *rest = field.split(".")
        candidates = _PARAMETERS.get(".".join([root, *rest[:1]])) or _PARAMETERS.get(root) or [root]
        names += [name for name in candidates if context.params.get(name)] or candidates[:1]
    return [flags[name] for name in dict.fromkeys(names) if name in flags]
