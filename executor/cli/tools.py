"""`tools`."""

from typing import Annotated

from typer import Option

from executor.calls import Format
from executor.cli import loading, options, terminal


def tools(
    format: Annotated[Format | None, Option(help="Print this provider's definitions, as JSON.")] = None,
    principal: Annotated[str | None, Option(metavar="NAME", help="Only those that this principal could call.")] = None,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """List your tools or, with no application, the workers'."""
    with loading.client(app) as client:
        if format:
            terminal.print_json(client.definitions(format, principal=principal))
            return
        listings = client.listings(principal=principal)
        if as_json:
            fields = ("name", "description", "effect", "queue", "parameters")
            terminal.print_json([{field: getattr(one, field) for field in fields} for one in listings])
        elif listings:
            rows = (
                (one.name, one.effect, ", ".join(one.parameters.get("properties", ())), one.description.split("\n")[0])
                for one in listings
            )
            terminal.table(["Tool", "Effect", "Arguments", "Description"], rows)
        elif principal is not None:
            terminal.say(f"No rule lets {principal} call a known tool.")
        else:
            terminal.say("No tool is known. Name your application with --app, or start a worker.")
