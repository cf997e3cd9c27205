"""Run a Celery worker in the background of a process that has other work to do."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from executor.broker.address import broker_kind

STOP_SECONDS = 2.0


class Consumer(threading.Thread):
    """Runs our tasks through any outage of the broker. `on_execute` may see the same message more than once."""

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
        self._stopping = threading.Event()

        def consume() -> None:  # Celery is imported here, while the engine starts
            from executor.broker import application, celery_worker, tasks

            app = application.Application(broker_url, lambda: database_url, queues)
            tasks.register(app, on_wake, on_execute)
            celery_worker.run_worker(app, broker_url, self._stopping)

        super().__init__(target=consume, name="executor-consumer", daemon=True)

    def stop(self) -> None:
        """Take no more messages. Those that do not finish within a moment go back to their queue."""
        self._stopping.set()
        self.join(STOP_SECONDS)
