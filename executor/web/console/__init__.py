"""The operator console: pages rendered on the server, over the client's own methods."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from executor.client import Client
from executor.web.console import calls, inbox, overview, pauses, policy, search, signing_in, tools
from executor.web.console.entrance import endpoint
from executor.web.console.sessions import sign_in_link

__all__ = ["install", "sign_in_link"]

_FOR_ANYONE = [("GET", "/sign-in", signing_in.form), ("POST", "/sign-in", signing_in.sign_in)]
_FOR_VISITORS = [
    ("GET", "/", inbox.page),
    ("GET", "/calls", search.page),
    ("GET", "/calls/{reference}", calls.page),
    ("POST", "/calls/{reference}", calls.decide),
    ("GET", "/overview", overview.page),
    ("GET", "/pauses", pauses.page),
    ("POST", "/pauses", pauses.change),
    ("GET", "/policy", policy.page),
    ("POST", "/policy", policy.explain),
    ("GET", "/tools", tools.page),
    ("POST", "/sign-out", signing_in.sign_out),
]


def install(api: FastAPI, app: Client) -> None:
    """Add the console's routes, outside the OpenAPI document."""
    for routes, public in ((_FOR_ANYONE, True), (_FOR_VISITORS, False)):
        for method, path, handler in routes:
            api.add_route(path, endpoint(app, handler, public=public), [method], include_in_schema=False)
    api.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
