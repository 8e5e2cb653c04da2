"""`oddsmith keys`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli.common import DataDir, fail, open_registry

if TYPE_CHECKING:
    from app.registry.keys import Keys

cli = typer.Typer(help="Manage API keys. A running service sees each change at once.", no_args_is_help=True)


@contextmanager
def _open_keys(data_dir: DataDir) -> Iterator["Keys"]:
    from app.registry.audit import COMMAND_LINE, acting_as

    with open_registry(data_dir) as registry, acting_as(COMMAND_LINE):
        typer.echo(f"Keys in {registry.database}", err=True)
        yield registry.keys


@cli.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what will use it. The audit trail shows this.")],
    scope: Annotated[
        Literal["score", "review", "metrics", "read", "admin"],
        typer.Option(
            help="score: predict and decide. review: events, reviews, labels and lists. metrics: /metrics. "
            "read: every GET. admin: everything."
        ),
    ],
    model: Annotated[str | None, typer.Option(help="Limit it to the model with this name.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Make a key and print it, this once."""
    if model is not None:
        _check_limit(scope, model)
    with _open_keys(data_dir) as keys:
        typer.echo(keys.create(name, scope, model))


def _check_limit(scope: str, model: str) -> None:
    from pydantic import TypeAdapter, ValidationError

    from app.registry.names import Name

    if scope == "metrics":
        fail("/metrics covers every model, so a `metrics` key cannot be limited to one. Leave out --model.")
    try:
        TypeAdapter(Name).validate_python(model)
    except ValidationError:
        fail(f"--model takes one model's name, with no version or alias, and {model!r} is not one.")


@cli.command("list")
def list_keys(data_dir: DataDir = None) -> None:
    """Show each key's id, scope, state and name, and the model that it is limited to."""
    with _open_keys(data_dir) as keys:
        for key in keys.all():
            state = "revoked" if key.revoked_at else "active"
            limit = f"  (model {key.model})" if key.model else ""
            typer.echo(f"{key.id}  {key.scope:7}  {state:7}  {key.created_at:%Y-%m-%d}  {key.name}{limit}")


@cli.command()
def revoke(id: Annotated[str, typer.Argument(help="As `keys list` shows it.")], data_dir: DataDir = None) -> None:
    """Revoke a key."""
    with _open_keys(data_dir) as keys:
        keys.revoke(id)
