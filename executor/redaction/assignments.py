"""Secrets that follow their name in text: `NAME=value`, headers, query strings, JSON, YAML and reprs.

Text is never parsed and written again, so all but the secret stays as it was, and JSON that is cut short, embedded in
prose or escaped several times over is read like any other.
"""

from collections.abc import Callable, Iterator

from executor.redaction import prose, stems, syntax
from executor.redaction.names import HIDDEN, STEMS, Kind
from executor.redaction.spans import REDACTED, Span
from executor.redaction.syntax import QUOTE, end_of
from executor.regexes import compiled

_LAST_WORDS = " (?:number|code|phrase|security number)"
_MORE_WORDS = r"(?: \(?\w{1,12}\)?){1,3}"  # of a quoted key, such as "Password (new)"
_LINK = rf"(?:{QUOTE})?\]?[ \t]{{0,40}}(?:=>|:=|={{1,3}}|:)| (?:is|was):? "  # between a name and its value
# One clue for all stems: with one each, RE2 would need a state for every set of stems that a long word can hold.
CLUE = rf"(?i)(?:{'|'.join(STEMS)})(?:(?:[\w.-]*|{_LAST_WORDS})(?:{_LINK})|\w*{_MORE_WORDS}{QUOTE}:)"

_NOTHING = (
    r"""[ \t]*+(?:null|none|nil|undefined|true|false|\[\]|\{\}|\[redacted\])(?![^\s,;&)\]}\\"'])"""
    r"|[\r\n]++\w"
)
_NAME_BACKWARDS = compiled(r"[\w.-]{0,64}+")
_WORD_BACKWARDS = compiled(r" [^\W\d_]{1,24}+(?![\w=])")
_LINE_START_BACKWARDS = compiled(r"""(?: tropxe| tes)?[ \t<>*-]{0,64}+(?:[\r\n"']|\Z)""")
_NESTED = compiled(r"[\r\n]++(?=( *+)(- )?)")
_BEFORE_QUOTE = r"\w{1,20}\(|[bru]|\s{1,80}|(?:[sS]tr|[sS]tring|SecretStr) ?= ?"
_OPENING = compiled(rf"([ \t]*+)(?:(?:{_BEFORE_QUOTE})?({QUOTE})|([\[{{(])|([|>][-+]?[\r\n]++))?")
_AFTER_STRING = compiled(r"""\s{0,80}(?:[,:]\s{0,80}(?:\\*+["']|[\[{])|[}\])]++(?![^,\s\\"])|\Z)""")
_COUNT = compiled(r"""[0-9][0-9,.]{0,12}k?(?!\w)|\{(?:\s*+\\*+["']\w++\\*+["']: ?[0-9]++,?){1,20}+\s*+\}""")
_TEST_REPORT = compiled(r"(?i:pass): (?:Test[A-Z_]|tests?[_/]|[0-9]{1,3}(?![^\s,]))")
# After `is` or `was`: quoted, or with letters and digits, or a run of digits.
_SPOKEN = r"""\\*+["']\w|[^\s0-9]{1,40}+[0-9]|[0-9]{4}"""
_REST = rf"[\w.-]{{0,40}}+|{_LAST_WORDS}|\w{{0,12}}+(?>{_MORE_WORDS})(?={QUOTE}:)"  # of a name, after its stem
_AFTER_STEM = rf"(?:{_REST})((?>{_LINK}))(?!{_NOTHING})(?:(?<! )|(?={_SPOKEN}))"


class Assignments:
    """Reads one text. `view` is that text with its escaped line breaks blanked out."""

    __slots__ = ("_backwards", "_kind_of", "_text", "_view")

    def __init__(self, text: str, view: str, kind_of: Callable[[str], Kind]) -> None:
        self._text, self._view, self._backwards, self._kind_of = text, view, view[::-1], kind_of

    def find(self, own_names: tuple[str, ...]) -> Iterator[Span]:
        """Yield the value of each secret name, built in or among these."""
        view, backwards, kind_of, size = self._view, self._backwards, self._kind_of, len(self._view)
        name_before, done = _NAME_BACKWARDS.match, 0
        for (start, _), (name_end, link_end) in stems.find(view, own_names, CLUE, _AFTER_STEM):
            if start < done:
                continue
            start = size - name_before(backwards, size - start).end()  # type: ignore[union-attr]
            name = view[start:name_end]
            kind = kind_of(name)
            if view[start - 1] in " ?&;" and name.isalpha() and kind is not Kind.KEPT:
                start, kind = self._in_context(start, name_end, kind)
            done = link_end
            if kind not in HIDDEN:
                yield start, start, REDACTED
            elif (span := self._value(start, name_end, link_end, kind)) and span[0] < span[1]:
                done = span[1]
                yield span
                if done == size:
                    return
            else:
                yield from [(start, start, REDACTED)] * 2  # it took as much work as a secret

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
        if link == ":" and (before in (":", "/") or view[at : at + 1] == ":"):
            return None  # part of an ARN or a path
        if _TEST_REPORT.match(view, start):
            return None
        line = _LINE_START_BACKWARDS.match(self._backwards, len(view) - start)
        if link == ":" and line and (below := _NESTED.match(view, at)):  # YAML, with the value on the next lines
            deeper = len(below[1]) + bool(below[2]) > len(line[0].rstrip("\r\n\"'"))
            return (below.end(1), syntax.block_end(self._text, view, below.end()), REDACTED) if deeper else None
        if link == ":" and prose.is_message(view, at, view[start:name_end], bool(line)):
            return None
        header = kind is Kind.HEADER and before not in ("?", "&")
        worded = link == ":" and prose.starts_like_one(view, at)
        end = end_of(syntax.HEADER if header else syntax.LINE if worded else syntax.WORD, view, at)
        # A line may also start with a query string or a connection string, whose values end at `&` or `;`.
        listed = link == "=" and not view[start:name_end].isupper() and view[end : end + 1] in "&;,<"
        if line and link[-1] != " " and not listed:
            end = max(end, self._line_end(len(view) - line.end(), at))
        elif not header:
            end = at + len(view[at:end].rstrip(")]}"))
        return at, end, REDACTED

    def _line_end(self, edge: int, at: int) -> int:
        text, view = self._text, self._view
        quote = syntax.quote_around(text, view, edge)
        if not quote:
            return end_of(syntax.WHOLE_LINE, text, at)
        return max(end_of(syntax.line(quote), text, at), end_of(syntax.LINE, view, at))
