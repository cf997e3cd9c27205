"""The connections for the engine's statements. Each kind of work has a share of its own, and all reuse what is idle.

A stock pool, once it has lost a connection, tries to replace it before it lends a sound one. On a server with no
room for another, nothing would then get through.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from executor.errors import DatabaseUnavailable
from executor.ledger.connection.durability import Connection

Share = SimpleQueue[None]

_LOOK_SECONDS = 0.002


def share(size: int) -> Share:
    places: Share = SimpleQueue()
    for _ in range(size):
        places.put(None)
    return places


class Pool:
    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._idle: list[Connection] = []
        self._sound: set[Connection] = set()  # idle or lent

    def take(self, places: Share, seconds: float) -> Connection:
        try:
            places.get(timeout=seconds)
        except Empty:
            raise DatabaseUnavailable("No database connection came free in time. It may be stalled.") from None
        try:
            return self._take_idle() or self._open(seconds)
        except BaseException:
            places.put(None)
            raise

    def give_back(self, places: Share, connection: Connection, *, is_sound: bool) -> None:
        try:
            if is_sound and connection in self._sound:
                self._idle.append(connection)
            else:
                self._sound.discard(connection)
                connection.close()
        finally:
            places.put(None)

    def empty(self) -> None:
        """Close what is idle now, and what is lent when it comes back."""
        self._sound = set()
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> Connection | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None

    def _open(self, seconds: float) -> Connection:
        try:
            connection = self._connect()
        except DatabaseUnavailable:  # the server may only be full, so wait for one that is lent
            give_up_at = time.monotonic() + seconds
            while self._sound and time.monotonic() < give_up_at:
                if idle := self._take_idle():
                    return idle
                time.sleep(_LOOK_SECONDS)
            raise
        self._sound.add(connection)
        return connection
