"""`oddsmith models`."""

from app.cli.client.connection import Connection
from app.cli.client.terminal import Document, print_json, print_message, stdout, table

PAGE_SIZE = 1000


def list_models(service: Connection, as_json: bool) -> None:
    models: list[Document] = []
    while True:
        page = service.call("GET", "/v1/models", offset=len(models), limit=PAGE_SIZE)
        models += page["items"]
        if len(models) >= page["total"] or not page["items"]:
            break
    if as_json:
        print_json({"items": models, "total": len(models)})
    elif models:
        stdout.print(table(["Model", "Live", "Versions", "Other aliases"], map(_row, models), left=range(4)))
    else:
        print_message("There are no models yet. Train one with: oddsmith train FILE --target COLUMN")


def _row(model: Document) -> list[str]:
    aliases = dict(model["aliases"])
    return [
        model["name"],
        str(aliases.pop("live", "-")),
        ", ".join(map(str, model["versions"])),
        ", ".join(f"{alias}={version}" for alias, version in aliases.items()),
    ]
