"""Run a Celery worker in the background of a process that has other work to do."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from executor.broker.address import broker_kind

STOP_SECONDS = 2.0


class Consumer:
    """Passes the queues' messages to two callbacks, through any outage of the broker.

    `on_wake` must not block. `on_execute` runs on a few threads, and may see the same message more than once.
    """

    def __init__(
        self,
        broker_url: str | None,
        database_url: str,
        queues: Sequence[str],
        *,
        on_wake: Callable[[], None],
        on_execute: Callable[[dict[str, Any]], None],
    ) -> None:
        broker_kind(broker_url)
        self._broker_url = broker_url
        self._database_url = database_url
        self._queues = list(dict.fromkeys(queues))
        self._on_wake = on_wake
        self._on_execute = on_execute
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="executor-consumer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Take no more messages. Those that do not finish within a moment go back to their queue."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(STOP_SECONDS)

    def _run(self) -> None:
        from executor.broker.application import Application
        from executor.broker.celery_worker import Wiring, run_worker

        app = Application(self._broker_url, lambda: self._database_url, self._queues)
        run_worker(app, Wiring(self._broker_url, self._queues, self._on_wake, self._on_execute, self._stopping))
