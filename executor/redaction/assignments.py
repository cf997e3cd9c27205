"""Secrets that follow their name in text: `NAME=value`, headers, query strings, JSON, reprs, XML and flags.

Text is never parsed and written again, so all but the secret stays as it was, and JSON that is cut short, embedded in
prose or escaped several times over is read like any other.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from executor.redaction.names import HIDDEN, STEMS, Kind
from executor.redaction.spans import REDACTED, Span

_QUOTE = r"""\\{0,15}["']"""
_REST = r"(?:[\w.-]{0,40}| (?:number|code|phrase|security number))"
# What may stand between a name and its value. RE2 and `re` both read this.
_LINK = (
    rf"(?:(?:{_QUOTE})?\]?[ \t]{{0,40}}(?:=>|:=|={{1,3}}|:)"
    rf"|{_QUOTE},?\s{{0,40}}(?:{_QUOTE})?value(?:{_QUOTE})? ?[:=]"
    rf"|{_QUOTE},|>|\s{{1,40}}value:)"
)
CLUES = {stem: rf"(?i){stem}{_REST}{_LINK}|--[\w-]*{stem}[\w-]* |{stem}\w* (?:is|was) " for stem in STEMS}

_NAME_BACKWARDS = re.compile(r"[\w.-]{0,64}+")
_WORD_BACKWARDS = re.compile(r" [^\W\d_]{1,24}+")
_LINE_START_BACKWARDS = re.compile(r"(?: tropxe| tes)?[ \t<>*-]{0,64}+(?:[\r\n]|\Z)")
_OPENING = re.compile(rf"""([ \t]*+)(?:(?:\w{{1,20}}\(|[bru]|\s{{1,80}})?({_QUOTE})|([\[{{(])|([|>][-+]?\r?\n))?""")
_NEXT_NAME = r"[\w.\[\]%-]{1,40}+="
_WORD = re.compile(rf"""(?:[^\s"'&;,<\\]++|\\++(?!["'])|["'<](?=\w)|[&;,](?!{_NEXT_NAME}|[\s"']))*+""")
_LINE = re.compile(rf"""(?:[^\r\n"'\\ ,;]++|\\++(?!["'])|["'](?=\w)|[ ,;](?!{_NEXT_NAME}|[\w-]{{1,40}}+: ))*+""")
_HEADER = re.compile(r"""(?:[^\r\n"'\\=]++|=\\*+"[^"\\\r\n,;}\]]++\\*+"|=|\\++(?!["'])|["'](?=\w))*+""")
_SCALAR = re.compile(r"[^\s,)\]}\\]*+")
_ELEMENT = re.compile(r"(<!\[CDATA\[(?:[^\]]++|\](?!\]>))*+\]{0,2}>?|[^<]*+)(</)?")
_BRACKET = re.compile(r"""[\[{(]++|[\]})]++|\\*+["']""")
_PAIR_END = re.compile(r"\s{0,80}[\])]")
_COUNT = re.compile(r"""[0-9][0-9,.]{0,12}k?(?!\w)|\{(?:\s*+\\*+["']\w++\\*+["']: ?[0-9]++,?){1,20}+\s*+\}""")
_NOTHING = re.compile(r"(?:null|None|nil|undefined|[tT]rue|[fF]alse|\[\]|\{\}|\[REDACTED\])(?![^\s,;&)\]}\\\"'])")
_PROSE = re.compile(
    r"(?i:a|an|the|it|is|was|has|must|should|cannot|can|not|no|this|that|you|your|we|please|too|use|see|always|never|"
    r"expired|invalid|missing|required|incorrect|field|value|at|in|to|of|for)(?: [A-Za-z0-9]|[.,]?(?:\n|\Z))"
)
_SPOKEN = re.compile(r"""["'](?=\w)|[^\s0-9]{0,40}+[0-9](?<![\s][0-9])""")


@lru_cache(maxsize=1024)
def _after(stem: str) -> re.Pattern[str]:
    """Match from a stem to the end of its link. A user's own name may have separators anywhere."""
    start = stem if stem in CLUES else "[-_. ]?".join(map(re.escape, stem))
    spoken = r"| (?:is|was):?(?= )" if stem in ("pass", "pin", "key", "token", "secret", "cv") else ""
    return re.compile(rf"{start}(?:[\w.-]{{0,40}}+|{_REST.partition('|')[2]}({_LINK}{spoken}|(?= [^ -]))")


@lru_cache(maxsize=64)
def _string(quote: str) -> re.Pattern[str]:
    """Match a string's content. A quote behind n backslashes is closed by one behind n, 3n + 2, 5n + 4 and so on."""
    mark, escapes = quote[-1], len(quote) - 1
    pairs = rf"(?:\\{{{2 * escapes + 2}}})"
    return re.compile(rf"(?:[^\\{mark}]++|{pairs}++|(?!{re.escape(quote)})\\++{mark}?)*+")


def find(text: str, view: str, stems: Iterable[str], kind_of: Callable[[str], Kind]) -> Iterator[Span]:
    """Yield the values of secret names. `view` is `text` with its escaped line breaks blanked out."""
    lowered = view.replace("\u0130", "i").lower()  # the one letter that would grow
    backwards, size = view[::-1], len(view)
    hits = [match.regs for stem in stems for match in _after(stem).finditer(lowered)]
    hits.sort()
    done = 0
    for (start, _), (name_end, link_end) in hits:
        if start < done:
            continue
        start = size - _end(_NAME_BACKWARDS, backwards, size - start)
        name, link = view[start:name_end], lowered[name_end:link_end]
        if not link and not name.startswith("--"):
            continue
        kind = kind_of(name)
        if kind not in HIDDEN or name.lower() == "token":  # two words may make one name: `API key`, `page token`
            if name.isalpha() and (word := _WORD_BACKWARDS.match(backwards, size - start)) and kind is not Kind.KEPT:
                start = size - word.end()
                kind = kind_of(name := view[start:name_end])
            elif name == "key" and view[start - 1 : start] in ("?", "&") and link == "=":
                kind = Kind.SECRET
            if kind not in HIDDEN:
                continue
        done = link_end
        if span := _value(text, view, backwards, start, name, link, link_end, kind):
            done = span[1]
            if span[0] < done:
                yield span


def _value(text: str, view: str, backwards: str, start: int, name: str, link: str, at: int, kind: Kind) -> Span | None:
    if link == ">":
        element = _ELEMENT.match(view, at)
        closed = (
            element
            and element[2]
            and view[start - 1 : start] in ("<", ":")
            and not _COUNT.match(view, at, at * (kind is Kind.UNLESS_COUNT) + 20)
        )
        return (at, element.end(1), REDACTED) if element and closed else None
    opening = _OPENING.match(view, at)
    assert opening  # every part of it is optional
    _, quote, bracket, block = opening.groups()
    at = opening.end(1)
    if link[-1:] == ",":
        return _second_of_pair(text, start, name, link, opening.end(), quote)
    if link.startswith((" is", " was")) and not _SPOKEN.match(view, at):
        return None
    if quote:
        if text.startswith(quote * 2, opening.end()):
            end = text.find(quote * 3, opening.end() + 2)
            return opening.end() + 2, len(text) if end < 0 else end, REDACTED
        return opening.end(), _end(_string(quote), text, opening.end()), REDACTED
    if _NOTHING.match(view, at) or (kind is Kind.UNLESS_COUNT and _COUNT.match(view, at)):
        return None
    if link[:1] in ("\\", '"', "'") and link[-1] == ":":  # JSON stays JSON
        mark = link[: len(link) - len(link.lstrip("\\")) + 1]
        return at, _closing(text, at) if bracket else _end(_SCALAR, view, at), f"{mark}{REDACTED}{mark}"
    if block:
        return opening.end(), _block_end(view, opening.end()), REDACTED
    if bracket:
        return at, _end(_WORD, view, _closing(text, at)), REDACTED
    if link == ":" and (view[start - 1 : start] in (":", "/") or view[at : at + 1] == ":" or _PROSE.match(view, at)):
        return None  # part of an ARN or a path, or a sentence
    if kind is Kind.HEADER and view[start - 1 : start] not in ("?", "&"):
        return at, _end(_HEADER, view, at), REDACTED
    if (link != "=" or name.isupper()) and link and _LINE_START_BACKWARDS.match(backwards, len(view) - start):
        return at, _end(_LINE, view, at), REDACTED
    return at, at + len(view[at : _end(_WORD, view, at)].rstrip(")]}")), REDACTED


def _second_of_pair(text: str, start: int, name: str, link: str, at: int, quote: str | None) -> Span | None:
    """Find the value in `("Cookie", "...")` or `"--password", "..."`, and none in a longer list of names."""
    opened = text[max(start - 80, 0) : start].removesuffix(link[:-1]).rstrip("b \t\r\n").endswith(("(", "["))
    if not quote or not (opened or name.startswith("--")):
        return None
    end = _end(_string(quote), text, at)
    return (at, end, REDACTED) if name.startswith("--") or _PAIR_END.match(text, end + len(quote)) else None


def _closing(text: str, at: int) -> int:
    """Return the end of the bracketed value that starts here, or of the text if it never closes."""
    depth = 0
    while token := _BRACKET.search(text, at):
        at, found = token.end(), token[0]
        if found[0] in "[{(":
            depth += len(found)
        elif found[0] not in "]})":
            at = _end(_string(found[-16:]), text, at) + len(found)
        elif (depth := depth - len(found)) <= 0:
            return at + depth
    return len(text)


def _block_end(view: str, at: int) -> int:
    """Return the end of a YAML block: the lines indented at least as far as its first."""
    indent = len(view[at : at + 80]) - len(view[at : at + 80].lstrip(" "))
    return _end(re.compile(rf"[^\n]*+(?:\n++ {{{max(indent, 1)}}}[^\n]*+)*+"), view, at)


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
