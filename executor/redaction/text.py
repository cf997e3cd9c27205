"""Finds the secrets in one text: a single pass looks for clues, and only the finders with a clue run."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import re2

from executor.errors import ConfigurationError
from executor.redaction import assignments, calls, disguises, neighbours, quoted_csv, tables
from executor.redaction.names import Kind
from executor.redaction.shapes import JWTS, SHAPES
from executor.redaction.spans import REDACTED, Span, bounded
from executor.redaction.syntax import clue_set, lowered
from executor.regexes import compiled

_MOST_DISGUISES = 2  # one inside another

# Clues are numbered in this order: shapes, assignments, calls, tables, quoted CSV, forms, disguises.
_ASSIGNED = len(SHAPES)
_CALLED, _TABLED, _QUOTED, _FIRST_FORM = range(_ASSIGNED + 1, _ASSIGNED + 5)
_DISGUISED = _FIRST_FORM + len(neighbours.FORMS)
_NAME_BACKWARDS = compiled(r"""["']?\\*+ ?[:=] ?["']?\\*+([\w.-]++)""")


@cache
def _clue_set() -> Any:
    named = (assignments.CLUE, calls.CLUE, tables.CLUE, quoted_csv.CLUE, *neighbours.CLUES)
    return clue_set(*(shape.clue for shape in SHAPES), *named, disguises.CLUE)


def _clues(text: str) -> list[int] | None:
    """Return the built-in finders that may find something. A text with no clue has no part with one."""
    found: list[int] | None = _clue_set().Match(text.encode("utf-8", "replace"))
    return found


def secrets(text: str, own_names: tuple[str, ...], kind_of: Callable[[str], Kind], depth: int = 0) -> list[Span]:
    """Return the spans that the built-in shapes, the built-in names and a user's own names find."""
    view = _unbroken(text) if "\\" in text else text
    found = _clues(view)
    mentioned = bool(own_names) and _mentions(view, own_names)
    if not found and not mentioned:
        return []
    spans: list[Span] = []
    if mentioned:  # a user's names are in no clue, so every finder that goes by name must look
        found = sorted({*(found or ()), *range(_ASSIGNED, _DISGUISED + 1)})
    for clue in found or ():
        if clue < _ASSIGNED:
            shaped = SHAPES[clue].find(view)
            spans += bounded(_unless_wanted(shaped, view, kind_of) if SHAPES[clue] is JWTS else shaped)
        elif clue == _ASSIGNED:
            named = assignments.Assignments(text, view, kind_of).find(own_names if mentioned else ())
            spans += bounded(named)
        elif clue == _CALLED:
            spans += bounded(calls.find(text, view, kind_of))
        elif clue == _TABLED:
            spans += bounded(tables.find(text, view, kind_of, own_names if mentioned else ()))
        elif clue == _QUOTED:
            spans += bounded(quoted_csv.find(text, kind_of))
        elif clue < _DISGUISED:
            spans += bounded(neighbours.find(neighbours.FORMS[clue - _FIRST_FORM], text, view, kind_of))
        elif depth < _MOST_DISGUISES:
            again = partial(secrets, own_names=own_names, kind_of=kind_of, depth=depth + 1)
            spans += disguises.find_behind(text, again)
    return spans


def _unless_wanted(spans: Iterable[Span], view: str, kind_of: Callable[[str], Kind]) -> Iterator[Span]:
    """Pass over what follows the name of a page token, or a name that the user keeps."""
    for span in spans:
        name = _NAME_BACKWARDS.match(view[max(span[0] - 80, 0) : span[0]][::-1])
        if not name or kind_of(name[1][::-1]) not in (Kind.CURSOR, Kind.KEPT):
            yield span


def may_hold_secret(text: str, own_names: tuple[str, ...]) -> bool:
    """Say whether `secrets` could find anything in this text or a part of it."""
    return "\\" in text or bool(_clues(text)) or bool(own_names and _mentions(text, own_names))


def _mentions(text: str, own_names: tuple[str, ...]) -> bool:
    squashed = lowered(text)
    for separator in "-_. ":
        squashed = squashed.replace(separator, "")
    return any(name in squashed for name in own_names)


def _unbroken(text: str) -> str:
    """Blank the escaped line breaks of quoted text, at the same length, so that `\\n` is no part of the next word."""
    if '"' not in text and "'" not in text:
        return text
    levels = ("\\" * 4, "\\" * 2, "\\") if "\\\\" in text else ("\\",)
    for escapes in levels:
        for letter, blank in (("n", "\n"), ("r", "\n"), ("t", "\t")):
            text = text.replace(escapes + letter, blank * (len(escapes) + 1))
    for bar in tables.BARS if "u25" in text else ():  # and a table's bars are bars again
        for escape in (f"{level}u{ord(bar):04x}" for level in levels):
            text = text.replace(escape, bar.ljust(len(escape)))
    return text


class Patterns:
    """A user's own regular expressions. They run on RE2, so that none can take more than linear time a match."""

    def __init__(self, patterns: Iterable[str]) -> None:
        options = re2.Options()
        options.log_errors = False
        self.compiled = []
        for number, pattern in enumerate((patterns,) if isinstance(patterns, str) else patterns, 1):
            if not isinstance(pattern, str):
                raise ConfigurationError(f"redaction pattern {number} must be text, not {type(pattern).__name__}")
            try:
                self.compiled.append(re2.compile(pattern, options))
            except (re2.error, UnicodeError) as error:
                why = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
                raise ConfigurationError(
                    f"redaction pattern {number} is not valid: {why}; use RE2 syntax, which has no look-around or "
                    "back-references"
                ) from None
            if self.compiled[-1].search("") is not None:
                raise ConfigurationError(f"redaction pattern {number} matches empty text; use + where it has *")

    def find(self, text: str) -> Iterator[Span]:
        """Yield every match."""
        readable = text.encode("utf-8", "replace").decode()  # RE2 refuses a lone surrogate; `?` keeps its place
        for pattern in self.compiled:
            found = (match.span() for match in pattern.finditer(readable))
            yield from bounded(((start, end, REDACTED) for start, end in found if start < end))
