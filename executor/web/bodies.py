"""Request bodies, read with the decoder that reads a model's response, so that nothing it would refuse is lost."""

import json
from collections.abc import Collection

from fastapi import Request
from starlette.requests import ClientDisconnect

from executor.calls import JsonObject
from executor.errors import InvalidRequest, LimitExceeded
from executor.formats.decoding import RepeatedKey, loads
from executor.web.problems import UnreadableBody, name_field


async def read(request: Request, most: int) -> bytearray:
    """Stops at the limit, whatever length was announced."""
    _check_size(int(request.headers.get("content-length", 0)), most)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body), most)
    except ClientDisconnect:
        raise UnreadableBody("The body broke off. Nothing ran.") from None
    return body


def fields(body: bytearray, known: Collection[str]) -> JsonObject:
    """The body's object. A field that is null counts as left out."""
    try:
        value = loads(body)
    except UnicodeDecodeError as error:
        raise UnreadableBody(f"Byte {error.start} of the body is not valid. Send uncompressed UTF-8.") from None
    except json.JSONDecodeError as error:
        what = error.msg.removesuffix(" at").lower()
        raise UnreadableBody(f"The body is not JSON: {what} at line {error.lineno}, column {error.colno}.") from None
    except RecursionError:
        raise LimitExceeded("The body is nested far deeper than EXECUTOR_MAX_ARGUMENT_DEPTH allows.") from None
    rule = f"The body must be a JSON object with no fields but these: {', '.join(known)}."
    if not isinstance(value, dict):
        raise InvalidRequest(rule)
    if (stranger := next((name for name in value if name not in known), None)) is not None:
        bare = " Put the model's response under response." if "response" in known and "response" not in value else ""
        raise InvalidRequest(f"There is an unknown field{name_field(stranger)}. {rule}{bare}")
    for name, item in [("The body", value), *value.items()]:
        if isinstance(item, RepeatedKey) and name != "response":  # the parser has its own words for that
            raise InvalidRequest(f"{name} gives a key twice. Give each key once.")
    return {name: item for name, item in value.items() if item is not None}


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise LimitExceeded(
            f"The body is larger than {most} bytes, the limit set by EXECUTOR_MAX_RESPONSE_BYTES. Nothing ran."
        )
