"""A TCP proxy between one process and the database, whose connections can fall silent."""

import asyncio
import threading
import time
from urllib.parse import urlsplit

import uvloop

_TOO_MANY_CONNECTIONS = b"\0C53300\0"  # the SQLSTATE, as a field of the server's error message


class Proxy:
    """A silent connection swallows what either side sends, and passes no close on. New connections work.

    The proxy's kernel still acknowledges every packet, so TCP keepalives see nothing wrong.
    """

    def __init__(self, url, silent_seconds):
        """After `silent_seconds`, a silent connection is closed at last."""
        self.refusals = []  # the times at which the server had no room for a new connection
        self._target = urlsplit(url)
        self._silent_seconds = silent_seconds
        self._links = set()
        self._trap = None
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._await(self._loop.create_server(lambda: _Client(self), "127.0.0.1", 0))
        account, port = self._target.netloc.rpartition("@")[0], self._server.sockets[0].getsockname()[1]
        self.url = self._target._replace(netloc=f"{account}@127.0.0.1:{port}").geturl()
        return self

    def __exit__(self, *error):
        async def close():
            self._server.close()
            for link in list(self._links):
                link.close()
            await asyncio.sleep(0)

        self._await(close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def silence(self, which):
        """`all` present connections, the one with the next `request` or `reply`, or the next to carry given bytes."""

        async def silence():
            if which == "all":
                for link in self._links:
                    self._mute(link)
            else:
                self._trap = which, set(self._links)

        self._await(silence())

    def ports(self):
        """Those from which the server sees this process's connections come."""

        async def ports():
            return [link.server.get_extra_info("sockname")[1] for link in self._links]

        return self._await(ports())

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _mute(self, link):
        if not link.silent:
            link.silent = True
            self._loop.call_later(self._silent_seconds, link.close)

    def _passes(self, link, what, data):
        which, present = self._trap or (None, ())
        sprung = which in data if isinstance(which, bytes) else which == what and link in present
        if sprung and not link.silent:
            self._trap = None
            self._mute(link)
        return not link.silent


class _Client(asyncio.Protocol):
    """The process's end of a link. It owns the connection to the server."""

    def __init__(self, proxy):
        self.proxy = proxy
        self.client = self.server = None
        self.silent = False
        self._early = b""  # sent before the server was reached

    def connection_made(self, transport):
        self.client = transport
        self._connecting = asyncio.ensure_future(self._connect())

    async def _connect(self):
        target = self.proxy._target
        try:
            await asyncio.get_running_loop().create_connection(lambda: _Server(self), target.hostname, target.port)
        except OSError:
            self.close()
        else:
            self.server.write(self._early)
            if self.client.is_closing():
                self.close()

    def data_received(self, data):
        if not self._connecting.done():
            self._early += data
        elif self.proxy._passes(self, "request", data):
            self.server.write(data)

    def connection_lost(self, error):
        if not self.silent:
            self.close()

    def close(self):
        self.proxy._links.discard(self)
        for transport in filter(None, (self.client, self.server)):
            transport.close()


class _Server(asyncio.Protocol):
    def __init__(self, link):
        self._link = link

    def connection_made(self, transport):
        self._link.server = transport
        self._link.proxy._links.add(self._link)

    def data_received(self, data):
        link = self._link
        if _TOO_MANY_CONNECTIONS in data:
            link.proxy.refusals.append(time.time())
        if link.proxy._passes(link, "reply", data):
            link.client.write(data)

    def connection_lost(self, error):
        self._link.connection_lost(error)
