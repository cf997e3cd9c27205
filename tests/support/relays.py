"""A TCP proxy that can stop forwarding with no reset, as a stuck load balancer does."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Relay:
    """In front of the loopback port that `url` names. Its own `url` leads through it."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}", f":{self._listener.getsockname()[1]}")
        self._sockets, self._silent, self._for_good = [], set(), False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for one in (self._listener, *self._sockets):
            with suppress(OSError), one:
                one.shutdown(socket.SHUT_RDWR)

    def go_silent(self, *, for_good=False):
        """On the connections that are open now, and if `for_good` on later ones too."""
        self._for_good = for_good
        self._silent.update(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                self._sockets += ends
                for source, sink in (ends, ends[::-1]):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while True:
                data = source.recv(1 << 16)
                if self._for_good or source in self._silent:
                    return None
                if not data:
                    return sink.shutdown(socket.SHUT_WR)
                sink.sendall(data)
