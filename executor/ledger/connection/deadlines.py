"""A connection that gives up on silence. TCP's own timers cannot, while a proxy that has stopped still answers them."""

import math
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

import psycopg

T = TypeVar("T")

_INTERVAL = 0.1  # the driver resumes its generator this often while nothing happens
_LONGEST_CANCEL = 1.0


class Silent(psycopg.OperationalError):
    """No byte moved in time, so the connection was closed. Its statement may have committed."""


class Connection(psycopg.Connection[Any]):
    patience = math.inf  # seconds
    # For statements that may rightly be slow: asks, on another connection, whether the server is still at work.
    is_working: Callable[[], bool] | None = None
    went_silent = False

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        """Every exchange with the server comes through here."""
        try:
            return super().wait(self._until_silent(gen), *arguments, **options)
        except Silent:
            self.went_silent = True
            # Or a backend that waits for a lock or a standby would stay, and each new try would add one.
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=min(self.patience, _LONGEST_CANCEL))
            self.pgconn.finish()
            raise

    def _until_silent(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Counts empty waits, since by the clock a process that was frozen would blame the server."""
        waits = 0
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                waits = 0 if ready else waits + 1
                if waits and waits * _INTERVAL >= self.patience:
                    raise Silent(f"no answer within {self.patience:g} s")
                # Asked half way, so that a reply which has just been sent still has time to arrive.
                if waits and self.is_working and waits == self.patience // (2 * _INTERVAL) and self.is_working():
                    waits = 0
                wanted = exchange.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result
