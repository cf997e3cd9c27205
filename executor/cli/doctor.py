"""`doctor`."""

from typing import Annotated

import typer
from typer import Option

from executor.cli import options, terminal
from executor.cli.exits import Exit
from executor.cli.terminal import Styled

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "dim"}


def doctor(
    strict: Annotated[bool, Option("--strict", help="Fail on a warning too.")] = False,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Check the database, schema, broker, workers and policy."""
    from executor.cli import checks

    with terminal.output_reserved():
        with terminal.progress("Checking"):
            findings = list(checks.examine(app))
        healthy = not any(one.state == "failed" or (strict and one.state == "warning") for one in findings)
        if as_json:
            terminal.print_json({"ok": healthy, "checks": [one._asdict() for one in findings]})
        else:
            rows = ((one.name, Styled(one.state, _COLOURS[one.state]), one.message) for one in findings)
            terminal.table(["Check", "State", "Finding"], rows)
    raise typer.Exit(Exit.OK if healthy else Exit.ERROR)
