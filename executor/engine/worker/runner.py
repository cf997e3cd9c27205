"""The engine's side of a worker: it runs the due calls of some queues, and does the recovery."""

import math
import threading
from collections.abc import Sequence

from executor.engine.process.engine import Engine
from executor.engine.worker.fetcher import Fetcher
from executor.engine.worker.maintenance import Maintenance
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
        self._fetcher = Fetcher(engine, self._queues)

    def run(self) -> None:
        engine, fetcher = self._engine, self._fetcher
        maintenance = Maintenance(engine, fetcher, self._queues)
        engine.notifier.wake_own_worker = fetcher.offer
        maintenance.start()
        listener = notifications.Listener(engine.database, notifications.WORK, fetcher.heard)
        log().info("worker_ready", worker=maintenance.id, queues=self._queues, concurrency=engine.settings.concurrency)
        self.ready.set()
        try:
            fetcher.run()
        finally:
            engine.slots.closed = True
            log().info("worker_draining", running=len(engine.slots.taken))
            listener.stop()
            engine.slots.drain(math.inf)
            maintenance.stop()
            log().info("worker_stopped", worker=maintenance.id, abandoned=engine.slots.overruns)
        if maintenance.refusal:
            raise maintenance.refusal

    def wake(self) -> None:
        """Look at the queues now."""
        self._fetcher.wake()

    def stop(self) -> None:
        """Claim nothing new, and finish what has started."""
        self._engine.slots.closed = True
        self.wake()
