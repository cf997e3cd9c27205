"""Where a value ends in text: a string, a bracketed value, a word, a line or a header. All in linear time."""

import re
from functools import lru_cache

QUOTE = r"""\\{0,15}["']"""  # behind the backslashes of up to four levels of JSON

_NEXT_NAME = r"[\w.\[\]%-]{1,40}+="
# A backslash or a quote that does not close the string around the value.
_INSIDE = r"""\\++(?!["'])|\\*+["'](?=[\w!@#$%^*+=~?(-])"""
_NEXT_SETTING = rf"{_NEXT_NAME}|[\w-]{{1,40}}+: "
WORD = re.compile(rf"""(?:[^\s"'&;,<\\]++|{_INSIDE}|<(?=\w)|[&;,](?!{_NEXT_NAME}|[\s"'])| (?=[0-9]{{4}}\b))*+""")
LINE = re.compile(rf"""(?:[^\r\n"'\\ ]++|{_INSIDE}| (?!{_NEXT_SETTING}))*+""")
WHOLE_LINE = re.compile(rf"(?:[^\r\n ]++| (?!{_NEXT_SETTING}))*+")  # where no string is around it, so no quote ends it
HEADER = re.compile(rf"""(?:[^\r\n"'\\=]++|=\\*+"[^"\\\r\n,}}\]]++\\*+"|=|{_INSIDE})*+""")
SCALAR = re.compile(r"[^\s,)\]}\\]*+")
_DEEPEST = 16


def lowered(text: str) -> str:
    """Return the text in lower case with every position unchanged. Only the dotted capital I would grow."""
    return text.replace("\u0130", "i").lower()


def end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    """Return where a match that starts here ends, or the start if there is none."""
    match = pattern.match(text, at)
    return match.end() if match else at


@lru_cache(maxsize=32)
def string(quote: str) -> re.Pattern[str]:
    """Match a string's content, up to its closing quote or that of a string around it.

    Where a quote stands behind n backslashes, an escaped backslash takes 2n + 2 and an escaped quote 2n + 1.
    """
    mark, escapes = quote[-1], len(quote) - 1
    return re.compile(
        rf"(?:[^\\{mark}]++|\\++(?!{mark})|\\*+{mark}(?=\w)"
        rf"|(?:\\{{{2 * escapes + 2}}})++|\\{{{2 * escapes + 1}}}{mark})*+"
    )


@lru_cache(maxsize=16)
def brackets(escapes: int) -> re.Pattern[str]:
    """Match a balanced value whose double quotes stand behind so many backslashes."""
    quotes = ("\\" * escapes + '"', "'")
    strings = "|".join(f"{re.escape(quote)}{string(quote).pattern}{re.escape(quote)}" for quote in quotes)
    pattern = "(?!)"
    for _ in range(_DEEPEST):
        pattern = rf"""[\[{{(](?:[^\[\]{{}}()"'\\]++|{strings}|\\++["']?|{pattern})*+[\]}})]"""
    return re.compile(pattern)


def block_end(text: str, view: str, at: int) -> int:
    """Return the end of a YAML block: the lines indented at least as far as its first, within the string around it."""
    first = view[at : at + 80]
    end = end_of(_block(len(first) - len(first.lstrip(" "))), view, at)
    if text[at - 1] == view[at - 1]:
        return end
    line_break = text[max(at - 5, 0) : at - 1]  # an escaped one, whose backslashes tell how deep the string lies
    escapes = len(line_break) - len(line_break.rstrip("\\"))
    return string("\\" * (escapes - 1) + '"').match(text, at, end).end()  # type: ignore[union-attr]


@lru_cache(maxsize=81)
def _block(indent: int) -> re.Pattern[str]:
    start = f" {{{indent}}}" if indent else "[ -]"
    return re.compile(rf"[^\r\n]*+(?:[\r\n]++{start}[^\r\n]*+)*+")
