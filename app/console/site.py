"""Puts the console's pages and files on the application."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from app.console.routes import datasets, jobs, models, sign_in, try_row
from app.console.templating import STATIC

ASSETS_PATH = "/console/assets"
PAGES = (models, try_row, datasets, jobs, sign_in)


def add_console(app: FastAPI) -> None:
    for module in PAGES:
        app.include_router(module.router, include_in_schema=False)
    app.mount(ASSETS_PATH, StaticFiles(directory=STATIC))
