"""Celery's worker with its threads pool, and our own handling of connections and messages."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from celery.concurrency.thread import TaskPool
from celery.worker import WorkController
from celery.worker.consumer import Consumer

from executor.broker.address import explain
from executor.broker.application import Application, discard
from executor.broker.inbox import BUSY_POLL_SECONDS, Inbox
from executor.telemetry.logs import log

THREADS = 4
PREFETCH_EACH = 4
HEARTBEAT_SECONDS = 10  # RabbitMQ takes back a frozen worker's messages after two or three of these
LONGEST_RECONNECT_PAUSE = 2.0
DRAIN_SECONDS = 1.0


class Wiring(NamedTuple):
    broker_url: str | None
    queues: Sequence[str]
    on_wake: Callable[[], None]
    on_execute: Callable[[dict[str, Any]], None]
    stopping: threading.Event


class _Pool(TaskPool):  # type: ignore[misc]
    task_join_will_block = False  # or tools in this process could not wait for Celery tasks of their own


class _Consumer(Consumer):  # type: ignore[misc]
    """Only this thread touches the connection, which is not safe to share."""

    class Blueprint(Consumer.Blueprint):  # type: ignore[misc]
        default_steps = (
            "celery.worker.consumer.connection:Connection",
            "celery.worker.consumer.tasks:Tasks",
            "celery.worker.consumer.consumer:Evloop",
        )

    wiring: Wiring
    _inbox: Inbox
    _failures = 0

    def start(self) -> None:
        """Reconnect after any error. Celery's own loop gives up on some, and cannot be stopped while it waits."""
        while not self.wiring.stopping.is_set():
            try:
                self.blueprint.start(self)
            except Exception as error:
                if not self._failures and not self.wiring.stopping.is_set():
                    log().warning("broker_away", reason=explain(error, self.wiring.broker_url).message)
                self._failures += 1
                self._disconnect()
                self.wiring.stopping.wait(min(0.1 * self._failures, LONGEST_RECONNECT_PAUSE))

    def connect(self) -> Any:
        self.connection = self.app.open_connection(HEARTBEAT_SECONDS)
        for queue in self.wiring.queues:
            self.connection.default_channel.ensure_queue(queue)
        return self.connection

    def update_strategies(self) -> None:
        """The inbox dispatches tasks: Celery's strategies log arguments, and discard what they cannot read."""

    def on_decode_error(self, message: Any, error: Exception) -> None:
        self._inbox.set_aside(message, "its body cannot be unpacked")

    def loop(self, _: Any, connection: Any, consumer: Any, *unused: Any) -> None:
        channel = connection.default_channel
        inbox = self._inbox = Inbox(self.pool, self.wiring.on_wake, self.wiring.on_execute)
        consumer.on_message = inbox.receive
        consumer.consume()
        try:
            while not self.wiring.stopping.is_set():
                inbox.settle()
                channel.keep_alive()
                with suppress(TimeoutError):
                    connection.drain_events(timeout=BUSY_POLL_SECONDS if self._failures else inbox.patience())
                if self._failures:
                    self._failures = 0
                    log().info("broker_back")
        finally:
            inbox.close()
        deadline = time.monotonic() + DRAIN_SECONDS
        while inbox.running and time.monotonic() < deadline:
            time.sleep(0.005)
            inbox.settle()
        channel.give_back()
        connection.release()

    def _disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            with suppress(Exception):
                discard(connection)


def run_worker(app: Application, wiring: Wiring) -> None:
    """Work until `wiring.stopping` is set. Unlike `celery worker`, this leaves signals and logging alone."""
    worker = WorkController(
        app=app,
        pool_cls=_Pool,
        consumer_cls=_Consumer,
        concurrency=THREADS,
        prefetch_multiplier=PREFETCH_EACH,
        use_eventloop=False,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    worker.consumer.wiring = wiring
    try:
        worker.start()
    finally:
        worker.pool.executor.shutdown(wait=False, cancel_futures=True)
