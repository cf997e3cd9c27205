"""One call's arguments, read strictly: refused, never repaired."""

import json
import math
from collections.abc import Mapping
from typing import Any

from executor.calls import CallError, JsonObject, Limits
from executor.formats.decoding import DECODER, MAX_DIGITS, RepeatedKey, Rounded, byte_length, encode

_TOO_LONG = 10**MAX_DIGITS


class ArgumentText(str):
    """JSON text in a place where the format has an object, as when it was streamed."""


class Refused(Exception):
    """Why one call's arguments cannot be used. It names the field and the rule, never the value."""

    def __init__(self, rule: str, code: str = "invalid_arguments") -> None:
        self.rule, self.code = rule, code
        self.path: list[str | int] = []  # innermost first

    def error(self) -> CallError:
        field = ".".join(str(step)[:40] for step in reversed(self.path[-8:]))
        where = f" at {json.dumps(field)}" if field else ""
        return CallError(self.code, f"Arguments refused{where}: {self.rule}. Correct them and call again.")


def from_text(text: str, limits: Limits) -> JsonObject:
    _check_size(text, limits)
    if not (text := text.strip(" \t\r\n")):
        return {}
    try:
        value, end = DECODER.raw_decode(text)
    except json.JSONDecodeError as error:
        what = error.msg.removesuffix(" at").lower()
        raise Refused(f"they are not valid JSON ({what} at character {error.pos})") from None
    except RecursionError:
        raise _too_deep(limits) from None
    if end < len(text):
        raise Refused(f"more text follows the JSON value at character {end}; send one object for each call")
    return _checked_object(value, limits)


def from_value(value: Any, limits: Limits) -> JsonObject:
    arguments = _checked_object(None if value == "" else value, limits)
    _check_size(encode(arguments), limits)
    return arguments


def refused_text(value: Any) -> str:
    """ASCII text that tells one refused value from another."""
    try:
        return json.dumps(value, default=lambda item: type(item).__name__, skipkeys=True)
    except (RecursionError, ValueError):
        return type(value).__name__


def is_empty(value: Any) -> bool:
    return value.strip() in ("", "{}") if isinstance(value, str) else value is None or value == {}


def agree(first: Any, second: Any) -> bool:
    """Whether two copies of a call's arguments, each text or a value, say the same."""
    if isinstance(first, str) and first == second:
        return True
    try:
        values = [DECODER.decode(copy) if isinstance(copy, str) else copy for copy in (first, second)]
        texts = {json.dumps(_checked(value, 512, Limits()), sort_keys=True) for value in values}
    except (Refused, ValueError, RecursionError):
        return False
    return len(texts) == 1


def _check_size(text: str, limits: Limits) -> None:
    if byte_length(text) > limits.argument_bytes:
        rule = f"they are larger than {limits.argument_bytes} bytes, the limit set by EXECUTOR_MAX_ARGUMENT_BYTES"
        raise Refused(rule, "limit_exceeded")


def _too_deep(limits: Limits) -> Refused:
    rule = f"they are nested deeper than {limits.argument_depth} levels, the limit set by EXECUTOR_MAX_ARGUMENT_DEPTH"
    return Refused(rule, "limit_exceeded")


def _checked_object(value: Any, limits: Limits) -> JsonObject:
    if value is None:
        return {}
    if type(value) is not dict and not isinstance(value, Mapping):
        hint = ", not a string that holds one" if isinstance(value, str) else ""
        raise Refused(f"they must be a JSON object{hint}")
    try:
        checked: JsonObject = _checked(value, limits.argument_depth, limits)
    except RecursionError:
        raise _too_deep(limits) from None
    return checked


def _checked(value: Any, levels: int, limits: Limits) -> Any:
    """A copy of `value` in plain JSON types."""
    kind = type(value)
    if kind is str:
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise Refused("text must be valid Unicode, with no lone surrogate") from None
        return value
    if kind is int or kind is float:
        if not (abs(value) < _TOO_LONG if kind is int else math.isfinite(value)):
            raise Refused("a number must be finite, and not too large or long to be read exactly")
        return value
    if kind is Rounded:
        raise Refused("this number would be rounded; send it as a string, or with fewer digits")
    if value is None or kind is bool:
        return value
    if levels <= 0:
        raise _too_deep(limits)
    step: str | int = 0
    try:
        if kind is list or kind is tuple:
            items = []
            for step, item in enumerate(value):  # noqa: B007 (the handler reads it)
                items.append(_checked(item, levels - 1, limits))
            return items
        if kind is RepeatedKey:
            step = value.key
            raise Refused("a key must not be repeated")
        if kind is dict or isinstance(value, Mapping):
            fields = {}
            for step, item in value.items():
                if type(step) is not str:
                    step = "?"
                    raise Refused("a key must be text")
                fields[step if step.isascii() else _checked(step, 0, limits)] = _checked(item, levels - 1, limits)
            return fields
    except Refused as refused:
        refused.path.append(step)
        raise
    raise Refused(f"a {kind.__name__} is not a JSON value")
