"""`oddsmith keys`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.common import DataDir, open_registry

if TYPE_CHECKING:
    from app.registry.keys import Keys

cli = typer.Typer(help="Manage API keys. A running service sees each change at once.", no_args_is_help=True)


@contextmanager
def _open_keys(data_dir: DataDir) -> Iterator["Keys"]:
    with open_registry(data_dir) as registry:
        typer.echo(f"Keys in {registry.database}", err=True)
        yield registry.keys


@cli.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what will use it.")],
    scope: Annotated[
        Literal["score", "read", "admin"], typer.Option(help="score: predict. read: every GET. admin: everything.")
    ],
    data_dir: DataDir = None,
) -> None:
    """Make a key and print it, this once."""
    with _open_keys(data_dir) as keys:
        typer.echo(keys.create(name, scope))


@cli.command("list")
def list_keys(data_dir: DataDir = None) -> None:
    """Show each key's id, scope, state and name."""
    with _open_keys(data_dir) as keys:
        for key in keys.all():
            state = "revoked" if key.revoked_at else "active"
            typer.echo(f"{key.id}  {key.scope:5}  {state:7}  {key.created_at:%Y-%m-%d}  {key.name}")


@cli.command()
def revoke(id: Annotated[str, typer.Argument(help="As `keys list` shows it.")], data_dir: DataDir = None) -> None:
    """Revoke a key."""
    with _open_keys(data_dir) as keys:
        keys.revoke(id)
