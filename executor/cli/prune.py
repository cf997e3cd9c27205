"""`prune`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from executor.cli import inputs, loading, options, terminal

if TYPE_CHECKING:
    from executor.engine.admin.searches import Filters


def prune(
    older_than: Annotated[str | None, Option(metavar="DURATION", help="Only calls that ended this long ago.")] = None,
    principal: options.OfPrincipal = None,
    tenant: options.OfTenant = None,
    label: options.OfLabels = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask first.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Count them, and erase nothing.")] = False,
    actor: options.Actor = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Erase the arguments, results and labels of settled calls."""
    where: Filters = {"principal": principal, "tenant": tenant, "labels": inputs.labels(label)}
    with loading.client(app) as client:
        matched, erased = client.prunable(older_than=older_than, **where), 0
        if matched and not dry_run:
            terminal.note(
                f"This erases for good the arguments, results and labels of {_calls(matched)}.",
                "Their references, statuses and audit trails stay, and none can run again.",
            )
            if not yes:
                terminal.confirm("Erase them?", "Nothing was erased.")
            with terminal.progress("Erasing", matched) as advance:
                erased = client.prune(actor=inputs.actor(actor), older_than=older_than, progress=advance, **where)
        if as_json:
            terminal.print_json({"matched": matched, "erased": erased})
        else:
            terminal.say(f"Would erase {_calls(matched)}." if dry_run else f"Erased {_calls(erased)}.")


def _calls(count: int) -> str:
    return f"{count:,} settled call{'' if count == 1 else 's'}"
