"""Secrets in CSV whose header is quoted, as many exports write it. A quoted cell may span lines."""

import re
from collections.abc import Callable, Iterator

from executor.redaction.names import HIDDEN, Kind
from executor.redaction.spans import REDACTED, Span
from executor.regexes import compiled

CLUE = r'"[,;]"[^"\n]*"\r?\n'

_HEADER = compiled(r'^\ufeff?((?:"[^"\n]{0,64}+"[,;])++"[^"\n]{0,64}+")\r?\n', re.MULTILINE)
_CELLS = {divider: compiled(rf'(?:"((?:[^"]|"")*+)"|([^{divider}\r\n]*+))({divider}|\r?\n|\Z)') for divider in ",;"}


def find(text: str, kind_of: Callable[[str], Kind]) -> Iterator[Span]:
    """Yield the cells under each secret name, until a blank line or one that is not CSV."""
    at = 0
    while header := _HEADER.search(text, at):
        at = header.end()
        parts = header[1].split('"')
        kinds = map(kind_of, parts[1::2])
        columns = {n for n, kind in enumerate(kinds) if kind in HIDDEN and kind is not Kind.UNLESS_COUNT}
        column = 0
        while columns and at < len(text) and (cell := _CELLS[parts[2]].match(text, at)):
            at, last = cell.end(), cell[3] != parts[2]
            if last and not column:
                break
            start, end = cell.span(2 if cell[1] is None else 1)
            if column in columns and start < end:
                yield start, end, REDACTED
            column = 0 if last else column + 1
