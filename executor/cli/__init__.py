"""The `executor` command. Each command imports what it needs when it runs, so that `--help` and `parse` start fast."""

import sys
from collections.abc import Sequence

from executor.cli import terminal
from executor.cli.commands import root
from executor.cli.exits import Exit
from executor.errors import ExecutorError


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        root(arguments, prog_name="executor")
    except ExecutorError as error:
        terminal.note(*f"Error ({error.code}): {error.message}".split("\n"))
        sys.exit(Exit.ERROR)
