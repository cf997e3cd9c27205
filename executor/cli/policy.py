"""`policy`: edit and question the policy table."""

from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from executor.cli import inputs, loading, options, terminal, views
from executor.cli.terminal import Styled

if TYPE_CHECKING:
    from executor import Client
    from executor.policy import Rule
    from executor.policy.doubts import Schemas

group = typer.Typer(help="Edit and question the policy table.", no_args_is_help=True)

_PAST_ANY_POLICY = 16 * 1024 * 1024  # bytes; the file's reader has the real limit, and names it
_COLOURS = {"allow": "green", "approve": "yellow", "deny": "red"}


@group.command()
def add(
    principal: Annotated[str, Option(metavar="GLOB", help="Who, such as support-bot or 'billing-*'.")],
    tool: Annotated[str, Option(metavar="GLOB", help="Which tools.")],
    decision: Annotated[Literal["allow", "deny", "approve"], Option(help="What becomes of such a call.")],
    when: Annotated[str | None, Option(metavar="CEL", help="A condition on args, principal, tenant, context.")] = None,
    limit: Annotated[str | None, Option(metavar="N", help="A budget: at most this many calls, or this sum.")] = None,
    per: Annotated[str | None, Option(metavar="DURATION", help="The budget's rolling window, such as 1h.")] = None,
    sum_: Annotated[str | None, Option("--sum", metavar="ARG", help="Sum this argument; don't count calls.")] = None,
    by: Annotated[str | None, Option(metavar="context.NAME", help="Keep a budget for each value of this.")] = None,
    over: Annotated[Literal["deny", "approve"] | None, Option(help="Past the budget. Default: deny.")] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="Why the rule exists.")] = None,
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Add a rule, unless an equal one is in force."""
    from executor.policy.doubts import doubts

    more = {"when": when, "limit": limit, "per": per, "sum": sum_, "by": by, "over": over, "note": note}
    with loading.client(app) as client:
        before = client.policy.rules()
        rule = client.policy.add(principal=principal, tool=tool, decision=decision, actor=inputs.actor(actor), **more)
        terminal.note(*(f"Warning: {doubt}" for _, doubt in doubts(rule, known_tools(client))))
        _show("Already in force as" if rule in before else "Added", rule, as_json)


@group.command("list")
def list_(
    toml: Annotated[bool, Option("--toml", help="Print the file that `policy apply` reads.")] = False,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Show the rules in force."""
    from executor.policy import file

    if toml and as_json:
        raise typer.BadParameter("choose one of the two.", param_hint="--toml and --json")
    with loading.client(app) as client:
        rules = client.policy.rules()
        if toml:
            terminal.output().write(file.dump(rules))
        elif as_json:
            terminal.print_json([_described(rule) for rule in rules])
        elif rules:
            terminal.table(["ID", "Decision", "Principal", "Tool", "When", "Budget", "Note"], map(_row, rules))
        else:
            terminal.say("There are no rules, so every call is denied. Add one with `executor policy add`.")


@group.command()
def remove(
    rule_id: Annotated[int, Argument(metavar="ID", help="The rule's ID in `policy list`.")],
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Remove a rule. Calls that have not started lose it too."""
    with loading.client(app) as client:
        _show("Removed", client.policy.remove(rule_id, actor=inputs.actor(actor)), as_json)


@group.command()
def apply(
    path: Annotated[str, Argument(metavar="FILE", help="A TOML file of [[rule]] tables; - is standard input.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Show the difference, and change nothing.")] = False,
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Make a file's rules the whole policy, all or nothing."""
    from executor.policy import file

    typed_in = Path.cwd()  # an application given by its path is loaded in its own folder
    with loading.client(app) as client:
        wanted = _read_rules(client, path, typed_in)
        if dry_run:
            added, removed = file.diff(client.policy.rules(), wanted)
        else:
            added, removed = client.policy.replace(wanted, actor=inputs.actor(actor))
        if as_json:
            changes = {"added": list(map(_described, added)), "removed": list(map(_described, removed))}
            terminal.print_json(changes | {"applied": not dry_run})
            return
        for sign, colour, rules in (("-", "red", removed), ("+", "green", added)):
            for rule in rules:
                terminal.say(Styled(f"{sign} {rule}", colour))
        if not (added or removed):
            terminal.say("The policy already matches the file.")
        elif dry_run:
            terminal.say(f"Would add {len(added)} and remove {len(removed)}. Nothing was changed.")
        else:
            terminal.say(f"Added {len(added)} and removed {len(removed)}.")


@group.command()
def explain(
    principal: Annotated[str, Option(metavar="NAME", help="Who would call.")],
    tool: Annotated[str, Option(metavar="NAME", help="Which tool.")],
    args: Annotated[
        str | None, Option("--args", "--arguments", metavar="JSON", help="Its arguments, as a JSON object.")
    ] = None,
    tenant: options.Tenant = None,
    context: options.Context = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Say which rule would decide a call, and why. Nothing runs."""
    with loading.client(app) as client:
        explanation = client.policy.explain(
            principal=principal,
            tool=tool,
            arguments=inputs.json_object("--args", args, client.settings.limits),
            tenant=tenant,
            context=inputs.json_object("--context", context, client.settings.limits),
        )
        if as_json:
            terminal.print_json(explanation.to_dict())
            return
        verdict = explanation.verdict
        terminal.say(Styled(verdict.decision, _COLOURS[verdict.decision]), f": {verdict.reason}.")
        for finding in explanation.findings:
            mark = "decides" if finding.rule is verdict.rule else "matches" if finding.matched else "no match"
            terminal.say(f"  rule {finding.rule.id}, {finding.rule}")
            terminal.say("    ", Styled("error" if finding.matched is None else mark, "bold"), f": {finding.why}")
        for rule in verdict.budgets if verdict.decision != "deny" else ():
            terminal.say(f"It must also fit the budget of rule {rule.id} when it starts.")
        if args is None and any(finding.matched is None for finding in explanation.findings):
            terminal.note("No arguments were given. If a condition reads them, add --args JSON.")
        if (known := known_tools(client)) and tool not in known:
            near = get_close_matches(tool, known, n=1)
            terminal.note(
                f"No known tool is named {tool}. " + (f"Did you mean {near[0]}?" if near else "See `executor tools`.")
            )
        elif not explanation.findings:
            terminal.note("No rule covers this principal and tool. To allow it:")
            terminal.note(f"  {views.allowing_command(principal, tool)}")


def _read_rules(client: "Client", path: str, typed_in: Path) -> list["Rule"]:
    from executor.policy import file

    data = inputs.read_file(path, _PAST_ANY_POLICY, typed_in)
    rules, doubts = file.load(data, source="standard input" if path == "-" else path, known_tools=known_tools(client))
    terminal.note(*(f"Warning: {doubt}" for doubt in doubts))
    return rules


def known_tools(client: "Client") -> "Schemas":
    catalog = client.engine.catalog
    return {listing.name: listing.parameters for listing in (*catalog.published().values(), *catalog.own())}


def _show(done: str, rule: "Rule", as_json: bool) -> None:
    if as_json:
        terminal.print_json(_described(rule))
    else:
        terminal.say(f"{done} rule {rule.id}: {rule}")


def _described(rule: "Rule") -> dict[str, Any]:
    return {"id": rule.id, **rule.fields()}


def _row(rule: "Rule") -> list[object]:
    decision = Styled(rule.decision, _COLOURS[rule.decision])
    return [rule.id, decision, rule.principal, rule.tool, rule.when, rule.budget, rule.note]
