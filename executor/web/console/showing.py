"""Text from models and tools as HTML in which every character can be seen, and none acts on its neighbours."""

import json
import re
from html import escape
from typing import Any

from markupsafe import Markup

from executor.redaction import REDACTED

# `str.isprintable` passes these, though they draw nothing: fillers, variation selectors and the blank Braille cell.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_UNUSUAL = re.compile(r"[^ -~]+")
_DEEPEST_INDENT = 8

_encode = json.JSONEncoder(ensure_ascii=False).encode


def visible(value: Any) -> Any:
    """Applied to all that a template prints, so that no page can forget it. Markup has been through it already."""
    if isinstance(value, Markup) or not isinstance(value, str) or not _hides(value):
        return value
    return "".join(f"⟨U+{ord(char):04X}⟩" if _hides(char) else char for char in value)


def prose(text: str) -> Markup:
    """For descriptions and reasons, whose line breaks are meant."""
    return Markup("<br>").join(map(visible, re.split(r"\r?\n", text)))


def characters(value: Any) -> int:
    return len(_encode(value))


class Shown:
    """A JSON value, whole. Strings keep their quotes and escapes, so none can pass for a number or another field."""

    def __init__(self, value: Any) -> None:
        self.has_hidden = self.has_redacted = False
        self.lines = 0
        if isinstance(value, dict) and value:
            rows = (f"<dt>{self._name(name)}</dt><dd>{self._value(item, 0)}</dd>" for name, item in value.items())
            self.html = Markup(f'<dl class="data">{"".join(rows)}</dl>')
            self.lines += len(value)
        else:
            self.html = Markup(f'<div class="data">{self._value(value, 0)}</div>')

    def _name(self, name: str) -> str:
        return self._marked(name if name.isascii() and name.isidentifier() else _encode(name))

    def _value(self, value: Any, depth: int) -> str:
        if isinstance(value, str):
            return self._string(value)
        if isinstance(value, dict | list) and value and depth < _DEEPEST_INDENT:
            if isinstance(value, dict):
                items = [f"{self._marked(_encode(key))}: {self._value(item, depth + 1)}" for key, item in value.items()]
                return self._block("{", items, "}")
            items = [self._value(item, depth + 1) for item in value]
            if any(isinstance(item, dict | list) for item in value):
                return self._block("[", items, "]")
            return f"[{', '.join(items)}]"
        text = _encode(value)
        return self._marked(text) if isinstance(value, dict | list) else text

    def _block(self, opening: str, items: list[str], closing: str) -> str:
        self.lines += len(items) + 1
        return f"{opening}<div>{',<br>'.join(items)}</div>{closing}"

    def _string(self, text: str) -> str:
        lines = [self._marked(_encode(line)[1:-1]) for line in text.split("\n")]
        self.lines += len(lines) - 1
        return '<span class="string">"{}"</span>'.format("<i>\\n</i><br>".join(lines))

    def _marked(self, text: str) -> str:
        html = escape(text, quote=False)
        if REDACTED in html:
            self.has_redacted = True
            html = html.replace(REDACTED, f'<span class="redacted">{REDACTED}</span>')
        if text.isascii() and text.isprintable():
            return html
        return f'<bdi dir="ltr">{_UNUSUAL.sub(self._mark, html)}</bdi>'

    def _mark(self, run: re.Match[str]) -> str:
        if not _hides(run[0]):
            return run[0]
        self.has_hidden = True
        marked = "".join(f"<mark>U+{ord(char):04X}</mark>" if _hides(char) else char for char in run[0])
        return marked.replace("</mark><mark>", " ")


def _hides(text: str) -> bool:
    return not text.isprintable() or _BLANK.search(text) is not None
