"""JSON replies. The standard library encodes, because orjson refuses long integers and lone surrogates."""

import json
import math
from collections.abc import Mapping
from typing import Any

from fastapi import Response

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_DEEPEST = 300  # past the most that the limit on arguments can be set to

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def reply(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None, media_type: str = "application/json"
) -> Response:
    try:
        text = _encode(value)
    except (ValueError, RecursionError):  # in the model's own output, beside calls that are already committed
        text = _encode(_encodable(value, _DEEPEST))
    return Response(text, status, {**_HEADERS, **(headers or {})}, media_type)


def _encodable(value: Any, levels: int) -> Any:
    """With null for what JSON cannot say."""
    if not levels or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, dict):
        return {name: _encodable(item, levels - 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item, levels - 1) for item in value]
    return value
