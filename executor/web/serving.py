"""Running the server, on uvicorn."""

import socket
from collections.abc import Callable

import uvicorn

from executor.client import Client
from executor.web.listening import listen
from executor.web.server import create_app

_GRACE_SECONDS = 10  # on SIGTERM; a request that is cut off after it can be repeated safely
_KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep an idle connection, or they would reuse a closed one


def serve(app: Client, *, host: str, port: int, on_ready: Callable[[str], None] | None = None) -> None:
    """Block until SIGINT or SIGTERM. `on_ready` is given the base URL, which tells the port if `port` is 0."""
    listener, url = listen(host, port)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if on_ready:
                on_ready(url)

    with listener:
        config = uvicorn.Config(
            create_app(app),
            log_config=None,
            access_log=False,  # a query can hold a label's value, or the console's sign-in token
            server_header=False,
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        Server(config).run([listener])
