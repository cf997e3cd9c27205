"""`audit`: read and export the trail."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import fields
from itertools import chain, islice
from typing import Annotated, Literal

import typer
from typer import Option

from executor.calls import Event, JsonObject
from executor.cli import inputs, loading, options, terminal, views

group = typer.Typer(help="Read and export the audit trail.", no_args_is_help=True)

_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


@group.command()
def show(reference: options.Reference, as_json: options.AsJson = False, app: options.App = None) -> None:
    """Show what happened to one call, oldest first."""
    with loading.client(app) as client:
        events = client.audit(reference)
        if as_json:
            terminal.print_json([event.to_dict() for event in events])
        else:
            views.show_trail(events)


@group.command()
def export(
    format: Annotated[Literal["jsonl", "csv"], Option(help="JSON Lines, or CSV for a spreadsheet.")] = "jsonl",
    reference: Annotated[str | None, Option(metavar="REF", help="Only this call's.")] = None,
    request_id: options.OfRequest = None,
    principal: options.OfPrincipal = None,
    tenant: options.OfTenant = None,
    tool: options.OfTool = None,
    label: options.OfLabels = None,
    since: options.Since = None,
    until: options.Until = None,
    after: Annotated[int | None, Option(min=0, metavar="CURSOR", help="Go on from an export's last cursor.")] = None,
    as_json: Annotated[bool, Option("--json", help="The same as --format jsonl.")] = False,
    app: options.App = None,
) -> None:
    """Stream events to standard output, oldest first."""
    if as_json and format == "csv":
        raise typer.BadParameter("choose one of the two.", param_hint="--format csv and --json")
    where = inputs.filters(request_id, principal, tenant, tool, label, since, until)
    where["reference"] = reference
    with loading.client(app) as client, terminal.progress("Exporting", beside_output=True) as advance:

        def rows() -> Iterator[JsonObject]:
            for event in client.events(after=after, **where):
                advance(1)
                yield event.to_dict()

        if format == "csv":
            _write_csv(rows())
        else:
            terminal.output().writelines(json.dumps(row) + "\n" for row in rows())


def _write_csv(rows: Iterator[JsonObject]) -> None:
    first = list(islice(rows, 1))  # a failure must not leave a header that passes for an empty trail
    writer = csv.writer(terminal.output(), quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(field.name for field in fields(Event))
    writer.writerows(map(_cell, row.values()) for row in chain(first, rows))


def _cell(value: object) -> str:
    """An apostrophe goes before whatever a spreadsheet would take for a formula.

    That includes one after a semicolon, where the spreadsheets of many countries start a new cell.
    """
    return _FORMULA.sub(r"\1'", terminal.plain(value))
