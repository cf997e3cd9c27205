"""Turns whatever a tool returned into JSON text that can be stored. The effect has happened, so this cannot fail."""

import base64
import dataclasses
import datetime
import json
import math
from collections import deque
from collections.abc import Iterable, Mapping, MappingView, Sequence, Set
from enum import Enum
from types import ModuleType, SimpleNamespace
from typing import Any

from executor.ascii_json import encode
from executor.redaction.redactor import Redactor, unique
from executor.redaction.spans import REDACTED
from executor.regexes import compiled

CUT_MARKERS = _TOO_DEEP, _TOO_LARGE = "<nested too deeply>", "<too large>"

_DEEPEST = 128  # what JSON readers commonly accept, with room for an envelope
_LONGEST_INTEGER = 14_000  # bits; `json.loads` refuses more than 4,300 digits
# Shared or endless parts can make a small object unfold without end. A value costs its length plus a fixed price.
_ALLOWANCE, _PRICE = 64 * 1024 * 1024, 64
_ADDRESS = compiled(r" at 0x[0-9a-fA-F]+")
_EXACT: tuple[tuple[type, Any], ...] = ((str, str.__str__), (int, int.__int__), (float, float.__float__))


def storable(result: Any, redactor: Redactor, limit_bytes: int) -> tuple[str, bool]:
    """Return a result as redacted, ASCII-only JSON text within the limit, and whether any of it was cut."""
    conversion = _Conversion(redactor, max(_ALLOWANCE, limit_bytes * _PRICE))
    text = encode(redactor.value(conversion.plain(result)))
    if len(text) <= limit_bytes:
        return text, conversion.cut
    return _preview(text, limit_bytes), True


def _preview(text: str, limit: int) -> str:
    def envelope(preview: str) -> str:
        return encode({"truncated": True, "original_bytes": len(text), "preview": preview})

    room = limit - len(envelope(""))
    if room < 0:
        return next((mark for mark in ('{"truncated":true}', "null") if len(mark) <= limit), "0")
    escaped = encode(text[:room])[1:-1][:room]
    if (len(escaped) - len(escaped.rstrip("\\"))) % 2:  # the cut fell inside an escape
        escaped = escaped[:-1]
    return envelope(json.loads(f'"{escaped}"'))


class _Conversion:
    """One result on its way to JSON values. A part that cannot be read becomes a note in angle brackets."""

    def __init__(self, redactor: Redactor, allowance: int) -> None:
        self.cut = False
        self._redactor = redactor
        self._allowance = allowance
        self._open: set[int] = set()

    def plain(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            self._allowance -= len(value)
            return value
        if value is None or kind is bool:
            return value
        if kind is int:
            self._allowance -= (bits := value.bit_length()) >> 2
            return value if bits <= _LONGEST_INTEGER else hex(value)
        if kind is float:
            return value if math.isfinite(value) else json.dumps(value)
        identity = id(value)
        if identity in self._open:
            return "<cycle>"
        if len(self._open) >= _DEEPEST:
            self.cut = True
            return _TOO_DEEP
        self._open.add(identity)
        try:
            if kind is dict:
                return self._object(value.items())
            return self._array(value) if kind is list else self._other(value)
        except BaseException:  # a hostile method may raise anything, SystemExit included
            return f"<unreadable {_name(kind)}>"
        finally:
            self._open.discard(identity)

    def _object(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for key, item in pairs:
            if type(key) is not str:
                key = self.plain(key)
                key = key if type(key) is str else encode(self._redactor.value(key)).strip('"')
            self._allowance -= _PRICE + len(key)
            if self._allowance < 0:
                self.cut, plain[_TOO_LARGE] = True, None
                break
            if key in plain:  # 1 and "1"; the number goes in front, where it cannot change what the name means
                key = unique(f"({len(plain) + 1}).{key}", plain, len(plain) + 1)
            plain[key] = self.plain(item)
        return plain

    def _array(self, items: Iterable[Any]) -> list[Any]:
        plain = []
        for item in items:
            self._allowance -= _PRICE
            if self._allowance < 0:
                self.cut = True
                plain.append(_TOO_LARGE)
                break
            plain.append(self.plain(item))
        return plain

    def _other(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "get_secret_value"):
            return REDACTED
        if isinstance(value, Enum):
            return self.plain(value.value)
        for base, exact in _EXACT:
            if isinstance(value, base):
                return self.plain(exact(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return self.plain(self._binary(bytes(value)))
        if isinstance(value, datetime.date | datetime.time):
            return self.plain(value.isoformat())
        if isinstance(value, datetime.timedelta):
            return self.plain(value.total_seconds())
        if isinstance(value, Mapping):
            return self._object(value.items())
        if hasattr(kind, "model_dump"):
            return self._model(value)
        if dataclasses.is_dataclass(kind):
            return self._attributes(value, [field.name for field in dataclasses.fields(kind)])
        if hasattr(kind, "_asdict"):  # named tuples and database rows, whose names may mark secrets
            return self.plain(value._asdict())
        if isinstance(value, Set) and not isinstance(value, MappingView):
            return sorted(self._array(value), key=encode)
        if isinstance(value, Sequence | deque | MappingView):
            return self._array(value)  # type: ignore[arg-type]
        if hasattr(kind, "tolist"):  # arrays and NumPy's numbers
            return self.plain(value.tolist())
        return self._unknown(value)

    def _model(self, model: Any) -> Any:
        try:
            dumped = model.model_dump(warnings=False)
        except Exception:  # one field's serializer, or a cycle, must not cost the other fields
            fields = type(model).model_fields
            return self._attributes(model, [name for name in fields if not fields[name].exclude])
        return self.plain(dumped)

    def _attributes(self, value: Any, names: list[str]) -> dict[str, Any]:
        def read(name: str) -> Any:
            try:
                return getattr(value, name)
            except BaseException:
                return "<unreadable>"

        return self._object((name, read(name)) for name in names)

    def _unknown(self, value: Any) -> Any:
        kind: Any = type(value)
        if isinstance(value, ModuleType):
            return "<module>"
        if kind is SimpleNamespace or (kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__):
            names = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
            return self._attributes(value, names) if names else f"<{_name(kind)}>"
        return self.plain(_ADDRESS.sub("", str.__str__(str(value))))  # an address would differ from run to run

    def _binary(self, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError:  # base64 would carry a secret past the redactor, so look first
            text = data.decode("latin-1")
            return base64.b64encode(data).decode() if self._redactor.text(text) == text else REDACTED


def _name(kind: type) -> str:
    return str(type.__dict__["__name__"].__get__(kind))  # past any metaclass
