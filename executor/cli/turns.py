"""`run`, `submit` and `parse`: the commands that read a model's response."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from executor.calls import DEFAULT_QUEUE, Status
from executor.cli import exits, inputs, loading, options, signals, terminal, views
from executor.errors import DatabaseUnavailable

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
    typed_in = Path.cwd()  # an application given by its path is loaded in its own folder
    with terminal.output_reserved(), loading.find_app(app) as executor:
        request = _request(executor, request_id, principal, tenant, turn, context, label, unordered, on_failure)
        response = inputs.read_file(file, executor.settings.max_response_bytes, typed_in)
        signals.interrupt_on_signal()
        try:
            with terminal.progress("Running"):
                done = executor.execute(response, timeout=timeout, **request)
        except KeyboardInterrupt:
            terminal.note(
                "Letting started calls finish. The same command again goes on from there.",
                "The others stay pending, and a worker may run them. To stop one, find it and cancel it:",
                f"  executor calls list --status pending --request-id {shlex.quote(request_id)}",
                "  executor calls cancel REF --reason TEXT",
            )
            raise
        _report(executor, done, as_json, waited=True)


def submit(
    file: File,
    request_id: RequestId,
    principal: Principal,
    wait: Annotated[
        bool, Option("--wait", help="Wait until each call has ended, is paused or needs a person.")
    ] = False,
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
    typed_in = Path.cwd()
    with loading.client(app) as client:
        from executor.engine.requests import read_timeout

        seconds, waited = read_timeout(timeout), wait or timeout is not None
        request = _request(client, request_id, principal, tenant, turn, context, label, unordered, on_failure)
        submitted = client.submit(inputs.read_file(file, client.settings.max_response_bytes, typed_in), **request)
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
    with terminal.progress("Waiting for a worker"):
        turn = turn.wait(min(seconds, _PATIENCE))
        if turn.settled:
            return turn
        with suppress(DatabaseUnavailable):  # the wait rides an outage out, and a remark must not end it
            _remark_on_workers(client, turn)
        return turn.wait(max(seconds - _PATIENCE, 0))


def _remark_on_workers(client: "Client", turn: "Turn") -> None:
    from executor.ledger.access import workers
    from executor.ledger.calls import lookups

    run = client.engine.database.run
    served = {queue for worker in workers.known(run) if worker.live for queue in worker.queues}
    records = lookups.read(run, [outcome.reference for outcome in turn.outcomes]).values()
    waiting = [record for record in records if record.status == Status.PENDING]
    # A call may still be on the default queue, from which a worker will pass it on to its tool's.
    listings = client.engine.catalog.published()
    needed = {one.queue for record in waiting for one in (record, listings.get(record.tool)) if one}
    for queue in sorted(needed - served if needed or served else [DEFAULT_QUEUE]):
        where, option = ("", "") if queue == DEFAULT_QUEUE and not served else (f" on {queue}", f" --queue {queue}")
        terminal.note(
            f"No worker is running{where}. The calls are stored, and run once you start `executor worker{option}`."
        )


def _show_unanswered(turn: "Turn") -> None:
    from executor.formats.ownership import outline

    for item in map(outline, turn.unanswered):
        terminal.say(terminal.Styled("unanswered", "yellow"), "  ", item["type"], "  ", item["id"])


def _report(client: "Client", turn: "Turn", as_json: bool, *, waited: bool) -> None:
    if as_json:
        outcomes = [outcome.to_dict() for outcome in turn.outcomes]
        terminal.print_json({"results": turn.results, "outcomes": outcomes, "unanswered": turn.unanswered})
    elif turn.outcomes or turn.unanswered:
        views.show_turn(turn.outcomes)
        _show_unanswered(turn)
    else:
        terminal.say("The response proposes no tool call.")
    views.advise(client, turn.outcomes)
    if turn.unanswered:
        terminal.note("", "What is unanswered did not run here. Your application must answer it; --json has it whole.")
        raise typer.Exit(exits.Exit.UNANSWERED)
    raise typer.Exit(exits.for_outcomes(turn.outcomes, waited=waited))
