"""Running the server, on uvicorn."""

import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from executor.client import Client
from executor.web.listening import listen
from executor.web.protocol import BoundedProtocol
from executor.web.server import create_app

_GRACE_SECONDS = 8  # less than Docker's; a request that is cut off after it can be repeated safely
_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual minute, or it would reuse a connection that we are closing
_OPEN_FILES = 65536


def serve(app: Client, *, host: str, port: int, on_ready: Callable[[str], None] | None = None) -> None:
    """Block until SIGINT or SIGTERM, drain, and raise that signal again. `on_ready` is given the base URL."""
    listener, url = listen(host, port)
    with listener:
        _allow_many_connections()
        Server(app, lambda: on_ready(url) if on_ready else None).run([listener])


class Server(uvicorn.Server):
    def __init__(self, app: Client, on_ready: Callable[[], None]) -> None:
        self._api = create_app(app)
        self._on_ready = on_ready
        config = uvicorn.Config(
            self._api,
            http=BoundedProtocol,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,  # a query can hold a label's value, or the console's sign-in token
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._api.state.waits.end()
        await super().shutdown(sockets)


def _allow_many_connections() -> None:
    """Each waiting request is an open socket, and the usual soft limit is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
