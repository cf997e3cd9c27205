"""Taking a port, or saying why not."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from executor.errors import ConfigurationError


@contextmanager
def taking_port(host: str, port: int) -> Iterator[None]:
    if not 0 <= port <= 65535:
        raise ConfigurationError(f"{port} is not a port. Choose one from 1 to 65535, or 0 for any that is free.")
    try:
        yield
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise ConfigurationError(
                f"Port {port} on {host} is in use. Stop what holds it, or choose another port.", code="port_in_use"
            ) from None
        cause = getattr(error, "strerror", None) or "not a host name"
        raise ConfigurationError(f"Cannot listen on {host!r}, port {port} ({cause}). Check both.") from None


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket and its base URL."""
    with taking_port(host, port):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)  # `localhost` is 127.0.0.1
        listener = socket.create_server(address, family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted sockets inherit it
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
