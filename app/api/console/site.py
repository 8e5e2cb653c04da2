"""Puts the console's pages and files on the application."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from app.api.console import datasets, jobs, models, sign_in, trying
from app.web.templating import STATIC

PAGES = models, trying, datasets, jobs, sign_in


def add_console(app: FastAPI) -> None:
    for module in PAGES:
        app.include_router(module.router, include_in_schema=False)
    app.mount("/console/assets", StaticFiles(directory=STATIC))
