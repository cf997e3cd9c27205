"""Secrets in text that a neighbour names: pairs, `name` and `value` fields, XML elements and command-line flags."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from executor.redaction import syntax
from executor.redaction.names import HIDDEN, STEMS, Kind
from executor.redaction.spans import REDACTED, Span
from executor.redaction.syntax import QUOTE, end_of
from executor.regexes import compiled

_IS = rf"(?:{QUOTE})? ?[:=] ?"
_VALUE = rf"(?i:value){_IS}b?(?P<quote>{QUOTE})?"
_VALUE_AFTER = compiled(rf"(?:[^{{}}<>()\n]|\n(?!\s{{0,80}}+- )){{0,160}}?{_VALUE}")
_VALUE_FIRST = compiled(rf"[\s\w\\\"'=]{{0,80}}?{_VALUE}")
_LIST_OF_NAMES = compiled(rf"(\w++){QUOTE}: ?$")
_PAIR_END = compiled(r"\s{0,80}[\])]")
_REACH = 4096  # how far a value may start before its name


def _quoted(text: str, match: re.Match[str]) -> tuple[int, int]:
    return match.end(), end_of(syntax.string(match["quote"]), text, match.end())


def _pair(text: str, view: str, match: re.Match[str], kind_of: Callable[[str], Kind]) -> tuple[int, int] | None:
    start, end = _quoted(text, match)
    key = _LIST_OF_NAMES.search(view[max(match.start() - 32, 0) : match.start()])
    closed = _PAIR_END.match(view, end + len(match["quote"]))
    return (start, end) if closed and not (key and kind_of(key[1]) is Kind.NAMES) else None


def _labelled(text: str, view: str, match: re.Match[str], _: object) -> tuple[int, int] | None:
    near = "value" in view[match.end() : match.end() + 165].lower()  # far quicker than a match that fails
    value = _VALUE_AFTER.match(view, match.end()) if near else None
    if value is None:
        reach = max(match.start() - _REACH, 0)
        opened = max(view.rfind("{", reach, match.start()), view.rfind("<", reach, match.start()))
        value = _VALUE_FIRST.match(view, opened + 1, match.start()) if opened >= 0 else None
    if value is None:
        return None
    if value["quote"]:
        return _quoted(text, value)
    return value.end(), end_of(syntax.SCALAR if value[0].rstrip(": ")[-1] in "\"'" else syntax.LINE, view, value.end())


def _header(text: str, view: str, match: re.Match[str], _: object) -> tuple[int, int] | None:
    start, end = _quoted(text, match)
    return (start, end) if " " in text[start:end] or "=" in text[start:end] else None  # else another header's name


def _content(text: str, view: str, match: re.Match[str], _: object) -> tuple[int, int]:
    return match.span("content")


def _flag(text: str, view: str, match: re.Match[str], _: object) -> tuple[int, int]:
    return _quoted(text, match) if match["quote"] else (match.end(), end_of(syntax.WORD, view, match.end()))


class Form(NamedTuple):
    """One way to set a name beside its value. `NAME` in the clue and the pattern stands for the name."""

    clue: str
    pattern: str
    locate: Callable[[str, str, re.Match[str], Callable[[str], Kind]], tuple[int, int] | None]


FORMS = (
    Form(
        rf"[\[(]\s*b?{QUOTE}NAME{QUOTE},",
        rf"[\[(]\s{{0,80}}+b?{QUOTE}NAME{QUOTE},\s{{0,80}}+b?(?P<quote>{QUOTE})",
        _pair,
    ),
    *(
        Form(rf"{label}{_IS}(?:{QUOTE})?NAME", rf"{label}{_IS}(?:{QUOTE})?NAME(?![=:])", _labelled)
        for label in ("name", "key")
    ),
    Form(
        r"<(?:\w+:)?NAME[ >]",
        r"<(?:\w{1,20}+:)?NAME(?: [^<>]*+)?>(?P<content><!\[cdata\[(?:[^\]<]++|\](?!\]>)|<(?!!))*+\]\]>|[^<]++)</",
        _content,
    ),
    Form(rf"name={QUOTE}NAME{QUOTE}>", rf"name={QUOTE}NAME{QUOTE}>(?P<content>[^<\s][^<]*+)</", _content),
    Form(r"<key>NAME</key>", r"<key>NAME</key>\s*+<string>(?P<content>[^<]++)</", _content),
    Form(
        rf"(?:authorization|cookie){QUOTE},",
        rf"""["'](?=(?:proxy-)?authorization|(?:set-)?cookie)NAME{QUOTE},\s{{0,80}}+(?P<quote>{QUOTE})""",
        _header,
    ),
    Form(r"env +NAME ", rf"env ++(?=[a-z]++_)NAME ++(?P<quote>{QUOTE})?", _flag),
    Form(
        rf"--NAME(?: |{QUOTE},)",
        rf"--NAME(?: |{QUOTE}, ?(?={QUOTE}))(?P<quote>{QUOTE})?(?![-\s]|(?:option|flag|argument)\b)",
        _flag,
    ),
)
CLUES = ["(?i)" + form.clue.replace("NAME", rf"[\w.-]*(?:{'|'.join(STEMS)})[\w.-]*") for form in FORMS]


@lru_cache(maxsize=len(FORMS))
def _compiled(form: Form) -> re.Pattern[str]:
    return compiled(form.pattern.replace("NAME", r"(?P<name>[^\W\d][\w.-]{1,63}+)"))


def find(form: Form, text: str, view: str, kind_of: Callable[[str], Kind]) -> Iterator[Span]:
    """Yield the secrets that stand in one form. `view` is `text` with its escaped line breaks blanked out."""
    done = 0
    for match in _compiled(form).finditer(syntax.lowered(view)):
        start, end = match.span("name")
        kind = kind_of(view[start:end])
        if start >= done and kind in HIDDEN:
            start, done = form.locate(text, view, match, kind_of) or (end, end)
            if start == done:
                yield end, end, REDACTED  # looking in vain took as much work as a secret
            a_count = kind is Kind.UNLESS_COUNT and view[start:done].isdigit()
            yield done if a_count else start, done, REDACTED
