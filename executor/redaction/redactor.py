"""Redacts JSON values and text."""

from collections.abc import Container, Iterable
from typing import Any

from executor.redaction.names import HIDDEN, Kind, Names
from executor.redaction.shapes import JWT, PRIVATE_PARTS, is_card
from executor.redaction.spans import CHARACTERS_A_STEP, FREE_STEPS, REDACTED, TOO_DENSE, TooDenseError, hide
from executor.redaction.text import Patterns, may_hold_secret, secrets
from executor.regexes import compiled

_PLAIN = Kind.PLAIN
_SMALLEST_CARD, _LARGEST_CARD = 10**12, 10**19
_MOST_NAMES, _LONGEST_NAME = 8192, 128  # of those remembered
_BATCH = 16
_TINY = 2 * CHARACTERS_A_STEP  # too short to pay for a secret
_NAME = compiled(r"[\w.-]{1,64}(?: \w{1,24}){0,2}")
_VALUE_KEYS = {"value", "values", "val", "parametervalue", "headervalue", "header_value"}
_FLAGS_AND_HEADERS = ("--", "x-", "authorization", "proxy-authorization", "cookie", "set-cookie")

Slot = tuple[Any, Any]  # a container, and a key or index in it


class Redactor:
    """Hides secrets by name and by shape. It never changes its input, and is safe to share between threads.

    `fields` are further secret names, `patterns` further shapes in RE2 syntax, and `keep` names to spare.
    """

    def __init__(self, fields: Iterable[str] = (), patterns: Iterable[str] = (), keep: Iterable[str] = ()) -> None:
        self._names = Names({}).extend(fields, keep)
        self._patterns = Patterns(patterns)
        self._kinds: dict[str, Kind] = {}
        self._clean_keys: dict[Any, Kind] = {}

    def extend(self, fields: Iterable[str] = (), keep: Iterable[str] = ()) -> "Redactor":
        """Return a redactor that also hides `fields` and spares `keep`."""
        if not fields and not keep:
            return self
        extended = Redactor()
        extended._names, extended._patterns = self._names.extend(fields, keep), self._patterns
        return extended

    def text(self, text: str) -> str:
        """Return the text with its secrets replaced, and all else as it was."""
        try:
            spans = secrets(text, self._names.secrets, self._kind)
            if self._patterns.compiled:
                spans += self._patterns.find(text)
        except TooDenseError:
            return TOO_DENSE
        return hide(text, spans) if spans else text

    def value(self, value: Any) -> Any:
        """Return a redacted copy of a JSON value, however deep."""
        root = [value]
        slots: list[Slot] = []
        texts: list[str] = []
        copies: dict[int, Any] = {}  # so that a container met twice is read once, and a cycle ends
        known = self._clean_keys.get
        pending: list[Any] = [root]
        while pending:
            holder = pending.pop()
            is_dict, renamed = type(holder) is dict, None
            kind: Kind | None = _PLAIN
            for key, item in holder.items() if is_dict else enumerate(holder):
                if is_dict and (kind := known(key)) is not _PLAIN:
                    if kind is None:
                        kind, shown = self._read_key(key)
                        if shown != key:
                            renamed = renamed or {}
                            renamed[key] = shown
                    if kind is not _PLAIN and self._settled_by_name(holder, key, item, kind):
                        continue
                if isinstance(item, str):
                    slots.append((holder, key))
                    texts.append(item)
                elif isinstance(item, (dict, list, tuple)):
                    if (copy := copies.get(id(item))) is None:
                        copy = copies[id(item)] = self._copy(item, kind)
                        pending.append(copy)
                    holder[key] = copy
                elif isinstance(item, int) and _SMALLEST_CARD <= item < _LARGEST_CARD and is_card(f"{item:d}"):
                    holder[key] = REDACTED
            if renamed:
                self._rename(holder, renamed, slots, texts)
        self._redact_texts(slots, texts)
        return root[0]

    def _copy(self, container: Any, kind: Kind | None) -> Any:
        """Copy one level, hiding the values that a neighbour names: `{"name": ..., "value": ...}`, `[name, value]`."""
        if isinstance(container, dict):
            return dict(container)
        items = list(container)
        if items and isinstance(items[0], str) and kind is not Kind.NAMES:
            for index, name in enumerate(items[:-1]):
                # In a longer list only a flag or a header's name is sure to be followed by its value.
                named = isinstance(name, str) and (len(items) == 2 or name[:20].lower().startswith(_FLAGS_AND_HEADERS))
                if named and self._names_secret(name, items[index + 1]):
                    items[index + 1] = REDACTED
        return items

    def _settled_by_name(self, holder: dict[Any, Any], key: Any, item: Any, kind: Kind) -> bool:
        """Apply what a key says about its value, and say whether that leaves nothing for its shape to decide."""
        if kind is Kind.ID:
            if isinstance(item, list) and all(map(_is_number, item)):
                holder[key] = item.copy()
                return True
            return _is_number(item)
        if kind is Kind.KEY_TYPE:
            holder.update({part: REDACTED for part in PRIVATE_PARTS if part in holder})
        if kind in HIDDEN:
            if hidden := _is_secret(item, kind):
                holder[key] = REDACTED
            return hidden
        if kind is Kind.LABEL and isinstance(item, str) and self._names_secret(item, REDACTED):
            for other, value in holder.items():
                if str(other).lower() in _VALUE_KEYS and self._names_secret(item, value):
                    holder[other] = REDACTED
        if kind is Kind.CURSOR:
            return _is_number(item) or (isinstance(item, str) and bool(JWT.fullmatch(item)))
        return kind is Kind.KEPT and not isinstance(item, (dict, list, tuple))

    def _names_secret(self, name: str, value: Any) -> bool:
        if not _NAME.fullmatch(name):
            return False  # a sentence or a whole assignment, not a name
        return (kind := self._kind(name)) in HIDDEN and _is_secret(value, kind)

    def _redact_texts(self, slots: list[Slot], texts: list[str]) -> None:
        """Search the strings together, since most results hold no secret and each search has a fixed cost."""
        credit = FREE_STEPS * CHARACTERS_A_STEP
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            if not self._patterns.compiled and not may_hold_secret("\0".join(batch), self._names.secrets):
                continue
            for (holder, key), text in zip(slots[start : start + _BATCH], batch, strict=True):
                if holder[key] is not text:  # a later neighbour has hidden it whole
                    continue
                # A long list of nothing but tiny secrets runs out of credit; its short items then go unread.
                tiny = len(text) < _TINY and type(holder) is list
                if tiny and credit < 0:
                    holder[key] = REDACTED
                    continue
                holder[key] = shown = self.text(text)
                if tiny:
                    credit += len(text) - (0 if shown is text else _TINY)

    def _rename(self, holder: dict[Any, Any], renamed: dict[Any, str], slots: list[Slot], texts: list[str]) -> None:
        """Put redacted keys in place of those that held a secret, numbering any that would collide."""
        own = len(slots)
        while own and slots[own - 1][0] is holder:
            own -= 1
        self._redact_texts(slots[own:], texts[own:])
        del slots[own:], texts[own:]
        items, taken = list(holder.items()), set(holder)
        holder.clear()
        for position, (key, item) in enumerate(items, 1):
            if key in renamed:
                key = unique(renamed[key], taken, position)
                taken.add(key)
            holder[key] = item

    def _read_key(self, key: Any) -> tuple[Kind, Any]:
        if not isinstance(key, str):
            return _PLAIN, key
        kind, shown = self._names.kind(key), self.text(key)
        if shown == key:
            _remember(self._clean_keys, key, kind)
        return kind, shown

    def _kind(self, name: str) -> Kind:
        return self._kinds.get(name) or _remember(self._kinds, name, self._names.kind(name))


def unique(key: str, taken: Container[str], position: int) -> str:
    """Return the key, numbered by its position if it is taken."""
    while key in taken:
        key = f"{key} ({position})"
    return key


def _remember(kinds: dict[Any, Kind], name: str, kind: Kind) -> Kind:
    if len(kinds) >= _MOST_NAMES:
        kinds.clear()
    if len(name) <= _LONGEST_NAME:
        kinds[name] = kind
    return kind


def _is_number(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and value.isdigit())


def _is_secret(value: Any, kind: Kind) -> bool:
    """Say whether a secret name's value could be a secret. That it is null, true or false is worth knowing."""
    if kind is Kind.UNLESS_COUNT:
        counts = value.values() if isinstance(value, dict) else (value,)
        return not all(count in (None, REDACTED) or isinstance(count, int | float) for count in counts)
    return value is not None and not isinstance(value, bool)
