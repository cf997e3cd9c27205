"""What encoders, terminals and editors put in a secret's way: `%3D`, `\\u0022`, `&quot;`, colours, bold, curly quotes.

Text with such a clue is searched a second time without them, and what is found there is traced back to the original.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate, chain, repeat

from executor.redaction.names import STEMS
from executor.redaction.spans import REDACTED, Span
from executor.regexes import compiled

_HEX = "0123456789abcdefABCDEF"
_CODES = {high + low: chr(int(high + low, 16)) for high in "234567" for low in _HEX}
_MARKS = {
    **dict.fromkeys(("&quot;", "&#34;", "&#034;", "&#x22;", "\u201c", "\u201d"), '"'),
    **dict.fromkeys(("&apos;", "&#39;", "&#039;", "&#x27;", "\u2018", "\u2019"), "'"),
    **dict.fromkeys(("\xa0", "&nbsp;"), " "),
    "\uff1a": ":",
    "\uff1d": "=",
}
_LEVELS = ("\\", "\\" * 2, "\\" * 4)  # of JSON around an escape
_MARKS |= {f"{level}u{ord(mark):04x}": plain for mark, plain in _MARKS.items() if len(mark) == 1 for level in _LEVELS}
_MEANINGS = _MARKS | {escape + code: char for escape in ("%", r"\u00") for code, char in _CODES.items()}
_COLOURS = (r"\x1b\[", r"\\\\{0,3}(?:u00|x)1b\[")
# Those with no meaning are dropped: a colour, Markdown's bold, and the first of the two quotes that CSV writes for one.
_DISGUISE = compiled(
    "|".join(
        (
            rf"(%[2-7][{_HEX}]|\\u00[2-7][{_HEX}]",
            *map(re.escape, _MARKS),
            *(colour + "[0-9;]{0,20}m" for colour in _COLOURS),
            r'\*\*|"(?:(?="\w)|(?<=\w")(?="))|\\"(?:(?=\\"\w)|(?<=\w\\")(?=\\")))',
        )
    )
)

_ESCAPE = r"(?:%|\\u00)"
_AFTER_NAME = "|".join((rf"{_ESCAPE}(?:2[0257d]|3[ade]|5[df])", r':?\*\*|""|\\"\\"', *map(re.escape, _MARKS)))
CLUE = "|".join(
    (
        rf"(?i)(?:{'|'.join(STEMS)})[\w.-]*(?:{_AFTER_NAME})",
        rf"{_ESCAPE}(?:[46][1-9a-f]|[57][0-9a]|5f)",
        rf"{_ESCAPE}3a{_ESCAPE}2f{_ESCAPE}2f\S*{_ESCAPE}40",
        rf"{_ESCAPE}(?:2[027]|3[ad])(?:[a-z]{{2,6}}[_-]|eyJ|AKIA|AIza|[2-6]\d{{12}})",
        *_COLOURS,
    )
)


def find_behind(text: str, find: Callable[[str], list[Span]]) -> list[Span]:
    """Return the spans of the text that hold what `find` finds once the disguises are off."""
    pieces = _DISGUISE.split(text)
    plain = pieces.copy()
    plain[1::2] = map(_MEANINGS.get, pieces[1::2], repeat(""))
    spans = find("".join(plain)) if len(pieces) > 1 else []
    if not spans:
        return []
    starts = list(accumulate(map(len, plain), initial=0))
    # A span's start is measured from the start of its piece, and its end from the end of its piece.
    edges = [(bisect_right(starts, start) - 1, bisect_left(starts, end)) for start, end, _ in spans]
    shift, length, counted = {}, 0, 0
    for piece in sorted(set(chain.from_iterable(edges))):
        length += len("".join(pieces[counted:piece]))
        shift[piece], counted = length - starts[piece], piece
    return [
        (start + shift[first], end + shift[last], REDACTED)
        for (start, end, _), (first, last) in zip(spans, edges, strict=True)
        if start < end
    ]
