"""Secrets that follow their name in text: `NAME=value`, headers, query strings, JSON, YAML and reprs.

Text is never parsed and written again, so all but the secret stays as it was, and JSON that is cut short, embedded in
prose or escaped several times over is read like any other.
"""

import heapq
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter

from executor.redaction import syntax
from executor.redaction.names import HIDDEN, STEMS, Kind
from executor.redaction.spans import REDACTED, Span
from executor.redaction.syntax import QUOTE, end_of

_LAST_WORDS = " (?:number|code|phrase|security number)"
_MORE_WORDS = r"(?: \(?\w{1,12}\)?){1,3}"  # of a quoted key, such as "Password (new)"
_LINK = rf"(?:{QUOTE})?\]?[ \t]{{0,40}}(?:=>|:=|={{1,3}}|:)| (?:is|was):? "  # between a name and its value
# One clue for all stems: with one each, RE2 would need a state for every set of stems that a long word can hold.
CLUE = rf"(?i)(?:{'|'.join(STEMS)})(?:(?:[\w.-]*|{_LAST_WORDS})(?:{_LINK})|\w*{_MORE_WORDS}{QUOTE}:)"

_NOTHING = (
    r"""[ \t]*+(?:null|none|nil|undefined|true|false|\[\]|\{\}|\[redacted\])(?![^\s,;&)\]}\\"'])"""
    r"|[\r\n]++\w"
)
_NAME_BACKWARDS = re.compile(r"[\w.-]{0,64}+")
_WORD_BACKWARDS = re.compile(r" [^\W\d_]{1,24}+(?![\w=])")
_LINE_START_BACKWARDS = re.compile(r"""(?: tropxe| tes)?[ \t<>*-]{0,64}+(?:[\r\n"']|\Z)""")
_NESTED = re.compile(r"[\r\n]++(?=( *+)(- )?)")
_BEFORE_QUOTE = r"\w{1,20}\(|[bru]|\s{1,80}|(?:[sS]tr|[sS]tring|SecretStr) ?= ?"
_OPENING = re.compile(rf"([ \t]*+)(?:(?:{_BEFORE_QUOTE})?({QUOTE})|([\[{{(])|([|>][-+]?[\r\n]++))?")
_AFTER_STRING = re.compile(r"""\s{0,80}(?:[,:]\s{0,80}(?:\\*+["']|[\[{])|[}\])]++(?![^,\s\\"])|\Z)""")
_COUNT = re.compile(r"""[0-9][0-9,.]{0,12}k?(?!\w)|\{(?:\s*+\\*+["']\w++\\*+["']: ?[0-9]++,?){1,20}+\s*+\}""")
_WORD_ENDS = r"""(?: [A-Za-z0-9]|[.,]?(?:[\n"'\\]|\Z))"""
_COMPLAINT = re.compile(
    r"(?i:is|was|has|must|should|cannot|not|too|please|expired|invalid|missing|required|incorrect|expected|unexpected|"
    r"field|value|input|string|extra|failed|unable|could|error|connection|permission|context|timeout|signature|"
    rf"unauthorized|forbidden|malformed|unknown){_WORD_ENDS}"
)
_TEST_REPORT = re.compile(r"(?i:pass): (?:Test[A-Z_]|tests?[_/]|[0-9]{1,3}(?![^\s,]))")
_PROSE = re.compile(rf"(?i:a|an|the|it|no|this|that|you|your|we|use|see|always|never|at|in|to|of|for){_WORD_ENDS}")
# A token is never a short word, and a secret that is told has an article.
_SENTENCE = re.compile(r"(?:(?<= token:)|(?<=[Tt]he secret:)|(?<= a secret:)) [a-z]{1,12}+ [a-z]++[ .]")
# After `is` or `was`: quoted, or with letters and digits, or a run of digits.
_SPOKEN = r"""\\*+["']\w|[^\s0-9]{1,40}+[0-9]|[0-9]{4}"""


@lru_cache(maxsize=1024)
def _after(stem: str) -> re.Pattern[str]:
    """Match lower-case text from a stem to the end of its link. A user's own name may have separators anywhere."""
    start = stem if stem in STEMS else "[-_. ]?".join(map(re.escape, stem))
    rest = rf"[\w.-]{{0,40}}+|{_LAST_WORDS}|\w{{0,12}}+(?>{_MORE_WORDS})(?={QUOTE}:)"
    return re.compile(rf"{start}(?:{rest})((?>{_LINK}))(?!{_NOTHING})(?:(?<! )|(?={_SPOKEN}))")


class Assignments:
    """Reads one text. `view` is that text with its escaped line breaks blanked out."""

    __slots__ = ("_backwards", "_kind_of", "_text", "_view")

    def __init__(self, text: str, view: str, kind_of: Callable[[str], Kind]) -> None:
        self._text, self._view, self._backwards, self._kind_of = text, view, view[::-1], kind_of

    def find(self, own_names: tuple[str, ...]) -> Iterator[Span]:
        """Yield the value of each secret name, built in or among these."""
        view, backwards, kind_of, size = self._view, self._backwards, self._kind_of, len(self._view)
        lowered = syntax.lowered(view)
        stems = [*own_names, *filter(lowered.__contains__, STEMS)]
        hits = [map(attrgetter("regs"), _after(stem).finditer(lowered)) for stem in stems]
        name_before, done = _NAME_BACKWARDS.match, 0
        for (start, _), (name_end, link_end) in hits[0] if len(hits) == 1 else heapq.merge(*hits):
            if start < done:
                continue
            start = size - name_before(backwards, size - start).end()  # type: ignore[union-attr]
            name = view[start:name_end]
            kind = kind_of(name)
            if view[start - 1] in " ?&;" and name.isalpha() and kind is not Kind.KEPT:
                start, kind = self._in_context(start, name_end, kind)
            done = link_end
            if kind in HIDDEN and (span := self._value(start, name_end, link_end, kind)):
                done = span[1]
                yield span

    def _in_context(self, start: int, end: int, kind: Kind) -> tuple[int, Kind]:
        """Two words may make one name (`API key`, `page token`), and a query string's `key` is a secret."""
        view, size = self._view, len(self._view)
        if view[start - 1 : end + 1] in ("?key=", "&key=", ";key="):
            return start, Kind.SECRET
        if word := _WORD_BACKWARDS.match(self._backwards, size - start):
            longer = self._kind_of(view[size - word.end() : end])
            if longer is Kind.CURSOR or (longer in HIDDEN and kind not in HIDDEN):
                return size - word.end(), longer
        return start, kind

    def _value(self, start: int, name_end: int, at: int, kind: Kind) -> Span | None:
        text, view = self._text, self._view
        link, opening = view[name_end:at], _OPENING.match(view, at)
        assert opening  # every part of it is optional
        _, quote, bracket, block = opening.groups()
        at, inside, quoted_name = opening.end(1), opening.end(), link[0] in "\\\"'"
        if quote:
            if text.startswith(quote * 2, inside):
                end = text.find(quote * 3, inside := inside + 2 * len(quote))
                return inside, len(text) if end < 0 else end, REDACTED
            if not quoted_name and _AFTER_STRING.match(view, inside):
                return None  # the quote closes a string that ends in the name: "Password:"
            return inside, end_of(syntax.string(quote), text, inside), REDACTED
        if kind is Kind.UNLESS_COUNT and _COUNT.match(view, at):
            return None
        if block:
            return inside, syntax.block_end(text, view, inside), REDACTED
        if quoted_name and link[-1] == ":":  # JSON stays JSON
            escapes = len(link) - len(link.lstrip("\\"))
            end = end_of(syntax.brackets(escapes), text, at) if bracket else end_of(syntax.SCALAR, view, at)
            mark = link[: escapes + 1]
            return at, len(text) if bracket and end == at else end, f"{mark}{REDACTED}{mark}"
        if bracket:
            end = end_of(syntax.brackets(0), text, at)
            return at, end_of(syntax.WORD, view, end) if end > at else len(text), REDACTED
        return self._bare_value(start, name_end, link, at, kind)

    def _bare_value(self, start: int, name_end: int, link: str, at: int, kind: Kind) -> Span | None:
        view = self._view
        before = view[start - 1 : start]
        if link == ":" and (before in (":", "/") or view[at : at + 1] == ":" or _COMPLAINT.match(view, at)):
            return None  # part of an ARN or a path, or a message about the field
        if _TEST_REPORT.match(view, start):
            return None
        line = _LINE_START_BACKWARDS.match(self._backwards, len(view) - start)
        if link == ":" and line and (below := _NESTED.match(view, at)):  # YAML, with the value on the next lines
            deeper = len(below[1]) + bool(below[2]) > len(line[0].rstrip("\r\n\"'"))
            return (below.end(1), syntax.block_end(self._text, view, below.end()), REDACTED) if deeper else None
        if kind is Kind.HEADER and before not in ("?", "&"):
            return at, end_of(syntax.HEADER, view, at), REDACTED
        a_setting = link[-1] != " " and (link != "=" or view[start:name_end].isupper())
        if a_setting and line:
            edge = len(view) - line.end()
            if self._text[edge] in "\r\n" or (edge == 0 and view[0] not in "\"'"):
                return at, end_of(syntax.WHOLE_LINE, self._text, at), REDACTED
            return at, end_of(syntax.LINE, view, at), REDACTED
        if link == ":" and (_PROSE.match(view, at) or _SENTENCE.match(view, name_end + 1)):
            return None
        return at, at + len(view[at : end_of(syntax.WORD, view, at)].rstrip(")]}")), REDACTED
