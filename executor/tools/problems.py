"""Telling a model what was wrong with its arguments: fields and rules, never values."""

import re
from collections.abc import Container, Iterable, Sequence

_MOST = 10
_LONGEST = 300
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,39}")

UNEXPECTED = "is not a known field; remove it"
INEXACT_INTEGER = "is too large to be exact with a fraction or an exponent; write out all its digits"


def problem(path: Sequence[str | int], rule: str, declared: Container[str]) -> str:
    """Spell one problem. A mapping's keys are data, so a key that the tool does not declare is shown as `*`."""
    where = ""
    for position, step in enumerate(path, 1):
        if isinstance(step, int):
            where += f"[{step}]"
        elif step in declared or (rule == UNEXPECTED and position == len(path) and _PLAIN_NAME.fullmatch(step)):
            where += f".{step}"
        else:
            where += ".*"
    return _cut(f"{_cut(where.removeprefix('.'), _LONGEST // 2) or 'arguments'}: {rule}", _LONGEST)


def summarise(problems: Iterable[str]) -> str:
    """Join the first few distinct problems."""
    shown: list[str] = []
    for text in problems:
        if text not in shown:
            if len(shown) == _MOST:
                return "; ".join([*shown, "and more"])
            shown.append(text)
    return "; ".join(shown)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
