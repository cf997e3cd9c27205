"""One test's ledger, and pointing an application at it."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeVar

from executor.app import Executor
from executor.calls import DEFAULT_QUEUE
from executor.client import Client
from executor.errors import ConfigurationError, InvalidRequest
from executor.testing.databases import PGMQ
from executor.testing.findings import Report, ToolCheckFailed
from executor.testing.trials import Trials
from executor.tools import Tool

App = TypeVar("App", bound=Client)

_WORKER_PATIENCE_SECONDS = 30


class Ledger:
    """What the `executor_ledger` fixture gives. All that it changes or starts is undone when the test ends."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._undo = ExitStack()
        self._trial_numbers = itertools.count(1)  # a second check must not meet the first one's effects

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def use(self, app: App, *, allow_all: bool = False, **settings: Any) -> App:
        """Point an `Executor` or `Client` at this ledger and its own queue. Other keywords are settings."""
        self._undo.enter_context(self._pointed(app, settings))
        if allow_all:
            app.policy.add(principal="*", tool="*", decision="allow")
        return app

    def start_worker(self, app: Executor) -> None:
        """Run a worker for all of an application's tools, on a thread of this process."""
        from executor.broker.worker import Worker

        if app.settings.database_url != self.url:
            self.use(app)
        worker = Worker(app, sorted({DEFAULT_QUEUE, *(listing.queue for listing in app.listings())}))
        thread = threading.Thread(target=worker.run, name="executor-test-worker", daemon=True)
        thread.start()
        self._undo.callback(thread.join, _WORKER_PATIENCE_SECONDS)
        self._undo.callback(worker.stop)
        if not worker.ready.wait(_WORKER_PATIENCE_SECONDS):
            raise ConfigurationError("The test's worker did not start. Its log says why.")

    def check_tool(
        self,
        app: Executor,
        tool: Tool[Any, Any] | str,
        *,
        arguments: Callable[[int], Mapping[str, Any]],
        effects: Callable[[], int],
        principal: str = "tool-check",
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Report:
        """Put a tool through repeats and crashes, and raise `ToolCheckFailed` if it breaks what it declares.

        `arguments(n)` gives trial n's own arguments. `effects()` counts all effects so far, at the far side.
        """
        __tracebackhide__ = True
        name = tool if isinstance(tool, str) else getattr(tool, "name", repr(tool))
        if name not in app.tools:
            raise InvalidRequest(f"The application has no tool {name!r}. It has: {', '.join(app.tools) or 'none'}.")
        if not callable(arguments) or not callable(effects):
            raise InvalidRequest(
                'Pass functions, such as arguments=lambda n: {"order_id": f"ORDER-{n:04}"} and effects=bank.count. '
                "With the same arguments each time, one trial's effect could be taken for another's."
            )
        asker = {"principal": principal, "tenant": tenant, "context": context}
        with ExitStack() as stack:
            if app.settings.database_url != self.url:
                stack.enter_context(self._pointed(app, {}))
            in_force = app.policy.rules()
            rule = app.policy.add(principal=principal, tool=name, decision="allow")
            if rule not in in_force:
                assert rule.id is not None
                stack.callback(app.policy.remove, rule.id)
            report = Trials(app, app.tools[name], map(arguments, self._trial_numbers), effects, asker).run()
        if report.faults:
            raise ToolCheckFailed(report)
        return report

    @contextmanager
    def _pointed(self, app: Client, settings: Mapping[str, Any]) -> Iterator[None]:
        if {"database_url", "broker_url"} & settings.keys():
            raise InvalidRequest("A test ledger is its own database and broker. Leave out database_url and broker_url.")
        # `configure` cannot take a setting back, so the earlier ones are put back whole.
        earlier = app._overrides, app.settings
        app.configure(**settings, database_url=self.url, broker_url=PGMQ)
        try:
            yield
        finally:
            app.close()
            app._overrides, app.settings = earlier
