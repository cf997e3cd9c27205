"""`run`, `submit` and `parse`: the commands that read a model's response."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from executor.cli import exits, inputs, loading, options, signals, terminal, views

if TYPE_CHECKING:
    from executor import Client, Turn
    from executor.engine.requests import RequestOptions

File = Annotated[str, Argument(metavar="FILE", help="A response or stream in any format; - is standard input.")]
RequestId = Annotated[str, Option(metavar="ID", help="Your own ID for the request, the same on every retry.")]
Principal = Annotated[str, Option(metavar="NAME", help="Who the model acts as.")]
TurnNumber = Annotated[
    int | None, Option(min=0, metavar="N", help="The response's number, if call IDs restart in each.")
]
Labels = Annotated[list[str] | None, Option("--label", metavar="NAME=VALUE", help="A label to search by. Repeatable.")]
Unordered = Annotated[bool, Option("--unordered", help="Run all the calls at once.")]
OnFailure = Annotated[Literal["stop", "continue"], Option(help="Whether a failed effect skips the later ones.")]
Timeout = Annotated[
    float | None, Option(min=0, metavar="SECONDS", help="Print the calls as they stand after this long.")
]

_PATIENCE = 2.0  # seconds after which a wait is worth explaining


def run(
    file: File,
    request_id: RequestId,
    principal: Principal,
    tenant: options.Tenant = None,
    turn: TurnNumber = None,
    context: options.Context = None,
    label: Labels = None,
    unordered: Unordered = False,
    on_failure: OnFailure = "stop",
    timeout: Timeout = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Run a response's calls in this process."""
    with terminal.output_reserved(), loading.find_app(app) as executor:
        request = _request(executor, request_id, principal, tenant, turn, context, label, unordered, on_failure)
        response = inputs.read_file(file, executor.settings.max_response_bytes)
        signals.interrupt_on_signal()
        try:
            with terminal.progress("Running"):
                done = executor.execute(response, timeout=timeout, **request)
        except KeyboardInterrupt:
            terminal.note("Letting started calls finish. The same command again goes on from there.")
            raise
        _report(executor, done, as_json, waited=True)


def submit(
    file: File,
    request_id: RequestId,
    principal: Principal,
    wait: Annotated[bool, Option("--wait", help="Wait until each call has ended or needs a person.")] = False,
    tenant: options.Tenant = None,
    turn: TurnNumber = None,
    context: options.Context = None,
    label: Labels = None,
    unordered: Unordered = False,
    on_failure: OnFailure = "stop",
    timeout: Timeout = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Commit a response's calls for workers to run."""
    with loading.client(app) as client:
        from executor.engine.requests import read_timeout

        seconds, waited = read_timeout(timeout), wait or timeout is not None
        request = _request(client, request_id, principal, tenant, turn, context, label, unordered, on_failure)
        submitted = client.submit(inputs.read_file(file, client.settings.max_response_bytes), **request)
        _report(client, _wait(client, submitted, seconds) if waited else submitted, as_json, waited=waited)


def parse(
    file: File,
    as_json: Annotated[bool, Option("--json", help="Accepted for scripts; the output is always JSON.")] = False,
    app: Annotated[str | None, Option("-A", "--app", hidden=True)] = None,
) -> None:
    """Print the calls that a response proposes. Nothing runs."""
    from executor import formats
    from executor.settings import load_settings

    limits = load_settings().limits
    terminal.print_json(formats.describe(formats.parse(inputs.read_file(file, limits.response_bytes), limits)))


def _request(
    client: "Client",
    request_id: str,
    principal: str,
    tenant: str | None,
    turn: int | None,
    context: str | None,
    labels: list[str] | None,
    unordered: bool,
    on_failure: Literal["stop", "continue"],
) -> "RequestOptions":
    return {
        "request_id": request_id,
        "principal": principal,
        "tenant": tenant,
        "turn": turn,
        "context": inputs.json_object("--context", context, client.settings.limits),
        "labels": inputs.labels(labels),
        "ordered": not unordered,
        "on_failure": on_failure,
    }


def _wait(client: "Client", turn: "Turn", seconds: float) -> "Turn":
    from executor.ledger import workers

    with terminal.progress("Waiting for a worker"):
        turn = turn.wait(min(seconds, _PATIENCE))
        if turn.settled:
            return turn
        if not any(worker.live for worker in workers.known(client.engine.database.run)):
            terminal.note("No worker is running. The calls are stored, and run once you start `executor worker`.")
        return turn.wait(max(seconds - _PATIENCE, 0))


def _report(client: "Client", turn: "Turn", as_json: bool, *, waited: bool) -> None:
    if as_json:
        terminal.print_json({"results": turn.results, "outcomes": [outcome.to_dict() for outcome in turn.outcomes]})
    elif turn.outcomes:
        views.show_turn(turn.outcomes)
    else:
        terminal.say("The response proposes no tool call.")
    views.advise(client, turn.outcomes)
    raise typer.Exit(exits.for_outcomes(turn.outcomes, waited=waited))
