"""Compact, ASCII-only JSON, which any `text` column can hold."""

import json
from typing import Any

import orjson

_escaping = {
    sort: json.JSONEncoder(sort_keys=sort, separators=(",", ":"), allow_nan=False, check_circular=False).encode
    for sort in (False, True)
}


def encode(value: Any, *, sort_keys: bool = False) -> str:
    """orjson is many times quicker, but it escapes nothing past ASCII and refuses huge integers."""
    try:
        text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None).decode()
        if text.isascii() and "\x7f" not in text:
            return text
    except TypeError:
        pass
    return _escaping[sort_keys](value)
