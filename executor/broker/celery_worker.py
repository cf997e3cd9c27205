"""A Celery worker that shares its process: it outlasts any outage, logs no payload, and changes nothing global."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery.bootsteps import RUN
from celery.concurrency.thread import TaskPool
from celery.exceptions import WorkerShutdown
from celery.worker import WorkController
from celery.worker.consumer import Consumer

from executor.broker.address import REJECTED_QUEUE, explain
from executor.broker.application import WAKE, Application, discard, ensure_queue, open_connection
from executor.broker.tasks import EXECUTE, move
from executor.telemetry.logs import log

THREADS = 4
HEARTBEAT_SECONDS = 5  # after two silent ones we reconnect, and RabbitMQ takes back a frozen worker's messages
LONGEST_RECONNECT_PAUSE = 2.0


class _Pool(TaskPool):  # type: ignore[misc]
    task_join_will_block = False  # or tools in this process could not wait for Celery tasks of their own

    def on_start(self) -> None:
        """Celery looks a task up in the current application. Ours is current on these threads alone."""
        self.executor = ThreadPoolExecutor(self.limit, "executor-task", initializer=self.app.set_current)


class _Consumer(Consumer):  # type: ignore[misc]
    call_soon_ack = Consumer.call_soon  # not on the pool's threads: a connection is not safe to share

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.connection_errors = (Exception,)  # Celery gives up on any other
        self._broker_url, self._stopping = (options["worker_options"][key] for key in ("broker_url", "stopping"))
        self._failures = self._polls = 0

    def connect(self) -> Any:
        for name in self.app.tasks.keys() - {WAKE, EXECUTE}:  # shared tasks add themselves to every application
            self.app.tasks.unregister(name)
        self.connection = open_connection(self.app, HEARTBEAT_SECONDS)
        for queue in self.app.conf.task_queues:
            ensure_queue(self.app, self.connection, queue.name)
        return self.connection

    def on_connection_error_after_connected(self, error: Exception) -> None:
        """Celery's own logs the driver's words, which may quote a password."""
        if not self._failures and not self._stopping.is_set():
            log().warning("broker_away", reason=explain(error, self._broker_url).message)
        self._failures, self._polls = self._failures + 1, 0
        discard(self.connection)
        self.connection = self.task_consumer = None
        if self._stopping.wait(min(0.1 * self._failures, LONGEST_RECONNECT_PAUSE)):
            raise WorkerShutdown

    on_connection_error_before_connected = on_connection_error_after_connected

    def perform_pending_operations(self) -> None:
        """Celery calls this before each poll."""
        super().perform_pending_operations()
        self._polls += 1
        if self._failures and self._polls > 1:
            self._failures = 0
            log().info("broker_back")
        if self._stopping.is_set() and self.blueprint.state == RUN:
            raise WorkerShutdown

    def create_task_handler(self) -> Callable[[Any], None]:
        handle = super().create_task_handler()

        def receive(message: Any) -> None:
            if message.headers.get("task") != WAKE or message.headers.get("urgent"):  # other wakes come spaced out
                self.connection.transport.busy_at = time.monotonic()
            try:
                handle(message)
            except (TypeError, RecursionError):  # a task's name that is not text would come back for ever
                self.on_unknown_task(None, message)

        return receive

    def on_unknown_task(self, body: Any, message: Any, error: Exception | None = None) -> None:
        """Celery's own logs the message and drops it."""
        move(self, self.connection, message, REJECTED_QUEUE, f"it is not a task named {EXECUTE}")

    on_unknown_message = on_unknown_task

    def on_decode_error(self, message: Any, error: Exception) -> None:
        move(self, self.connection, message, REJECTED_QUEUE, "its body cannot be read")


class _Worker(WorkController):  # type: ignore[misc]
    def stop(self, **options: Any) -> None:
        """Celery's own sets a timeout for every new socket in the process meanwhile, a tool's too."""
        self.blueprint.stop(self)

    terminate = stop


def run_worker(app: Application, broker_url: str | None, stopping: threading.Event) -> None:
    """Work until `stopping` is set. Unlike `celery worker`, this leaves signals and logging alone."""
    alone = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
    parts = {"pool_cls": _Pool, "consumer_cls": _Consumer, "concurrency": THREADS, "use_eventloop": False}
    while True:
        _Worker(app=app, broker_url=broker_url, stopping=stopping, **parts, **alone).start()
        if stopping.wait(LONGEST_RECONNECT_PAUSE):  # or else it ran out of file descriptors
            return
