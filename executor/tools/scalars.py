"""Strict readings of single JSON values, where pydantic's are too lax or too strict."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic_core import PydanticCustomError

from executor.tools.arguments import EXACT_FLOATS
from executor.tools.problems import INEXACT_INTEGER

OUR_RULE = "executor_rule"
DECIMAL_PATTERN = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,4})?$"

_DECIMAL = re.compile(DECIMAL_PATTERN)
_FLOAT_DIGITS = 15  # a decimal number of this many digits always survives being read as a float
_TIMESTAMP = re.compile(r"[+-]?[0-9]*\.?[0-9]*([eE][+-]?[0-9]+)?")


def refuse(rule: str) -> PydanticCustomError:
    """An error whose text is ours, and so safe to show."""
    return PydanticCustomError(OUR_RULE, "{rule}", {"rule": rule})


def integer(value: Any) -> Any:
    """Read 5.0 as 5."""
    if isinstance(value, float) and value.is_integer():
        if abs(value) >= EXACT_FLOATS:
            raise refuse(INEXACT_INTEGER)
        return int(value)
    return value


def decimal(value: Any) -> Any:
    """Keep the digits that were sent, and refuse a number that may already have lost some."""
    if isinstance(value, float):
        value = repr(value)
        if len(value.partition("e")[0].replace(".", "").strip("-0")) > _FLOAT_DIGITS:
            raise refuse("has too many digits to be exact as a number; send it as a string")
    if isinstance(value, str) and not _DECIMAL.fullmatch(value):
        raise refuse("must be a finite decimal number, in plain digits")
    return value


def iso_text(value: Any) -> Any:
    """Refuse a number, even in quotes, as a date, time or duration: pydantic would guess its unit."""
    if isinstance(value, int | float | Decimal) or (isinstance(value, str) and _TIMESTAMP.fullmatch(value)):
        raise refuse("must be a string in ISO 8601 format")
    return value


def choice(options: Iterable[Any]) -> Callable[[Any], Any]:
    """Match an enum's or a literal's options by JSON value and type: Python holds that `True == 1`."""
    pairs = [(option.value if isinstance(option, Enum) else option, option) for option in options]
    pairs = [(list(value) if isinstance(value, tuple) else value, option) for value, option in pairs]
    rule = "must be one of " + ", ".join(repr(value) for value, _ in pairs)

    def match(sent: Any) -> Any:
        for value, option in pairs:
            if sent is option or (sent == value and isinstance(sent, bool) == isinstance(value, bool)):
                return option
        raise refuse(rule)

    return match
