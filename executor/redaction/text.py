"""Finds the secrets in one text: a single pass looks for clues, and only the finders with a clue run."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import Any

import re2

from executor.errors import ConfigurationError
from executor.redaction import assignments
from executor.redaction.names import STEMS, Kind
from executor.redaction.shapes import SHAPES
from executor.redaction.spans import REDACTED, Span, bounded

# Encoders write `"`, `=`, `&` and even letters as \u0022 or %22. Text with such a clue is searched again, decoded.
_ESCAPE = r"(?:\\u00|%)"
_ENCODED_CLUE = (
    rf"(?i)(?:{'|'.join(STEMS)})[\w.-]*{_ESCAPE}(?:2[0257d]|3[ade]|5[df])|\\u00[4-7][0-9a-f]|%5f|%[46][1-9a-f]"
    rf"|%3a%2f%2f\S*%40|{_ESCAPE}(?:2[027]|3[ad])(?:[a-z]{{2,5}}[_-]|eyJ|AKIA|AIza|[2-6]\d{{12}})"
)
_ENCODED = re.compile(r"(%[2-7][0-9a-fA-F]|\\u00[2-7][0-9a-fA-F])")
_DECODED = {
    f"{prefix}{code:02{case}}": chr(code) for prefix in ("%", "\\u00") for code in range(32, 128) for case in "xX"
}
_MOST_ENCODINGS = 2


@cache
def _clue_set() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 64 << 20
    clue_set = re2.Set.SearchSet(options)
    for clue in (*(shape.clue for shape in SHAPES), *assignments.CLUES.values(), _ENCODED_CLUE):
        clue_set.Add(clue.encode())
    clue_set.Compile()
    return clue_set


def clues(text: str) -> list[int] | None:
    """Return the built-in finders that may find something. A text with no clue has no part with one."""
    found: list[int] | None = _clue_set().Match(text.encode("utf-8", "replace"))
    return found


def secrets(text: str, own_names: tuple[str, ...], kind_of: Callable[[str], Kind], depth: int = 0) -> list[Span]:
    """Return the spans that the built-in shapes, the built-in names and a user's own names find."""
    view = _unbroken(text)
    spans: list[Span] = []
    stems = list(own_names)
    for clue in clues(view) or ():
        if clue < len(SHAPES):
            spans += bounded(SHAPES[clue].find(view), len(text))
        elif clue < len(SHAPES) + len(STEMS):
            stems.append(STEMS[clue - len(SHAPES)])
        elif depth < _MOST_ENCODINGS:
            spans += _encoded_secrets(text, lambda decoded: secrets(decoded, own_names, kind_of, depth + 1))
    if stems:
        spans += bounded(assignments.find(text, view, stems, kind_of), len(text))
    return spans


def _unbroken(text: str) -> str:
    """Blank the escaped line breaks of quoted text, at the same length, so that `\\n` is no part of the next word."""
    if "\\" not in text or not ('"' in text or "'" in text):
        return text
    for escapes in ("\\" * 4, "\\" * 2, "\\"):
        for letter, blank in (("n", "\n"), ("r", "\n"), ("t", "\t")):
            text = text.replace(escapes + letter, blank * (len(escapes) + 1))
    return text


def _encoded_secrets(text: str, find: Callable[[str], list[Span]]) -> list[Span]:
    pieces = _ENCODED.split(text)
    decoded = pieces.copy()
    decoded[1::2] = map(_DECODED.__getitem__, pieces[1::2])
    spans = find("".join(decoded))
    if not spans:
        return spans
    ends, original_ends = list(accumulate(map(len, decoded))), list(accumulate(map(len, pieces)))

    def original(position: int) -> int:
        piece = bisect_left(ends, position)
        return original_ends[piece] - (ends[piece] - position)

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
