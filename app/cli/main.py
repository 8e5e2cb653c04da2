"""The `oddsmith` command. Each command imports what it needs when it runs, so that the others start fast."""

import atexit
import gc
import os
from pathlib import Path
from typing import Annotated

import typer

from app.cli import keys
from app.cli.client import commands
from app.cli.common import DataDir, fail, load_settings, open_registry

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads would spin at every start, and are never used
atexit.register(gc.freeze)  # or Python would spend a quarter of a second collecting all that was imported

cli = typer.Typer(
    help="Oddsmith, a self-hosted prediction service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.add_typer(commands.cli)
cli.add_typer(keys.cli, name="keys")


@cli.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(show_default="8000")] = None,
    data_dir: DataDir = None,
    workers: Annotated[int | None, typer.Option(help="How many API processes.", show_default="1")] = None,
    worker: Annotated[bool, typer.Option(help="Also run a training worker.")] = True,
    demo: Annotated[bool, typer.Option("--demo", help="Load synthetic payments and train a model.")] = False,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Ask for no API key. On loopback only.")] = False,
) -> None:
    """Run the service."""
    from app.processes import importing

    with importing():
        from app.cli.serve import run_service

    with load_settings(host=host, port=port, data_dir=data_dir, workers=workers, no_auth=no_auth or None) as settings:
        run_service(settings, with_worker=worker, with_demo=demo)


@cli.command()
def worker(data_dir: DataDir = None) -> None:
    """Run a training worker, beside `serve --no-worker` or as one more."""
    from app.cli.worker import run_worker

    with open_registry(data_dir) as registry:
        registry.check_storage()
    run_worker(registry.settings)


@cli.command()
def backup(file: Annotated[Path, typer.Argument(help="The zip archive to write.")], data_dir: DataDir = None) -> None:
    """Save everything as it is at one instant. The service can keep running."""
    from app.processes import lower_priority
    from app.registry.backup import back_up

    lower_priority()
    with open_registry(data_dir) as registry:
        damaged = back_up(registry, file)
        typer.echo(f"Saved {registry.database} and its files to {file}")
        if damaged:
            fail(f"All else is saved, but the files of {', '.join(damaged)} are missing or damaged.")


@cli.command()
def restore(
    file: Annotated[Path, typer.Argument(help="What `backup` wrote.")],
    keep_keys: Annotated[bool, typer.Option("--keep-keys", help="Keep the backup's keys and sign-ins valid.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Fill a new data directory, or an empty database and bucket, from a backup."""
    from app.registry import backup

    with open_registry(data_dir, may_create=True) as registry:
        lines = backup.restore(file, registry, keep_keys=keep_keys)
        typer.echo("\n".join([f"Restored {file} to {registry.database}", *lines]))
