"""Times, durations and statuses as a page words them."""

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
    Status.UNKNOWN: "Its effect may or may not have happened. It will not be run again.",
}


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
    "meaning": _MEANINGS.get,
    "moment": moment,
    "number": "{:,}".format,
    "words": lambda name: name.replace("_", " ").capitalize(),
}
