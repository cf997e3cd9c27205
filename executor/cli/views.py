"""Calls and their audit trails, as people read them."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from glob import escape
from typing import TYPE_CHECKING

from executor.calls import OPEN, Event, Outcome, Status
from executor.cli import terminal
from executor.cli.exits import Exit, for_outcomes
from executor.cli.terminal import Styled, compact, shorten
from executor.errors import DatabaseUnavailable

if TYPE_CHECKING:
    from executor import Client
    from executor.obstacles import Standing

CALL_HEADINGS = ("Reference", "Status", "Tool", "Principal", "Created", "Request")

HOLD_STEPS = (
    "The database has lost commits, so a call that has had its effect may look new or pending. "
    "1. List them: `executor calls list --status pending --status awaiting_approval`. "
    "2. Check each side effect with the other side. "
    "3. For each that has happened, approve it if it asks, and run "
    "`executor calls resolve REF --as succeeded --reason TEXT`. "
    "4. Run `executor resume '*'`, and the rest start."
)

_MOST_RULES = 10
_PRUNED = "its arguments and result were erased"
_COLOURS = {Status.SUCCEEDED: "green", Status.DUPLICATE: "cyan", Status.UNKNOWN: "bold magenta"}


def status(value: Status | None) -> Styled:
    return Styled(value, "" if value is None else "yellow" if value in OPEN else _COLOURS.get(value, "red"))


def show_turn(outcomes: Sequence[Outcome]) -> None:
    for position, outcome in enumerate(outcomes):
        if position:
            terminal.say()
        replayed = " (replayed)" if outcome.replayed and outcome.status not in OPEN else ""
        terminal.say(status(outcome.status), "  ", shorten(outcome.tool, 64), "  ", outcome.reference, replayed)
        for name, text in _answer(outcome).items():
            terminal.say("  ", Styled(f"{name}: ", "dim"), shorten(text, 2000))
        if outcome.pruned:
            terminal.say("  ", Styled("pruned: ", "dim"), _PRUNED)


def call_row(outcome: Outcome) -> list[object]:
    tool, principal, request = (shorten(name, 40) for name in (outcome.tool, outcome.principal, outcome.request_id))
    return [outcome.reference, status(outcome.status), tool, principal, outcome.created_at, request]


def show_call(outcome: Outcome, rule: str | None) -> None:
    terminal.details(
        {
            "reference": outcome.reference,
            "status": status(outcome.status),
            "tool": outcome.tool,
            "arguments": None if outcome.arguments is None else compact(outcome.arguments),
            **_answer(outcome),
            "related": outcome.related,
            "rule": rule and f"{outcome.rule_id}: {rule}",
            "principal": outcome.principal,
            "tenant": outcome.tenant,
            "request": outcome.request_id,
            "turn": outcome.turn,
            "call ID": outcome.call_id,
            "labels": compact(outcome.labels) if outcome.labels else None,
            "attempts": outcome.attempts,
            "created": outcome.created_at,
            "started": outcome.started_at,
            "finished": outcome.finished_at,
            "pruned": _PRUNED if outcome.pruned else None,
        }
    )


def show_trail(events: Iterable[Event]) -> None:
    terminal.table(
        ["Time", "Event", "Status", "Detail"],
        ((event.at, event.kind, status(event.status), _detail(event)) for event in events),
    )


def advise(client: "Client", outcomes: Sequence[Outcome]) -> None:
    """Give the operator the command that each call is waiting for, or lacked."""
    from executor import obstacles

    unsettled = [one.reference for one in outcomes if one.status in OPEN or one.status is Status.UNKNOWN]
    advice: list[Iterator[str]] = []
    with suppress(DatabaseUnavailable):  # the outcomes are printed already, and their exit code must follow
        advice += map(_remarks, obstacles.look_up(client.engine, unsettled).values())
    advice += (_advice(client, outcome) for outcome in outcomes)
    for lines in dict.fromkeys(map(tuple, advice)):
        if lines:
            terminal.note("", *lines)


def _advice(client: "Client", outcome: Outcome) -> Iterator[str]:
    if outcome.status is Status.AWAITING_APPROVAL:
        yield "A person must approve or deny it:"
        yield f"  executor calls approve {outcome.reference} --reason TEXT"
    elif outcome.status is Status.UNKNOWN:
        yield "If it stays unknown, find out whether it happened, and then run one of these:"
        for ending in (Status.SUCCEEDED, Status.FAILED):
            yield f"  executor calls resolve {outcome.reference} --as {ending} --reason TEXT"
    elif outcome.error and outcome.error.code == "unknown_tool" and outcome.tool in client.engine.catalog.tools:
        yield "Your application has this tool now. Restart any older worker, then send it under a new request ID."
    elif outcome.error and outcome.error.code == "no_rule":
        rules = client.policy.rules()
        near = [rule for rule in rules if rule.decision != "deny" and rule.covers(outcome.principal, outcome.tool)]
        if any(rule.when is None for rule in near):
            yield "No rule allowed it then, and one covers it now. Send it again under a new request ID."
            return
        if near:  # the denial may be just what these were written for
            yield "No rule allowed it. These cover it, but only when their conditions hold:"
            yield from (f"  rule {rule.id}: {rule}" for rule in near[:_MOST_RULES])
            yield "To allow every such call, whatever those conditions say:"
        else:
            yield "No rule allowed it. Add this one, then send it again under a new request ID:"
        yield f"  {allowing_command(outcome.principal, outcome.tool)}"


def _remarks(standing: "Standing") -> Iterator[str]:
    pause = standing.pause
    if standing.is_retried:
        yield "Workers are still trying it again with its key, so it may yet settle by itself."
    if pause and pause.after_loss:
        yield f"Every side effect is held. {HOLD_STEPS}"
    elif pause:
        yield f"Its tool is paused, by {pause.actor}: {pause.reason}"
        yield f"  {resuming_command(pause.tool)}"
    elif standing.obstacle and standing.obstacle.pause:
        yield f"It waits behind {standing.obstacle.call.ref}, whose tool is paused. See `executor pauses`."


def resuming_command(pattern: str) -> str:
    return shlex.join(["executor", "resume", *["--"] * pattern.startswith("-"), pattern])


def allowing_command(principal: str, tool: str) -> str:
    """It allows those two names alone, even if one holds a wildcard."""
    names = ["--principal", escape(principal), "--tool", escape(tool)]
    return shlex.join(["executor", "policy", "add", *names, "--decision", "allow"])


def _answer(outcome: Outcome) -> dict[str, str]:
    label = "note" if for_outcomes([outcome], waited=True) is Exit.OK else "error"
    shown = {label: f"{outcome.error.message} ({outcome.error.code})"} if outcome.error else {}
    if outcome.result is not None or (outcome.status is Status.SUCCEEDED and not outcome.pruned):
        shown["result"] = compact(outcome.result)
    return shown


def _detail(event: Event) -> str:
    attempt = f"attempt {event.attempt}" if event.attempt else None
    rule = f"rule {event.rule_id}: {event.rule}" if event.rule else None
    return "; ".join(filter(None, (event.actor and f"by {event.actor}", attempt, event.code, event.reason, rule)))
