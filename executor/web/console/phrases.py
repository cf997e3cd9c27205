"""Times, durations, statuses and events as a page words them."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup

from executor.calls import Status

_MEANINGS = {
    Status.PENDING: "Accepted, and not running yet.",
    Status.AWAITING_APPROVAL: "It will not run until a person approves it.",
    Status.RUNNING: "The tool is running now.",
    Status.SUCCEEDED: "The tool did its work.",
    Status.FAILED: "The effect did not happen.",
    Status.REJECTED: "It did not pass the checks on its tool and arguments, so it had no effect.",
    Status.DENIED: "The policy, a budget, the tool's own check or a person refused it, so it had no effect.",
    Status.SKIPPED: "It was given up, and had no effect.",
    Status.DUPLICATE: "Another operation had asked for the same thing, so this one did not run.",
    Status.CONFLICT: "It clashes with an earlier operation, so it did not run.",
    Status.UNKNOWN: "Its effect may or may not have happened.",
}
_EVENTS = {
    "retried": "Tried again with its key",
    "retry_put_off": "Retry put off",
    "retries_ended": "No more retries",
}
_ENDS_OF_RETRIES = {
    "crashes": "Too many attempts ended with their process.",
    "effect_changed": "The tool's declaration has changed, and no longer allows them.",
    "invalid_arguments": "The tool no longer accepts its arguments or context.",
    "key_expired": "The other side may no longer remember its key.",
    "not_allowed": "The policy no longer allows it.",
    "not_authorized": "The tool's own check refused it.",
    "tool_error": "The tool refused a retry, which says nothing of the attempts before.",
    "tried_enough": "It has been tried for as long as it may be.",
}


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def duration(seconds: float) -> str:
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 1), ("min", 60, 1), ("s", 1, 1)):
        if seconds >= size * least:
            return f"{_rounded(seconds / size)} {unit}"
    return f"{_rounded(max(seconds, 0) * 1000)} ms"


def moment(at: datetime) -> Markup:
    return _time(at, _in_full(at))


def ago(at: datetime) -> Markup:
    seconds = int((datetime.now(UTC) - at).total_seconds())
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 1), ("min", 60, 1), ("s", 1, 5)):
        if seconds >= size * least:
            return _time(at, f"{seconds // size} {unit} ago")
    return _time(at, "just now")


def _rounded(number: float) -> str:
    return f"{number:.0f}" if number >= 10 else f"{round(number, 1):g}"


def _in_full(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _time(at: datetime, text: str) -> Markup:
    return Markup('<time datetime="{}" title="{}">{}</time>').format(at.isoformat(), _in_full(at), text)


FILTERS: dict[str, Callable[..., Any]] = {
    "ago": ago,
    "duration": duration,
    "end_of_retries": lambda code: _ENDS_OF_RETRIES.get(code, ""),
    "event": lambda kind: _EVENTS.get(kind) or words(kind),
    "meaning": _MEANINGS.get,
    "moment": moment,
    "number": "{:,}".format,
    "words": words,
}
