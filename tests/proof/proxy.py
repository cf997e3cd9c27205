"""A proxy in front of the test's database, which loses a commit's reply, or stops forwarding."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import quote

import psycopg

_COMMITTED = b"Z\x00\x00\x00\x05I"  # the server's "ready, and in no transaction"


class LossyProxy:
    def __init__(self, database_url):
        with psycopg.connect(database_url) as connection:
            info = connection.info
            self._host, self._port = info.host, info.port
            account = f"{quote(info.user)}:{quote(info.password)}"
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.url = f"postgresql://{account}@127.0.0.1:{self._listener.getsockname()[1]}/{info.dbname}"
        self.url += "?sslmode=disable&gssencmode=disable"
        self.lost = threading.Event()
        self.away = False
        self._marker = None
        self._then_away = False
        self._silence = None
        self._silent_before = 0.0
        self._closed = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_reply(self, marker, *, then_away=False):
        """To the commit that follows the first bytes sent with `marker`. Then perhaps stay `away`, until told."""
        self._marker, self._then_away = marker, then_away

    def go_silent(self, marker, *, delivered):
        """On the connection that next sends `marker`, before or after the server has those bytes. Nothing is closed."""
        self._silence = marker, delivered

    def silence_all(self):
        """Every present connection. New ones work."""
        self._silent_before = time.monotonic()

    def close(self):
        self._closed.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        marked, silent, opened_at = threading.Event(), threading.Event(), time.monotonic()

        def stall():
            if silent.is_set() or opened_at < self._silent_before:
                self.lost.set()
                self._closed.wait()

        def upward(data):
            stall()
            if (silence := self._silence) and silence[0] in data:
                self._silence = None
                silent.set()
                if not silence[1]:
                    stall()
            if self._marker and self._marker in data:
                self._marker = None
                marked.set()
            return not self.away

        def downward(data):
            stall()
            if not (marked.is_set() and data.endswith(_COMMITTED)):
                return True
            self.away = self._then_away
            self.lost.set()
            return False

        with client, self._connect() as server:
            replies = threading.Thread(target=_pump, args=(server, client, downward), daemon=True)
            replies.start()
            _pump(client, server, upward)
            replies.join()

    def _connect(self):
        if not self._host.startswith("/"):
            return socket.create_connection((self._host, self._port))
        server = socket.socket(socket.AF_UNIX)
        server.connect(f"{self._host}/.s.PGSQL.{self._port}")
        return server


def _pump(source, sink, passes):
    with suppress(OSError):
        while passes(data := source.recv(1 << 16)) and data:
            sink.sendall(data)
    for end in (source, sink):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
