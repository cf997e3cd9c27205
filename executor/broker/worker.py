"""`executor worker`: the engine's runner, and beside it a Celery worker on our own application."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from executor.broker.consumer import Consumer
from executor.calls import DEFAULT_QUEUE
from executor.client import Client
from executor.engine.worker.runner import Runner
from executor.errors import InvalidResponse
from executor.formats import ownership, refusals
from executor.telemetry.logs import log


class Worker:
    """Runs an application's calls. `run` blocks until `stop`, which any thread or a signal handler may call."""

    def __init__(self, app: Client, queues: Sequence[str] = (DEFAULT_QUEUE,)) -> None:
        self._app = app
        self._queues = list(queues)
        self._runner = Runner(app.engine, queues)
        self.ready = self._runner.ready
        if app.attached is None and "celery" in sys.modules:
            from celery import current_app

            current_app.set_default()  # it is current on this thread alone, and a tool's `@shared_task` must find it

    def run(self) -> None:
        app = self._app
        url, on_execute = app.engine.database.url, partial(submit_message, app)
        consumer = Consumer(
            app.settings.broker_url, url, self._queues, on_wake=self._runner.wake, on_execute=on_execute
        )
        consumer.start()
        try:
            self._runner.run()
        finally:
            consumer.stop()
            app.close()

    def stop(self) -> None:
        """Claim nothing new, and finish what has started."""
        self._runner.stop()


def submit_message(app: Client, kwargs: dict[str, Any]) -> None:
    """The work of `executor.execute`. Its message is acknowledged once this has returned."""
    [turn] = app.submit_many([kwargs])
    if not turn.unanswered:
        return
    kinds = ", ".join(sorted({refusals.label(ownership.outline(item)["type"]) for item in turn.unanswered}))
    if not turn.references:  # the ledger has no trace of it, so the message is kept
        raise InvalidResponse(f"Nothing ran. Its producer must answer these itself: {kinds}.", code="unanswered")
    log().warning("items_unanswered", types=kinds, reference=turn.references[0])
