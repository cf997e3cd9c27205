"""`pause`, `resume` and `pauses`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from executor.calls import Pause
from executor.cli import inputs, loading, options, terminal, views
from executor.cli.policy import known_tools

if TYPE_CHECKING:
    from executor import Client

Pattern = Annotated[str, Argument(metavar="GLOB", help="A tool's name, or a pattern in quotes such as 'refund_*'.")]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why. It goes in the audit trail.")]


def pause(
    tool: Pattern,
    reason: Reason = None,
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Keep the calls of some tools pending, in every process."""
    from executor.policy.patterns import matches

    with loading.client(app) as client:
        in_force = client.pause(tool, **_decision(actor, reason))
        if as_json:
            terminal.print_json_list(one.to_dict() for one in in_force)
        else:
            terminal.say(f"Paused {tool}. Calls that are running finish. To go on: {views.resuming_command(tool)}")
        if not any(matches(tool, name) for name in known_tools(client)):
            terminal.note(f"Warning: no known tool matches {tool}. See `executor tools`.")


def resume(
    tool: Pattern,
    reason: Reason = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask before ending a hold.")] = False,
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """End the pauses whose own pattern matches GLOB."""
    with loading.client(app) as client:
        _confirm_hold(client, tool, yes)
        ended = client.resume(tool, **_decision(actor, reason))
        if as_json:
            terminal.print_json_list(one.to_dict() for one in ended)
        else:
            terminal.say(f"Resumed {_patterns(ended)}.")
        if left := client.pauses():
            terminal.note(f"Still paused: {_patterns(left)}.")


def pauses(as_json: options.AsJson = False, app: options.App = None) -> None:
    """List the pauses in force."""
    with loading.client(app) as client:
        in_force = client.pauses()
        if as_json:
            terminal.print_json_list(one.to_dict() for one in in_force)
        elif in_force:
            rows = ((_patterns([one]), one.since, one.actor, one.reason) for one in in_force)
            terminal.table(["Tools", "Since", "By", "Reason"], rows)
        else:
            terminal.say("Nothing is paused.")
        if any(one.after_loss for one in in_force):
            terminal.note("", views.HOLD_STEPS)


def _confirm_hold(client: "Client", tool: str, yes: bool) -> None:
    from executor.ledger.access.pauses import ended_by
    from executor.ledger.reporting import resuming

    in_force = client.pauses()
    ending = ended_by(tool, in_force)
    if any(one.after_loss for one in ending):
        count = resuming.freed_effects(client.engine.database.run, tool, in_force)
        terminal.note(
            f"This resumes {_patterns(ending)}, and {count:,} pending side effect(s) will start.",
            "Any that ran in the time that the database lost will run again, unless you first resolve it.",
        )
        if not yes:
            terminal.confirm("Start them?", "Nothing was resumed.")


def _decision(actor: str | None, reason: str | None) -> dict[str, str]:
    return {"actor": inputs.actor(actor)} | ({} if reason is None else {"reason": reason})


def _patterns(found: Sequence[Pause]) -> str:
    return ", ".join(f"{one.tool} (the hold)" if one.after_loss else one.tool for one in found)
