"""`worker`, `serve`, `mcp` and `dev`: the commands that run until they are told to stop."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from executor.calls import DEFAULT_QUEUE
from executor.cli import loading, options, signals

if TYPE_CHECKING:
    from executor import Client


def worker(
    concurrency: Annotated[
        int | None, Option(min=1, metavar="N", help="Tools to run at once. Default: EXECUTOR_CONCURRENCY.")
    ] = None,
    queue: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"A queue to serve. Repeatable. Default: {DEFAULT_QUEUE}.")
    ] = None,
    app: options.App = None,
) -> None:
    """Run submitted calls, and recover those of workers that died."""
    from executor.broker.worker import Worker

    with loading.find_app(app) as executor:
        executor.configure(concurrency=concurrency)
        _start_logs(executor)
        working = Worker(executor, queue or [DEFAULT_QUEUE])
        signals.drain_on_signal(working.stop)
        working.run()


def _start_logs(client: "Client") -> None:
    from executor.telemetry import logs

    logs.configure(client.settings.log_level or "info")
