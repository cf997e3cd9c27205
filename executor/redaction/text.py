"""Finds the secrets in one text: a single pass looks for clues, and only the finders with a clue run."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import accumulate
from typing import Any

import re2

from executor.errors import ConfigurationError
from executor.redaction import assignments, neighbours
from executor.redaction.names import STEMS, Kind
from executor.redaction.shapes import SHAPES
from executor.redaction.spans import REDACTED, Span, bounded
from executor.redaction.syntax import lowered

# Encoders write `"`, `=`, `&` and even letters as %22 or \u0022. Text with such a clue is searched again, decoded.
_ESCAPES = ("%", "\\u00")
_ENCODED_CLUE = (
    rf"(?i)(?:{'|'.join(STEMS)})[\w.-]*ESCAPE(?:2[0257d]|3[ade]|5[df])|ESCAPE(?:[46][1-9a-f]|[57][0-9a]|5f)"
    r"|ESCAPE3aESCAPE2fESCAPE2f\S*ESCAPE40|ESCAPE(?:2[027]|3[ad])(?:[a-z]{2,6}[_-]|eyJ|AKIA|AIza|[2-6]\d{12})"
)
_MOST_ENCODINGS = 2

# Clues are numbered in this order: shapes, stems, forms, escapes.
_FIRST_STEM = len(SHAPES)
_FIRST_FORM = _FIRST_STEM + len(STEMS)
_FIRST_ESCAPE = _FIRST_FORM + len(neighbours.FORMS)


@cache
def _clue_set() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 64 << 20
    clue_set = re2.Set.SearchSet(options)
    encoded = (_ENCODED_CLUE.replace("ESCAPE", re.escape(escape)) for escape in _ESCAPES)
    for clue in (*(shape.clue for shape in SHAPES), *assignments.CLUES, *neighbours.CLUES, *encoded):
        clue_set.Add(clue.encode())
    clue_set.Compile()
    return clue_set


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
    stems = list(own_names) if mentioned else []
    forms = set(neighbours.FORMS) if mentioned else set()
    for clue in found or ():
        if clue < _FIRST_STEM:
            spans += bounded(SHAPES[clue].find(view), len(text))
        elif clue < _FIRST_FORM:
            stems.append(STEMS[clue - _FIRST_STEM])
        elif clue < _FIRST_ESCAPE:
            forms.add(neighbours.FORMS[clue - _FIRST_FORM])
        elif depth < _MOST_ENCODINGS:
            again = partial(secrets, own_names=own_names, kind_of=kind_of, depth=depth + 1)
            spans += _encoded_secrets(text, _ESCAPES[clue - _FIRST_ESCAPE], again)
    for form in forms:
        spans += bounded(neighbours.find(form, text, view, kind_of), len(text))
    if stems:
        spans += bounded(assignments.Assignments(text, view, kind_of).find(stems), len(text))
    return spans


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
    for escapes in ("\\" * 4, "\\" * 2, "\\"):
        for letter, blank in (("n", "\n"), ("r", "\n"), ("t", "\t")):
            text = text.replace(escapes + letter, blank * (len(escapes) + 1))
    return text


@cache
def _decoding(escape: str) -> tuple[re.Pattern[str], dict[str, str]]:
    digits = "0123456789abcdefABCDEF"
    characters = {high + low: chr(int(high + low, 16)) for high in "234567" for low in digits}
    return re.compile(f"{re.escape(escape)}([2-7][{digits}])"), characters


def _encoded_secrets(text: str, escape: str, find: Callable[[str], list[Span]]) -> list[Span]:
    pattern, characters = _decoding(escape)
    pieces = pattern.split(text)
    pieces[1::2] = map(characters.__getitem__, pieces[1::2])
    spans = find("".join(pieces))
    plain_before = list(accumulate(map(len, pieces[:-1:2]))) if spans else []

    def original(position: int) -> int:
        escapes = bisect_left(range(len(plain_before)), position, key=lambda index: plain_before[index] + index)
        return position + escapes * (len(escape) + 1)

    return [(original(start), original(end), REDACTED) for start, end, _ in spans]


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
            yield from bounded(((start, end, REDACTED) for start, end in found if start < end), len(text))
