"""The operator console: pages rendered on the server, over the client's own methods."""

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from executor.client import Client
from executor.web.console.sessions import sign_in_link

__all__ = ["install", "sign_in_link"]


def install(api: FastAPI, app: Client) -> None:
    """Add the console's routes, outside the OpenAPI document."""
    api.get("/", include_in_schema=False)(lambda: HTMLResponse("<!doctype html><title>Executor</title>"))
