"""Text into values: JSON, JSON Lines and server-sent events.

The standard library decodes, because orjson rounds long integers and hides repeated keys. What is wrong inside a value
is marked and not raised, so that it can refuse the one call that holds it.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from executor.calls import JsonObject, Limits
from executor.formats import refusals

MAX_DIGITS = 4300  # the most that Python turns into an integer or back
_MATERIAL = Decimal("0.001")
_BLANK = re.compile(r"(?:[ \t\r\n\ufeff]|\[DONE\])*")
_EVENT_FIELD = re.compile(r"(?:data|event|id|retry)?:")
_LINE = re.compile(r'\{"|(?:data|event|id|retry)?:|\[DONE\]|$')
_BYTES_LINE = re.compile(_LINE.pattern.encode())
_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "heartbeat")


class RepeatedKey(dict[str, Any]):
    """An object whose text gave `key` more than once."""

    key: str


class Rounded(float):
    """A number whose text said more than a float can hold."""


def _object(pairs: list[tuple[str, Any]]) -> JsonObject:
    value = dict(pairs)
    if len(value) == len(pairs):
        return value
    marked = RepeatedKey(value)
    marked.key = Counter(key for key, _ in pairs).most_common(1)[0][0]
    return marked


def _integer(text: str) -> float:
    return int(text) if len(text) <= MAX_DIGITS else math.nan


def _fraction(text: str) -> float:
    """A float may later pass for an integer or a decimal amount, so it must print as the number that was written."""
    value = float(text)
    if text == repr(value) or not math.isfinite(value):
        return value
    try:
        written, printed = Decimal(text), Decimal(repr(value))
    except ArithmeticError:
        return Rounded(value)
    if written == printed:
        return value
    if value.is_integer():
        return int(written) if written == written.to_integral_value() else Rounded(value)
    # C and its kin print the float 0.1 as 0.10000000000000001. In the trillions that last digit is a cent, and counts.
    is_spelling = written in (Decimal(f"{value:.17g}"), Decimal(f"{value:.16g}"))
    return value if is_spelling and abs(written - printed) < _MATERIAL else Rounded(value)


_HOOKS: dict[str, Any] = {"object_pairs_hook": _object, "parse_int": _integer, "parse_float": _fraction}
DECODER = json.JSONDecoder(**_HOOKS)
loads: Callable[[bytes | bytearray], Any] = partial(json.loads, **_HOOKS)
encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


def decode(body: str | bytes | bytearray, limits: Limits) -> Iterator[Any]:
    """Each document or event in `body`."""
    if (byte_length(body) if isinstance(body, str) else len(body)) > limits.response_bytes:
        raise refusals.past("response_bytes", limits)
    try:
        text = body if isinstance(body, str) else body.decode(json.detect_encoding(body))
    except UnicodeDecodeError as error:
        raise refusals.not_json(f"byte {error.start} is not valid {error.encoding}") from None
    if _EVENT_FIELD.match(text, start := _skip_blank(text, 0)):
        return _events(text[start:], limits)
    return _values(text, limits, "")


def join_pieces(pieces: list[Any]) -> str | bytes:
    """The body that an HTTP client gave in chunks, or in lines without their ends."""
    if all(isinstance(piece, str) for piece in pieces):
        lines = all("\n" not in piece and _LINE.match(piece) for piece in pieces)
        return ("\n" if lines else "").join(pieces)
    if all(isinstance(piece, bytes | bytearray) for piece in pieces):
        lines = all(b"\n" not in piece and _BYTES_LINE.match(piece) for piece in pieces)
        return (b"\n" if lines else b"").join(pieces)
    raise refusals.unknown_format("a stream that mixes text with other values")


def _skip_blank(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def _values(text: str, limits: Limits, place: str) -> Iterator[Any]:
    position = 0
    while (position := _skip_blank(text, position)) < len(text):
        try:
            value, position = DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            what = error.msg.removesuffix(" at").lower()
            raise refusals.not_json(f"{what} at line {error.lineno}, column {error.colno}{place}") from None
        except RecursionError:
            raise refusals.past("argument_depth", limits) from None
        yield value


def _events(text: str, limits: Limits) -> Iterator[Any]:
    import httpx2

    try:
        content = text.encode() + b"\n\n"  # without a closing blank line the last event would be lost
    except UnicodeEncodeError as error:
        raise refusals.not_json(f"character {error.start} is a lone surrogate") from None
    response = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream; charset=utf-8"},
        content=content,
        request=httpx2.Request("GET", "/"),
    )
    for number, event in enumerate(httpx2.EventSource(response, max_event_size=None), 1):
        if event.event in _KEEP_ALIVES:
            continue
        if event.event == "error":
            yield {"error": event.data or True}
        for value in _values(event.data, limits, f" of event {number}"):
            if type(value) is dict and event.event != "message":
                value.setdefault("type", event.event)
            yield value
    # A server that fails in mid-stream may write a bare JSON error, which the event framing would pass over.
    for line in re.findall(r'^\s?\{\s*"error"\s*:', text, re.MULTILINE):
        yield {"error": line}
