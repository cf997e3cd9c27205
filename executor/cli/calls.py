"""`calls`: look at calls, and decide them."""

from typing import Annotated, Literal

import typer
from typer import Option

from executor.calls import Outcome, Status
from executor.cli import inputs, loading, options, terminal, views

group = typer.Typer(help="Look at calls, and decide them.", no_args_is_help=True)

Reason = Annotated[str, Option(metavar="TEXT", help="Why. It goes in the audit trail.")]

_SCREENFUL = 50


@group.command("list")
def list_(
    status: Annotated[
        list[Status] | None, Option(metavar="NAME", help="Only with this status, such as unknown. Repeatable.")
    ] = None,
    request_id: options.OfRequest = None,
    principal: options.OfPrincipal = None,
    tenant: options.OfTenant = None,
    tool: options.OfTool = None,
    label: options.OfLabels = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[
        int | None, Option(min=1, metavar="N", help=f"At most this many. Default: {_SCREENFUL}, or all with --json.")
    ] = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """List calls, newest first."""
    where = inputs.filters(request_id, principal, tenant, tool, label, since, until)
    where["status"] = status
    with loading.client(app) as client:
        if as_json:
            found = client.outcomes(limit=limit, newest_first=True, **where)
            terminal.print_json_list(outcome.to_dict() for outcome in found)
            return
        most = limit or _SCREENFUL
        rows = [views.call_row(outcome) for outcome in client.outcomes(limit=most + 1, newest_first=True, **where)]
        if rows:
            terminal.table(views.CALL_HEADINGS, rows[:most], spare=3)
        else:
            terminal.say("No call matches.")
        if len(rows) > most:
            terminal.note(f"These are the newest {most}. Raise --limit, or narrow the search, for the rest.")


@group.command()
def show(reference: options.Reference, as_json: options.AsJson = False, app: options.App = None) -> None:
    """Show one call, and the rule that decided it."""
    with loading.client(app) as client:
        outcome = client.outcome(reference)
        if as_json:
            terminal.print_json(outcome.to_dict())
        else:
            views.show_call(outcome, client.policy.describe(outcome.rule_id) if outcome.rule_id else None)
            views.advise(client, [outcome])


def _add_decision(name: str, done: str, summary: str) -> None:
    @group.command(name, help=summary)
    def decide(
        reference: options.Reference,
        reason: Reason,
        actor: options.Actor = None,
        as_json: options.AsJson = False,
        app: options.App = None,
    ) -> None:
        with loading.client(app) as client:
            _report(done, getattr(client, name)(reference, actor=inputs.actor(actor), reason=reason), as_json)


_add_decision("approve", "Approved", "Let a waiting call run, once, with exactly its arguments.")
_add_decision("deny", "Denied", "Refuse a call that awaits approval.")
_add_decision("cancel", "Cancelled", "Skip a call that has not started.")


@group.command()
def resolve(
    reference: options.Reference,
    status: Annotated[Literal["succeeded", "failed"], Option("--as", help="Whether the effect happened.")],
    reason: Reason,
    result: Annotated[str | None, Option(metavar="JSON", help="The result that the model is given.")] = None,
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Settle an unknown or held call, once you know what became of it."""
    with loading.client(app) as client:
        value = inputs.json_value("--result", result, client.settings.limits)
        outcome = client.resolve(reference, status=status, actor=inputs.actor(actor), reason=reason, result=value)
        _report("Resolved", outcome, as_json)


def _report(done: str, outcome: Outcome, as_json: bool) -> None:
    if as_json:
        terminal.print_json(outcome.to_dict())
    else:
        terminal.say(f"{done} {outcome.reference}. It is now ", views.status(outcome.status), ".")
