"""Data to standard output and remarks to standard error. No text that passes through here can steer a terminal."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import typer

from executor.errors import InvalidRequest

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_UNWRAPPED = 1_000_000  # the width of a pipe, where a wrapped line would defeat grep
_reserved: TextIO | None = None


class Styled(NamedTuple):
    value: object
    style: str


def output() -> TextIO:
    return _reserved or sys.stdout


@contextmanager
def output_reserved() -> Iterator[None]:
    """Send to standard error whatever the user's code prints, or its subprocesses do: it would spoil our data."""
    global _reserved
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="utf-8") as _reserved:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            sys.stdout.flush()
            os.dup2(_reserved.fileno(), 1)
            _reserved = None


def plain(value: object) -> str:
    """One line, with each control, direction or invisible character spelled out."""
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def note(*lines: str) -> None:
    for line in lines:
        print(plain(line), file=sys.stderr, flush=True)


def confirm(question: str, otherwise: str) -> None:
    """Raises unless the answer is yes."""
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        note("")
        agreed = False
    if not agreed:
        raise InvalidRequest(f"{otherwise} Answer y, or pass --yes.", code="not_confirmed")


def say(*parts: object) -> None:
    """One line of output."""
    _console().print(_text(list(parts)), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2), file=output(), flush=True)


def print_json_list(items: Iterable[Any]) -> None:
    """An item a line, as they come, so that memory stays flat."""
    separator = "["
    for item in items:
        output().write(f"{separator}\n{json.dumps(item)}")
        separator = ","
    print("[]" if separator == "[" else "\n]", file=output(), flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, headed: bool = True, spare: int = 0) -> None:
    """The first column, which people copy, never wraps. The last `spare` are left out if they would not fit."""
    from rich.table import Table

    console, cells = _console(), [list(map(_text, row)) for row in rows]
    widths = [max(len(name), *(row[place].cell_len for row in cells), 0) + 2 for place, name in enumerate(headings)]
    kept = len(headings)
    while kept > len(headings) - spare and sum(widths[:kept]) - 2 > console.width:
        kept -= 1
    grid = Table(box=None, pad_edge=False, show_header=headed, header_style="bold")
    for position, heading in enumerate(headings[:kept]):
        grid.add_column(heading, no_wrap=position == 0, overflow="fold")
    for row in cells:
        grid.add_row(*row[:kept])
    with console.capture() as drawn:
        console.print(grid)
    print(*map(str.rstrip, drawn.get().splitlines()), sep="\n", file=output(), flush=True)


def details(fields: dict[str, object]) -> None:
    """Names beside their values. Empty ones are left out."""
    rows = [(Styled(name, "bold"), value) for name, value in fields.items() if value not in (None, "")]
    table(["", ""], rows, headed=False)


@contextmanager
def progress(doing: str, total: int | None = None, *, beside_output: bool = False) -> Iterator[Callable[[int], None]]:
    """A bar or a spinner while standard error is a terminal. Yields the function that counts what is done."""
    if not sys.stderr.isatty() or (beside_output and output().isatty()):
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    counted = [bars.BarColumn(), bars.MofNCompleteColumn()] if total or beside_output else []
    columns = [bars.SpinnerColumn(), bars.TextColumn(doing, markup=False), *counted, bars.TimeElapsedColumn()]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as shown:
        task = shown.add_task(doing, total=total)
        yield lambda done: shown.advance(task, done)


def _text(value: object) -> "Text":
    from rich.text import Text

    if isinstance(value, list):
        return Text.assemble(*map(_text, value))
    return Text(plain(value.value), value.style) if isinstance(value, Styled) else Text(plain(value))


def _console() -> "Console":
    from rich.console import Console

    return Console(file=output(), width=None if output().isatty() else _UNWRAPPED)
