"""Where a value ends in text: a string, a bracketed value, a word, a line or a header. All in linear time."""

import re
from functools import lru_cache

QUOTE = r"""\\{0,15}["']"""  # behind the backslashes of up to four levels of JSON

_NEXT_NAME = r"[\w.\[\]%-]{1,40}+="
_INSIDE = r"""\\++(?!["'])|["'](?=\w)"""  # a backslash or a quote that does not close the string around the value
WORD = re.compile(rf"""(?:[^\s"'&;,<\\]++|{_INSIDE}|<(?=\w)|[&;,](?!{_NEXT_NAME}|[\s"'])| (?=[0-9]{{4}}\b))*+""")
LINE = re.compile(rf"""(?:[^\r\n"'\\ ,;]++|{_INSIDE}|[ ,;](?!{_NEXT_NAME}|[\w-]{{1,40}}+: ))*+""")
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
        rf"(?:[^\\{mark}]++|\\++(?!{mark})|\\*+{mark}(?=\w)|(?:\\{{{2 * escapes + 2}}})++|\\{{{2 * escapes + 1}}}{mark})*+"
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


def block_end(text: str, at: int) -> int:
    """Return the end of a YAML block: the lines indented at least as far as its first."""
    first = text[at : at + 80]
    indent = max(len(first) - len(first.lstrip(" ")), 1)
    return end_of(re.compile(rf"[^\n]*+(?:\n++ {{{indent}}}[^\n]*+)*+"), text, at)
