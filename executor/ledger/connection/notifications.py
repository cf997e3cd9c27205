"""LISTEN and NOTIFY, which wake workers and waiters at once. A lost one costs only the wait for the next look."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psycopg

from executor.errors import ExecutorError
from executor.ledger.connection.database import Database
from executor.ledger.connection.durability import Connection

WORK = "executor_work"  # carries queue names
CHANGES = "executor_changes"  # carries references

_MOST_NAMES = 100  # a payload holds under 8,000 bytes
_LOOK_SECONDS = 0.3  # less than any connection's patience


def notify(database: Database, channel: str, names: Sequence[str]) -> None:
    """In a transaction of its own: a commit with NOTIFY holds a lock on the whole cluster."""
    with suppress(ExecutorError):
        for start in range(0, len(names), _MOST_NAMES):
            database.run("SELECT pg_notify($1, $2)", channel, " ".join(names[start : start + _MOST_NAMES]))


class Listener:
    """Hears one channel on a connection of its own. `heard` gets the names, or None when some may have been missed."""

    def __init__(self, database: Database, channel: str, heard: Callable[[list[str] | None], None]) -> None:
        self._database = database
        self._channel = channel
        self._heard = heard
        self._stopping = threading.Event()
        self.listening = False
        threading.Thread(target=self._listen, name="executor-listener", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _listen(self) -> None:
        while not self._stopping.is_set():
            with suppress(ExecutorError, psycopg.Error), self._database.connect() as connection:
                if self._database.pooled:
                    return
                connection.execute(f"LISTEN {self._channel}")
                self.listening = True
                self._heard(None)
                self._hear(connection)
            self.listening = False
            self._stopping.wait(0.25)

    def _hear(self, connection: Connection) -> None:
        while True:
            ask_at = time.monotonic() + 2 * connection.patience
            while time.monotonic() < ask_at:
                if self._stopping.is_set():
                    return
                for notice in connection.notifies(timeout=_LOOK_SECONDS):
                    self._heard(notice.payload.split())
            connection.execute("SELECT")  # a connection that has gone silent sounds just like a quiet channel
