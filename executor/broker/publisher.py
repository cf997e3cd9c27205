"""Tell workers where to look, without ever holding up or failing the caller."""

import atexit
import concurrent.futures.thread  # noqa: F401 - see _ForkGuard
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from executor.broker.address import broker_kind, explain
from executor.errors import ExecutorError
from executor.telemetry.logs import log

SPACING_SECONDS = 0.05
OUTAGE_PAUSE_SECONDS = 1.0
FLUSH_SECONDS = 2.0


class Publisher:
    """Sends `executor.wake` from a background thread. What cannot be sent is dropped: workers find it in the ledger."""

    _thread: threading.Thread | None

    def __init__(self, broker_url: str | None, database_url: Callable[[], str], attached: Any = None) -> None:
        # An empty URL asks for PGMQ by name, as the test helpers do, which must never reach a team's broker.
        self.attached = None if broker_url == "" else attached
        self._broker_url = broker_url
        self._database_url = database_url
        self._reset()
        _publishers.add(self)

    def publish(self, queue: str, *, urgent: bool = False) -> None:
        """Messages are spaced out, unless `urgent` says that nothing else will wake a worker."""
        with self._changed:
            self._waiting.add(queue)
            self._urgent = urgent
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
            self._load().check(self.attached or self._app)
        except Exception as error:
            raise self._explain(error) from None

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
        self._away = self._urgent = False
        self._app: Any = None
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
                    consequence = "Accepted calls are safe in the ledger, and workers will find them there."
                    log().warning("publish_failed", reason=self._explain(error).message, consequence=consequence)
                self._away = True
            self._closing.wait(OUTAGE_PAUSE_SECONDS if self._away else 0 if self._urgent else SPACING_SECONDS)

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
        application, owner = self._load(), self.attached or self._app
        while True:
            fresh = self._connection is None
            if fresh:
                self._connection, self._declared = application.open_connection(owner), set()
            try:
                if queue not in self._declared:
                    application.ensure_queue(owner, self._connection, queue)
                    self._declared.add(queue)
                self._app.send_wake(self._connection, queue, self._urgent)
                return
            except Exception:
                broken, self._connection = self._connection, None
                application.discard(broken)
                if fresh:  # an old connection may just have outlived a restart, and earns one more try
                    raise

    def _load(self) -> Any:
        """Import all that sending needs, and return the module that sends."""
        with _fork_guard.lock:
            from executor.broker import application

            if self._app is None:
                if self.attached:
                    self.attached.connection_for_write().transport  # noqa: B018 - imports their broker's client
                self._app = application.Application(self._broker_url, self._database_url)
            return application

    def _explain(self, error: Exception) -> ExecutorError:
        return explain(error, self._broker_url, attached=bool(self.attached))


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
