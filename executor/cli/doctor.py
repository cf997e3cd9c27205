"""`doctor`."""

from typing import Annotated

import typer
from typer import Option

from executor.cli import options, terminal
from executor.cli.exits import Exit
from executor.cli.terminal import Styled

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "dim"}


def doctor(
    require_worker: Annotated[bool, Option("--require-worker", help="Fail unless a worker is live.")] = False,
    as_json: options.AsJson = False,
    app: options.App = None,
) -> None:
    """Check the database, schema, broker, workers, waiting calls, pauses and policy."""
    from executor.cli import checks

    with terminal.output_reserved():
        with terminal.progress("Checking"):
            findings = list(checks.examine(app, require_worker))
        healthy = not any(one.state == "failed" for one in findings)
        if as_json:
            terminal.print_json({"ok": healthy, "checks": [one._asdict() for one in findings]})
        else:
            rows = ((one.name, Styled(one.state, _COLOURS[one.state]), one.message) for one in findings)
            terminal.table(["Check", "State", "Finding"], rows)
    raise typer.Exit(Exit.OK if healthy else Exit.ERROR)
