"""The engine's side of a worker: it runs the due calls of some queues, and does the recovery."""

import math
import threading
from collections.abc import Sequence

from executor.engine.process.engine import Engine
from executor.engine.worker.fetcher import Dispatcher
from executor.engine.worker.maintenance import Duties
from executor.errors import ConfigurationError
from executor.ledger.connection import notifications
from executor.telemetry.logs import log


class Runner:
    """`run` blocks until `stop`. Any thread or signal handler may call `stop` and `wake`."""

    def __init__(self, engine: Engine, queues: Sequence[str]) -> None:
        if not engine.catalog.tools:
            raise ConfigurationError("The application declares no tool, so this worker would reject every call.")
        self.ready = threading.Event()
        self._engine = engine
        self._queues = list(dict.fromkeys(queues))
        self._dispatcher = Dispatcher(engine, self._queues)

    def run(self) -> None:
        engine, dispatcher = self._engine, self._dispatcher
        duties = Duties(engine, dispatcher, self._queues)
        engine.changes.offer_work = dispatcher.offer
        duties.start()
        listener = notifications.Listener(engine.database, notifications.WORK, dispatcher.heard)
        log().info("worker_ready", worker=duties.id, queues=self._queues, concurrency=engine.settings.concurrency)
        self.ready.set()
        try:
            dispatcher.run()
        finally:
            engine.slots.closed = True
            log().info("worker_draining", running=len(engine.slots.taken))
            listener.stop()
            engine.slots.drain(math.inf)
            duties.stop()
            log().info("worker_stopped", worker=duties.id, abandoned=engine.slots.overruns)

    def wake(self) -> None:
        """Look at the queues now."""
        self._dispatcher.wake()

    def stop(self) -> None:
        """Claim nothing new, and finish what has started."""
        self._engine.slots.closed = True
        self.wake()
