"""`worker`, `serve`, `mcp` and `dev`: the commands that run until they are told to stop."""

import gc
import signal
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from executor.calls import DEFAULT_QUEUE
from executor.cli import inputs, loading, options, signals, terminal

if TYPE_CHECKING:
    from executor import Client, Executor

MetricsPort = Annotated[
    int | None, Option(min=1, max=65535, metavar="N", help="Serve the worker's metrics and probes on this port.")
]

_YOUNG_OBJECTS = 20_000  # more than a batch of calls makes, so that they are gone before a collection sees them


def worker(
    concurrency: Annotated[
        int | None, Option(min=1, metavar="N", help="Tools to run at once. Default: EXECUTOR_CONCURRENCY.")
    ] = None,
    queue: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"A queue to serve. Repeatable. Default: {DEFAULT_QUEUE}.")
    ] = None,
    metrics_port: MetricsPort = None,
    metrics_host: options.Host = options.LOOPBACK,
    app: options.App = None,
) -> None:
    """Run submitted calls, and recover those of workers that died."""
    from executor.broker.worker import Worker

    with loading.find_app(app) as executor:
        executor.configure(concurrency=concurrency)
        _start_logs(executor)
        queues = queue or [DEFAULT_QUEUE]
        working = Worker(executor, queues)
        _remark_on_queues(executor, queues)
        if executor.attached and not executor.settings.broker_url:
            terminal.note(
                "This worker reads PGMQ. Set EXECUTOR_BROKER_URL to the attached Celery application's broker."
            )
        if metrics_port is not None:
            from executor.web import worker_port

            worker_port.serve(executor, working.ready, host=metrics_host, port=metrics_port)
        signals.drain_on_signal(working.stop)
        gc.freeze()  # what was imported stays, so the collector need not walk it again
        gc.set_threshold(_YOUNG_OBJECTS)
        working.run()


def serve(host: options.Host = options.LOOPBACK, port: options.Port = 8000, app: options.App = None) -> None:
    """Serve the HTTP API and the console."""
    from executor.telemetry.logs import log
    from executor.web import serving

    with loading.find_client(app) as client, suppress(KeyboardInterrupt):
        _start_logs(client)
        client.engine.database.connect().close()  # a wrong setting is said now, not on each request
        signals.interrupt_on_signal()  # the server takes the signal first, and raises it again once it has drained
        serving.serve(client, host=host, port=port, on_ready=lambda url: log().info("server_ready", url=url))


def mcp(
    principal: Annotated[str, Option(metavar="NAME", help="Who the MCP client acts as.")],
    tenant: options.Tenant = None,
    app: options.App = None,
) -> None:
    """Offer your tools to an MCP client, over standard input and output."""
    from executor.mcp.stdio import serve_stdio

    with redirect_stdout(sys.stderr):  # standard output is the protocol's
        client = loading.find_client(app)
    with client:
        _start_logs(client)
        serve_stdio(client, principal=principal, tenant=tenant)


def dev(
    host: options.Host = options.LOOPBACK,
    port: options.Port = 8000,
    metrics_port: MetricsPort = None,
    app: options.App = None,
) -> None:
    """Run the database, a worker and the console together."""
    from concurrent.futures import ThreadPoolExecutor

    from executor.broker.worker import Worker
    from executor.settings import EMBEDDED
    from executor.web import console, serving, worker_port

    with loading.find_app(app) as executor, ThreadPoolExecutor(1) as background:
        if not executor.settings.database_url:
            executor.configure(database_url=EMBEDDED)
            terminal.note(
                "Using an embedded ledger. For other commands to find it, set EXECUTOR_DATABASE_URL=embedded."
            )
        _start_logs(executor)
        working = Worker(executor, _queues(executor))
        if metrics_port is not None:
            worker_port.serve(executor, working.ready, host=host, port=metrics_port)
        if not executor.policy.rules():
            fix = "policy apply policy.toml" if Path("policy.toml").exists() else "policy add"
            terminal.note(f"There are no rules, so every call will be denied. Run `executor {fix}`.")

        def announce(url: str) -> None:
            terminal.say("Console: ", console.sign_in_link(executor, url, principal=inputs.actor(None)))
            terminal.say("Ctrl-C stops it. Start it again after you change a tool.")

        signals.interrupt_on_signal()
        running = background.submit(working.run)
        try:
            running.add_done_callback(lambda done: signal.raise_signal(signal.SIGTERM) if done.exception() else None)
            serving.serve(executor, host=host, port=port, on_ready=announce)
        except KeyboardInterrupt:
            pass
        finally:
            working.stop()
        running.result()


def _queues(executor: "Executor") -> list[str]:
    return sorted({DEFAULT_QUEUE, *(listing.queue for listing in executor.listings())})


def _remark_on_queues(executor: "Executor", served: list[str]) -> None:
    """A misspelt or forgotten queue gives a worker that looks healthy and runs nothing."""
    from executor.telemetry.logs import log

    if strangers := sorted(set(served) - set(_queues(executor))):
        log().warning("no_tool_uses_queue", queues=strangers, known=_queues(executor))
    if others := sorted({listing.queue for listing in executor.listings()} - set(served)):
        log().info("queues_left_to_other_workers", queues=others)


def _start_logs(client: "Client") -> None:
    from executor.telemetry import logs

    logs.configure(client.settings.log_level or "info")
