"""A worker: the engine's dispatcher and duties, woken by the broker and the database's doorbell."""

import math
import threading
from collections.abc import Sequence
from typing import Any

from executor.broker.consumer import Consumer
from executor.calls import DEFAULT_QUEUE
from executor.client import Client
from executor.engine.dispatcher import Dispatcher
from executor.engine.duties import Duties
from executor.errors import ConfigurationError, InvalidResponse
from executor.formats import ownership, refusals
from executor.ledger import doorbell
from executor.telemetry.logs import log


class Worker:
    """Runs an application's calls. `run` blocks until `stop`, which any thread or a signal handler may call."""

    def __init__(self, app: Client, queues: Sequence[str] = (DEFAULT_QUEUE,)) -> None:
        self.ready = threading.Event()
        self._app = app
        self._engine = app.engine
        self._queues = list(dict.fromkeys(queues))
        self._dispatcher = Dispatcher(self._engine, self._queues)
        if not self._engine.catalog.tools:
            raise ConfigurationError("The application declares no tool, so this worker would reject every call.")

    def run(self) -> None:
        engine, dispatcher = self._engine, self._dispatcher
        duties = Duties(engine, dispatcher, self._queues)
        engine.changes.offer_work = dispatcher.offer
        duties.start()
        listener = doorbell.Listener(engine.database, doorbell.WORK, dispatcher.heard)
        consumer = Consumer(
            engine.settings.broker_url,
            engine.database.url,
            self._queues,
            on_wake=dispatcher.wake,
            on_execute=self._accept,
        )
        consumer.start()
        log().info("worker_ready", worker=duties.id, queues=self._queues, concurrency=engine.settings.concurrency)
        self.ready.set()
        try:
            dispatcher.run()
        finally:
            engine.slots.closed = True
            log().info("worker_draining", running=len(engine.slots.taken))
            listener.stop()
            consumer.stop()
            engine.slots.drain(math.inf)
            duties.stop()
            self._app.close()
            log().info("worker_stopped", worker=duties.id, abandoned=engine.slots.overruns)

    def stop(self) -> None:
        """Claim nothing new, and finish what has started."""
        self._engine.slots.closed = True
        self._dispatcher.wake()

    def _accept(self, kwargs: dict[str, Any]) -> None:
        """The plain Celery task. Its message is acknowledged once this has returned."""
        [turn] = self._app.submit_many([kwargs])
        if not turn.unanswered:
            return
        kinds = ", ".join(sorted({refusals.label(ownership.outline(item)["type"]) for item in turn.unanswered}))
        if not turn.references:  # the ledger has no trace of it, so the message is kept
            raise InvalidResponse(f"Nothing ran. Its producer must answer these itself: {kinds}.", code="unanswered")
        log().warning("items_unanswered", types=kinds, reference=turn.references[0])
