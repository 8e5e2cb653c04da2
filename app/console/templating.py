"""Renders the templates. Everything that they print is escaped."""

import json
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from app import wording
from app.console import formatting
from app.core.algorithms.trees.conditions import condition_text

if TYPE_CHECKING:
    from jinja2 import Environment

TEMPLATES = Path(__file__).with_name("templates")
STATIC = Path(__file__).with_name("static")
# A second line of defence: the browser runs no inline script, and fetches nothing from another host.
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # a process that only scores never needs it

    environment = Environment(
        loader=FileSystemLoader([TEMPLATES, STATIC]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "number": wording.format_number,
        "percent": wording.format_percent,
        "validation": wording.validation_text,
        "thousands": "{:,}".format,
        "value": formatting.value_text,
        "settings": formatting.settings_text,
        "datetime": formatting.datetime_text,
        "metric": formatting.metric_name,
        "code": formatting.backticks_as_code,
        "json": partial(json.dumps, ensure_ascii=False),
        "condition": condition_text,
    }
    environment.globals |= {
        "HEADLINE_METRICS": formatting.HEADLINE_METRICS,
        "LOWER_IS_BETTER": formatting.LOWER_IS_BETTER,
    }
    return environment
