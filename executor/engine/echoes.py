"""A tool may quote a secret that it was given, under a name and in a shape that say nothing. But we know its value."""

import json
from collections.abc import Iterator
from typing import Any

from executor.ascii_json import encode
from executor.redaction import REDACTED

_SHORTEST = 6  # a shorter text is too likely to turn up by chance
_MOST = 64


def secrets_of(given: Any, redacted: Any) -> list[str]:
    """The texts that redaction hid whole, longest first."""
    return sorted({text for text in _hidden(given, redacted) if len(text) >= _SHORTEST}, key=len, reverse=True)[:_MOST]


def hide(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, REDACTED)
    elif isinstance(value, dict):
        return {hide(key, secrets): hide(item, secrets) for key, item in value.items()}
    elif isinstance(value, list):
        return [hide(item, secrets) for item in value]
    return value


def hide_in_json(text: str, secrets: list[str]) -> str:
    if any(encode(secret)[1:-1] in text for secret in secrets):
        return encode(hide(json.loads(text), secrets))
    return text


def _hidden(given: Any, redacted: Any) -> Iterator[str]:
    whole = redacted == REDACTED
    if isinstance(given, str) and whole:
        yield given
    elif isinstance(given, dict) and isinstance(redacted, dict):
        for key, item in given.items():
            yield from _hidden(item, redacted.get(key))
    elif isinstance(given, list) and (whole or isinstance(redacted, list)):
        for item, shown in zip(given, [REDACTED] * len(given) if whole else redacted, strict=False):
            yield from _hidden(item, shown)
