"""Tell workers where to look, without ever holding up or failing the caller."""

import atexit
import concurrent.futures.thread  # noqa: F401 - see _ForkGuard
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from executor.broker.address import broker_kind, explain
from executor.telemetry.logs import log

if TYPE_CHECKING:
    from executor.broker.application import Application

SPACING_SECONDS = 0.05
OUTAGE_PAUSE_SECONDS = 1.0
FLUSH_SECONDS = 2.0


class Publisher:
    """Sends `executor.wake` from a background thread. What cannot be sent is dropped: workers find it in the ledger."""

    _thread: threading.Thread | None

    def __init__(self, broker_url: str | None, database_url: Callable[[], str]) -> None:
        self._broker_url = broker_url
        self._database_url = database_url
        self._reset()
        _publishers.add(self)

    def publish(self, queue: str) -> None:
        with self._changed:
            self._waiting.add(queue)
            self._changed.notify()
            if self._thread is None:
                with suppress(RuntimeError):  # no thread can start while the interpreter exits
                    thread = threading.Thread(target=self._run, name="executor-publisher", daemon=True)
                    thread.start()
                    self._thread = thread
                    # Registered this late, it runs before an embedded database is stopped.
                    atexit.register(self.close)

    def check(self) -> None:
        """Raise `BrokerUnavailable` or `ConfigurationError` unless the broker can be used now."""
        broker_kind(self._broker_url)
        try:
            self._load().open_connection().release()
        except Exception as error:
            raise explain(error, self._broker_url) from None

    def close(self, *, wait: bool = True) -> None:
        """Send what is waiting, for a short time at most, and disconnect. A later `publish` connects again."""
        atexit.unregister(self.close)
        with self._changed:
            thread = self._thread
            if thread is None:
                return
            self._closing.set()
            self._changed.notify()
        if wait:
            thread.join(FLUSH_SECONDS)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._waiting: set[str] = set()
        self._thread = None
        self._away = False
        self._app: Application | None = None
        self._connection: Any = None
        self._declared: set[str] = set()

    def _run(self) -> None:
        while batch := self._next_batch():
            try:
                for queue in batch:
                    self._send(queue)
                self._away = False
            except Exception as error:
                if not self._away:
                    self._warn(error)
                self._away = True
            self._closing.wait(OUTAGE_PAUSE_SECONDS if self._away else SPACING_SECONDS)

    def _next_batch(self) -> set[str]:
        """Wait for something to send. An empty batch means that this thread has been retired."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
                batch, self._waiting = self._waiting, set()
                if batch:
                    return batch
                if self._connection is None:
                    self._thread = None
                    self._closing.clear()
                    return batch
            with suppress(Exception):
                self._connection.release()
            self._connection = None

    def _send(self, queue: str) -> None:
        app = self._app = self._app or self._load()
        from executor.broker.application import discard

        while True:
            fresh = self._connection is None
            if fresh:
                self._connection, self._declared = app.open_connection(), set()
            try:
                if queue not in self._declared:
                    self._connection.default_channel.ensure_queue(queue)
                    self._declared.add(queue)
                return app.send_wake(self._connection, queue)
            except Exception:
                broken, self._connection = self._connection, None
                discard(broken)
                if fresh:  # an old connection may just have outlived a restart, and earns one more try
                    raise

    def _load(self) -> "Application":
        with _fork_guard.lock:
            from executor.broker.application import Application

            return Application(self._broker_url, self._database_url)

    def _warn(self, error: Exception) -> None:
        log().warning(
            "publish_failed",
            reason=explain(error, self._broker_url).message,
            consequence="Accepted calls are safe in the ledger, and workers will find them there.",
        )


class _ForkGuard:
    """Holds a fork back while a thread imports Celery: the child would wait for ever on the half-imported modules.

    Modules with fork hooks of their own are imported first, or that fork would run only the second half of theirs.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def before(self) -> None:
        self.lock.acquire(timeout=10)

    def in_parent(self) -> None:
        with suppress(RuntimeError):  # the wait ran out
            self.lock.release()

    def in_child(self) -> None:
        self.lock = threading.RLock()
        for publisher in _publishers:
            publisher._reset()


_publishers: weakref.WeakSet[Publisher] = weakref.WeakSet()
_fork_guard = _ForkGuard()
os.register_at_fork(
    before=_fork_guard.before, after_in_parent=_fork_guard.in_parent, after_in_child=_fork_guard.in_child
)
