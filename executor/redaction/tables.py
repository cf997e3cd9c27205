"""Secrets in a table whose row or column has a secret name. Bars, tabs, runs of spaces or commas divide the cells."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator

from executor.redaction import stems, syntax
from executor.redaction.names import HIDDEN, STEMS, Kind
from executor.redaction.spans import REDACTED, Span
from executor.redaction.syntax import end_of
from executor.regexes import compiled

BARS = "|│┃║"
_REST = r"[\w-]{0,40}+(?: \(?\w{1,12}+\)?)?[`*:]{0,3}+"  # of a name, after its stem
_NAMED = rf"(?:{'|'.join(STEMS)})[\w-]*(?: \(?\w+\)?)?[`*:]*"
_DIVIDER = rf"(?:{'|'.join(map(re.escape, BARS))}|\t|  )"
CLUE = rf"(?i){_NAMED}(?: ?{_DIVIDER}|,\w| ?[\r\n]+---)|(?:\S *{_DIVIDER}+ *(?:\w+ )?|\w,)[\w.`*-]*{_NAMED} ?[\r\n]"

_AFTER_STEM = rf"{_REST}(?= ?[{BARS}\t\r\n]|  |,\w)"
_BAR = compiled(f"[{BARS}]")
_CELLS = {  # by divider; group 1 is a cell without its padding
    "|": compiled(rf"(?:^|[{BARS}])[ \t]*+((?:\\++\||[^{BARS} \t]|[ \t]++(?=[^{BARS}]))*+)"),
    "\t": compiled(r"(?:^|\t) *+([^\t]*+)"),
    "  ": compiled(r"(\S++(?: \S++)*+)"),
    ",": compiled(r'(?:^|,)((?:\\*+"[^"]*+")++|[^,]*+)'),
}
_RULE = compiled(r"(?:[ \t|:+=\u2500-\u257f-]++|\\++u25[0-7][0-9a-f])*+")
_HEADING = compiled(r"(?:[^\W\d][\w.-]{0,63}+(?: \(?\w{1,24}+\)?){0,2}|#)?")
_WORDS = compiled(r"\D*")
_USUAL_HEADING = compiled(r"(?i:value|name|user|username|owner|id|type|description|status|expires|created)")
_NO_SECRET = compiled(r"(?i:|-+|null|none|true|false|yes|no|str|string|text|(?:var)?char.{0,20}|int|integer|[=#] .*)")
_OPENING_BACKWARDS = compiled(r"""(["']\\*+)(?: ?[:\[(=,]|\Z)""")
_NAME_BACKWARDS = compiled(rf"""[\w.-]*+(?: [\w.-]++){{0,2}}(?=[`*]*+ ?(?:[{BARS}\s,"']|\Z))""")
_DIVIDED = compiled(rf"[{BARS}\t]|\S  |,\S|(?<![^\n\"']) \w++ ?[\r\n]++-")
_LINE = compiled(r"[^\r\n]*+")
_BREAK = compiled(r"\r?\n|\r|")
_ESCAPED_BREAK = compiled(r"(?:\\++r)?\\++n|")
_REACH = 2048  # how far a name may stand from the start of its row

Cell = tuple[int, int, str]  # start, end and content


def find(text: str, view: str, kind_of: Callable[[str], Kind], own_names: tuple[str, ...]) -> Iterator[Span]:
    """Yield the secret cells of each table, from the first row that has a secret name."""
    done = 0
    for ((at, end),) in stems.find(view, own_names, CLUE, _AFTER_STEM):
        if at < done:
            continue
        name = _NAME_BACKWARDS.match(view[max(at - 128, 0) : at][::-1])
        if name and _hides(kind_of(view[at - name.end() : end].strip(" `*:"))):
            start, quote = _row_start(text, view, max(at - _REACH, done), at)
            if _DIVIDED.search(view, start, end + 10):
                for first, last, _ in _Table(text, view, quote, kind_of).secrets(start):
                    done = max(done, last)
                    yield first, last, REDACTED
        if done <= at:
            done = end
            yield at, at, REDACTED


def _row_start(text: str, view: str, reach: int, at: int) -> tuple[int, str]:
    """Return where the row starts, and the quote of the string around it, if any."""
    start = max(view.rfind("\n", reach, at) + 1, reach)
    quote = syntax.quote_around(text, view, start - 1) if start else ""
    opening = None if quote else _OPENING_BACKWARDS.search(view[start:at][::-1])
    if opening and not _BAR.search(view, start, at - opening.start()):
        return at - opening.start(), opening[1][::-1]
    return start, quote


class _Table:
    """The lines from one row on, within the string that `quote` opened, if any."""

    def __init__(self, text: str, view: str, quote: str, kind_of: Callable[[str], Kind]) -> None:
        self._text, self._view, self._kind_of = text, view, kind_of
        self._line, self._break = (syntax.line(quote, ""), _ESCAPED_BREAK) if quote else (_LINE, _BREAK)

    def secrets(self, start: int) -> Iterator[Cell]:
        """Yield the secret cells. An empty one marks the end of a row that was read in vain."""
        lines = self._lines(start)
        _, first = next(lines)
        divider = "|" if _BAR.search(first) else next((one for one in ("\t", "  ") if one in first.strip()), ",")
        divider = "  " if divider == "," and "," not in first else divider
        head = _cells(divider, start, first)
        columns = self._named(head)
        if not columns:
            yield start + len(first), start + len(first), ""
            return
        bordered = divider == "|" and not head[0][2]
        wide = len(head) > 2 + 2 * bordered
        inside = len(_cells(divider, 0, self._above(start))) == len(head)  # so this is no header
        headed = all(_HEADING.fullmatch(cell[2]) for cell in head)
        fewest = 1 if len(head) == 1 else 2  # cells in a row; one, under a lone column as `psql` prints it
        rows, ruled = 0, False
        for at, line in lines:
            found = []
            if line.strip() and _RULE.fullmatch(line):
                ruled = ruled or not rows
            elif len(row := _cells(divider, at, line)) >= fewest and (fewest > 1 or (ruled and line[:1] == " ")):
                rows += 1
                if not inside and (headed or ruled or wide):
                    found += _secret(_under(head, columns, row, divider.isspace()))
                if divider != "," or not wide:
                    found += _secret(_beside(self._named(row), row))
            else:
                break
            yield from found or [(at + len(line), at + len(line), "")]
        a_header = headed and rows and not inside and (ruled or divider == "," or (wide and not bordered))
        heading = _WORDS if wide or divider == "," else _USUAL_HEADING  # of two cells, the second may yet be a value
        # Alone, `cat token | wc` and `user,password,email` are no tables.
        if rows or inside or bordered or divider.isspace():
            yield from (
                cell for cell in _secret(_beside(columns, head)) if not (a_header and heading.fullmatch(cell[2]))
            )
        yield start + len(first), start + len(first), ""

    def _lines(self, at: int) -> Iterator[tuple[int, str]]:
        while True:
            end = end_of(self._line, self._text, at)
            yield at, self._view[at:end]
            if (at := end_of(self._break, self._text, end)) == end:
                return

    def _above(self, start: int) -> str:
        """Return the line before the one that starts here, or the one before that if it is a rule."""
        ending = self._view[max(start - _REACH, 0) : start]
        gap = ending[len(ending.rstrip("\r\n")) :]
        if (
            not gap
            or self._text.count("\n", start - len(gap), start) + self._text.count("n", start - len(gap), start) > 1
        ):
            return ""
        *_, further, above = ["", *ending[: -len(gap)].rsplit(gap, 2)]
        return further if _RULE.fullmatch(above) else above

    def _named(self, row: list[Cell]) -> list[int]:
        return [n for n, cell in enumerate(row) if _HEADING.fullmatch(cell[2]) and _hides(self._kind_of(cell[2]))]


def _hides(kind: Kind) -> bool:
    return kind in HIDDEN and kind is not Kind.UNLESS_COUNT  # a column of `tokens` holds counts


def _cells(divider: str, at: int, line: str) -> list[Cell]:
    found = _CELLS[divider].finditer(" " + line if divider != "  " and not line[:1].isalnum() else line)
    at -= divider != "  " and not line[:1].isalnum()  # the space gives a leading divider an empty cell before it
    return [(at + cell.start(1), at + cell.end(1), cell[1].strip(" `*:")) for cell in found]


def _secret(cells: list[Cell]) -> list[Cell]:
    return [cell for cell in cells if not _NO_SECRET.fullmatch(cell[2])]


def _beside(named: list[int], row: list[Cell]) -> list[Cell]:
    """A name that leads its row speaks for all of it, and any other for the next cell."""
    if named and not any(cell[2] for cell in row[: named[0]]):
        return row[named[0] + 1 :]
    return [row[n + 1] for n in named if n + 1 < len(row)]


def _under(head: list[Cell], columns: list[int], row: list[Cell], spaced: bool) -> list[Cell]:
    """Where a row has more cells than the header, or blank ones that leave no trace, take all that could be meant."""
    extra = len(row) - len(head)
    before = min(extra, 0) if spaced else 0
    # Cell n may belong to any column from n - extra to n - before.
    nearest = ((n, bisect_left(columns, n - max(extra, 0))) for n in range(len(row)))
    return [row[n] for n, index in nearest if index < len(columns) and columns[index] <= n - before]
