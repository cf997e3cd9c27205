"""Secrets that code passes to a function with a telling name: `setPassword("x")`, `BasicAuth("ann", "x")`."""

from collections.abc import Callable, Iterator

from executor.redaction import syntax
from executor.redaction.names import STEMS, Kind
from executor.redaction.spans import REDACTED, Span
from executor.redaction.syntax import QUOTE, end_of
from executor.regexes import compiled

CLUE = rf"(?i)(?:{'|'.join(STEMS)})\w*\([\w\s.,(]*(?:{QUOTE}|`|\d{{3}})"

_CALL = compiled(
    rf"\((?<=\w\()\s{{0,80}}+(?:[\w.]{{1,40}}+,\s{{0,80}}+){{0,3}}"
    rf"(?:(?:new )?[\w.]{{1,40}}+\(|[bru])?(?:({QUOTE}|`)|\d{{3}})"
)
_NAME_BACKWARDS = compiled(r"\w{1,64}")
_LOOKUP = compiled(r"(?i:_*(?:get|read|fetch|load|find|has|delete|remove))|.*(?:Error|Exception)$")
_MORE = compiled(r"\s{0,80}+[,+]")


def find(text: str, view: str, kind_of: Callable[[str], Kind]) -> Iterator[Span]:
    """Yield a lone literal, or else all the arguments, since any of them may be the secret."""
    done = 0
    for call in _CALL.finditer(view):
        opened, start, quote = call.start(), call.end(), call[1] or ""
        name = view[opened - end_of(_NAME_BACKWARDS, view[max(opened - 64, 0) : opened][::-1], 0) : opened]
        if opened < done or kind_of(name) not in (Kind.SECRET, Kind.HEADER) or _LOOKUP.match(name):
            yield opened, opened, REDACTED
            continue
        done = end_of(syntax.string(quote), text, start) if quote else start
        if done == start or _MORE.match(view, done + len(quote)):
            closed = end_of(syntax.brackets(len(quote) - 1 if '"' in quote else 0), text, opened)
            start, done = opened + 1, closed - 1 if closed > opened else len(text)
        yield start, done, REDACTED
        if done == len(text):
            return
