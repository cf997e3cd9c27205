"""What an application says about a response, checked before anything is read or stored."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, Required, TypedDict

from executor import keys
from executor.calls import JsonObject, Limits
from executor.errors import InvalidRequest
from executor.formats import arguments

MOST_LABELS = 64
UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")  # PostgreSQL's text holds neither

_NO_CONTEXT = keys.digest({})


class RequestOptions(TypedDict, total=False):
    """See docs/python.md for what each means."""

    request_id: Required[str]
    principal: Required[str]
    turn: int | None
    tenant: str | None
    context: Mapping[str, Any] | None
    labels: Mapping[str, str] | None
    ordered: bool
    on_failure: Literal["stop", "continue"]
    same_within: float | None


_OPTIONS = frozenset(RequestOptions.__annotations__)


@dataclass(slots=True)
class Request:
    request_id: str
    principal: str
    tenant: str | None
    turn: int | None
    context: JsonObject
    context_digest: str
    labels: dict[str, str]
    ordering: str | None
    intent_window: float | None

    @property
    def salt(self) -> str:
        """Makes the IDs that we give to calls without one differ between the responses of a conversation."""
        return f"{self.request_id} {self.turn}"


def read_request(options: Mapping[str, Any], limits: Limits) -> Request:
    if not _OPTIONS.issuperset(options):
        stranger = next(str(name)[:64] for name in options if name not in _OPTIONS)
        raise InvalidRequest(f"There is no option {stranger!r}. Choose from: {', '.join(sorted(_OPTIONS))}.")
    get = options.get
    ordered, on_failure, window = get("ordered", True), get("on_failure", "stop"), get("same_within")
    if not isinstance(ordered, bool):
        raise InvalidRequest("ordered must be true or false.")
    if on_failure not in ("stop", "continue"):
        raise InvalidRequest('on_failure must be "stop" or "continue".')
    if window is not None and (type(window) not in (int, float) or not 0 < window < 1e10):
        raise InvalidRequest("same_within must be a number of seconds above zero.")
    context = read_context(get("context"), limits)
    return Request(
        read_name("request_id", get("request_id"), limits.id_length),
        read_name("principal", get("principal"), limits.id_length),
        None if get("tenant") is None else read_name("tenant", get("tenant"), limits.id_length),
        read_turn(get("turn")),
        context,
        keys.digest(context) if context else _NO_CONTEXT,
        read_labels(get("labels"), limits),
        on_failure if ordered else None,
        window,
    )


def read_name(what: str, value: Any, longest: int) -> str:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise InvalidRequest(f"{what} is missing or empty. Give it a value.")
    return read_text(what, value, longest)


def read_text(what: str, value: Any, longest: int) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"{what} must be text, not {type(value).__name__}.")
    if len(value) > longest:
        raise InvalidRequest(f"{what} is longer than the limit of {longest} characters.", code="limit_exceeded")
    if not value.isprintable() and UNSTORABLE.search(value):
        raise InvalidRequest(f"{what} holds a NUL or a lone surrogate. Remove it.")
    return str.__str__(value)


def read_turn(turn: Any) -> int | None:
    if turn is not None and (type(turn) is not int or not 0 <= turn < 2**63):
        raise InvalidRequest("turn must be a whole number from 0 to 2^63 - 1.")
    return turn


def read_labels(labels: Any, limits: Limits) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or len(labels) > MOST_LABELS:
        raise InvalidRequest(f"labels must map at most {MOST_LABELS} names to text.")
    longest = limits.id_length
    return {read_name("A label's name", k, longest): read_text("A label", v, longest) for k, v in labels.items()}


def read_context(context: Any, limits: Limits) -> JsonObject:
    if context is None:
        return {}
    if not isinstance(context, Mapping):
        raise InvalidRequest(f"context must be a mapping, not {type(context).__name__}.")
    try:
        return arguments.from_value(dict(context), limits)
    except arguments.Refused as refused:
        raise InvalidRequest(f"context must be JSON within the limits for arguments: {refused.rule}.") from None


def read_timeout(timeout: Any) -> float:
    """Seconds to wait; None is for as long as it takes."""
    if timeout is None:
        return float("inf")
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 0:
        raise InvalidRequest("timeout must be a number of seconds or a timedelta, zero or more.")
    return timeout if timeout < threading.TIMEOUT_MAX / 2 else float("inf")
