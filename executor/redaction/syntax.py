"""Where a value ends in text: a string, a bracketed value, a word, a line or a header. All in linear time."""

import re
from functools import cache, lru_cache
from typing import Any

import re2

from executor.regexes import compiled

QUOTE = r"""\\{0,15}["']"""  # behind the backslashes of up to four levels of JSON

_NEXT_NAME = r"[\w.\[\]%-]{1,40}+="
# A backslash or a quote that does not close the string around the value.
_INSIDE = r"""\\++(?!["'])|\\*+["'](?=[\w!@#$%^*+=~?(-])"""
_NEXT_SETTING = rf"{_NEXT_NAME}|[\w-]{{1,40}}+: "
WORD = compiled(rf"""(?:[^\s"'&;,<\\]++|{_INSIDE}|<(?=\w)|[&;,](?!{_NEXT_NAME}|[\s"'])| (?=[0-9]{{4}}\b))*+""")
LINE = compiled(rf"""(?:[^\r\n"'\\ ]++|{_INSIDE}| (?!{_NEXT_SETTING}))*+""")
WHOLE_LINE = compiled(rf"(?:[^\r\n ]++| (?!{_NEXT_SETTING}))*+")  # where no string is around it, so no quote ends it
HEADER = compiled(rf"""(?:[^\r\n"'\\=]++|=\\*+"[^"\\\r\n,}}\]]++\\*+"|=|{_INSIDE})*+""")
SCALAR = compiled(r"[^\s,)\]}\\]*+")
_DEEPEST = 16


def lowered(text: str) -> str:
    """Return the text in lower case with every position unchanged. Only the dotted capital I would grow."""
    return text.replace("\u0130", "i").lower()


def end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    """Return where a match that starts here ends, or the start if there is none."""
    match = pattern.match(text, at)
    return match.end() if match else at


@cache
def clue_set(*clues: str) -> Any:
    """Compile clues, in RE2 syntax, to be sought in one pass over UTF-8 bytes."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 64 << 20
    found = re2.Set.SearchSet(options)
    for clue in clues:
        found.Add(clue.encode())
    found.Compile()
    return found


def quote_around(text: str, view: str, edge: int) -> str:
    """Return the quote of the string in which a line starts after `edge`, or nothing if it is in none."""
    if text[edge] in "\r\n" or view[edge] not in "\n\"'":
        return ""
    before = text[max(edge - 15, 0) : edge]
    escapes = len(before) - len(before.rstrip("\\"))
    if view[edge] != "\n":
        return "\\" * escapes + text[edge]
    # The backslashes of an escaped line break tell how deep the string lies, once those of the line above are gone.
    return "\\" * ((escapes & -escapes) - 1) + ('"' if text.find('"', edge, edge + 4096) >= 0 else "'")


@lru_cache(maxsize=64)
def line(quote: str, until: str = _NEXT_SETTING) -> re.Pattern[str]:
    """Match the rest of a line inside a string, whatever quotes it holds. `until` ends it early, after a space."""
    mark, escapes = quote[-1], len(quote) - 1
    return compiled(
        rf"(?:[^\\{mark}\r\n ]++| (?!{until or '(?!)'})|\\{{{2 * escapes + 2}}}|\\{{{2 * escapes + 1}}}{mark}"
        rf"|\\*+{mark}(?=\w)|\\++[^nr{mark}\r\n])*+"
    )


@lru_cache(maxsize=32)
def string(quote: str) -> re.Pattern[str]:
    """Match a string's content, up to its closing quote or that of a string around it.

    Where a quote stands behind n backslashes, an escaped backslash takes 2n + 2 and an escaped quote 2n + 1.
    """
    mark, escapes = quote[-1], len(quote) - 1
    return compiled(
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
    return compiled(pattern)


def block_end(text: str, view: str, at: int) -> int:
    """Return the end of a YAML block: the lines indented at least as far as its first, within the string around it."""
    first = view[at : at + 80]
    end = end_of(_block(len(first) - len(first.lstrip(" "))), view, at)
    if text[at - 1] == view[at - 1]:
        return end
    return string(quote_around(text, view, at - 1)).match(text, at, end).end()  # type: ignore[union-attr]


@lru_cache(maxsize=81)
def _block(indent: int) -> re.Pattern[str]:
    start = f" {{{indent}}}" if indent else "[ -]"
    return compiled(rf"[^\r\n]*+(?:[\r\n]++{start}[^\r\n]*+)*+")
