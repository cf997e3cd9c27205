"""Run calls in a team's own Celery workers: each process that runs their tasks also gets the engine's runner."""

import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from celery import Celery, bootsteps, signals
from celery.concurrency import prefork, thread

from executor.broker import tasks
from executor.broker.worker import submit_message
from executor.calls import DEFAULT_QUEUE
from executor.engine.worker.runner import Runner
from executor.errors import ConfigurationError
from executor.telemetry import outputs
from executor.telemetry.logs import describe_exception, log

if TYPE_CHECKING:
    from executor.app import Executor

RESTART_SECONDS = 2.0
_SAFE_BROKERS = ("amqp", "redis", "pgmq")  # kombu's names for those known to take back what a killed worker held


def attach(app: "Executor", celery_app: Celery) -> None:
    """Reads none of the Celery application's settings, which may not be loaded yet."""
    if not isinstance(celery_app, Celery):
        raise ConfigurationError(f"attach takes a Celery application, not {type(celery_app).__name__}.")
    if app.attached is celery_app:
        return
    if app.attached is not None or __name__ in map(str, celery_app.steps["worker"]):
        raise ConfigurationError("One of these is attached already. Attach one Executor to one Celery application.")
    host = _Host(app)

    class Step(bootsteps.StartStopStep):  # type: ignore[misc]
        name = __name__

        def include_if(self, worker: Any) -> bool:
            return host.prepare(worker)

        def start(self, worker: Any) -> None:
            host.start()

    tasks.register(celery_app, host.wake, partial(submit_message, app))
    celery_app.steps["worker"].add(Step)
    celery_app.set_default()  # tools run on our threads, where a `@shared_task` would find no application
    app.close()  # its next use sends wake messages to their broker
    app.attached = celery_app


class _Host:
    def __init__(self, app: "Executor") -> None:
        self._app = app
        self._queues: list[str] = []
        self._runner: Runner | None = None
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def prepare(self, worker: Any) -> bool:
        """Say whether the worker's main process runs calls. A worker on none of our queues is left alone."""
        ours = {DEFAULT_QUEUE, *(tool.queue for tool in self._app.tools.values())}
        self._queues = sorted(ours & worker.app.amqp.queues.consume_from.keys())
        if not self._queues:
            return False
        if objection := self._objection(worker):
            raise ConfigurationError(f"This Celery worker cannot serve {', '.join(self._queues)}: {objection}.")
        if issubclass(worker.pool_cls, thread.TaskPool):
            signals.worker_shutdown.connect(self.drain, weak=False)
            return True
        # The main process gets no runner, since it goes on forking.
        signals.worker_process_init.connect(self.start, weak=False)
        signals.worker_process_shutdown.connect(self.drain, weak=False)
        return False

    def start(self, **signal: Any) -> None:
        self._thread = threading.Thread(target=self._run, name="executor-runner", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        if runner := self._runner:
            runner.wake()

    def drain(self, **signal: Any) -> None:
        """Comes after this process's Celery tasks have ended, since they may be waiting for calls."""
        self._stopping.set()
        if runner := self._runner:
            runner.stop()
        if self._thread:
            self._thread.join()
        self._app.close()
        outputs.flush()  # a prefork child ends without running exit handlers

    def _objection(self, worker: Any) -> str | None:
        if not self._app.tools:
            return "the Executor declares no tool. Import the module with your tools where the Celery application is"
        if not issubclass(worker.pool_cls, prefork.TaskPool | thread.TaskPool):
            return "tools need real threads. Use --pool prefork or --pool threads"
        if worker.options.get("autoscale"):
            return "a child that is scaled down would hold your own tasks until its tools end. Use --concurrency"
        if getattr(worker, "pool_start_method", "fork") != "fork":
            return "its children are spawned. Set worker_pool_start_method to fork, or use --pool threads"
        if worker.app.connection_for_read().transport.driver_type not in _SAFE_BROKERS:
            return "its broker may lose the messages of a killed worker. Use RabbitMQ, Redis or PGMQ"
        if not {"json", "application/json"} & set(worker.app.conf.accept_content):
            return "our messages are JSON. Add json to accept_content"
        if not worker.app.tasks[tasks.EXECUTE].acks_late:
            return f"task_annotations turns off acks_late for {tasks.EXECUTE}. Leave that task out of it"
        return None

    def _run(self) -> None:
        """The worker has the team's tasks to run too, so it stays up while the ledger cannot be used."""
        reported = None
        while True:
            try:
                runner = self._runner = Runner(self._app.engine, self._queues)
                if not self._stopping.is_set():
                    runner.run()
            except Exception as error:
                if reported != (reported := describe_exception(error)):
                    log().error("worker_not_running", **reported)
                if self._runner and self._runner.ready.is_set():
                    self._app.close()  # an engine whose runner has ended starts nothing more
            if self._stopping.wait(RESTART_SECONDS):
                return
