"""Our two tasks, and how to read them from a Celery message."""

import json
import uuid
from datetime import UTC, datetime
from typing import Any

REJECTED_QUEUE = "executor_rejected"
WAKE = "executor.wake"
EXECUTE = "executor.execute"


class Malformed(Exception):
    """A message that we will not run. The text says why, and quotes nothing from it."""


def read_task(message: Any) -> tuple[str, dict[str, Any]]:
    """Return the task's name and keyword arguments, from either version of Celery's message protocol."""
    if message.content_type != "application/json":
        raise Malformed("its content type is not application/json")
    try:
        # Not kombu's decoder, which converts any object whose keys are __type__ and __value__.
        body = json.loads(message.body)
    except (TypeError, ValueError, RecursionError):
        raise Malformed("its body is not JSON") from None
    match body:
        case [args, dict(kwargs), dict() | None as embedded]:
            options = {**(embedded or {}), **message.headers}
        case {"kwargs": dict(kwargs)}:
            args, options = body.get("args"), {**body, **message.headers}
        case _:
            raise Malformed("its body is not a Celery task with keyword arguments")
    if options.get("task") not in (WAKE, EXECUTE):
        raise Malformed(f"its task is not {EXECUTE}")
    if args:
        raise Malformed("it has positional arguments; send kwargs only")
    # Running such a task at once, or without its sequel, would not be what its sender asked for.
    for option in ("eta", "callbacks", "errbacks", "chain", "chord"):
        if options.get(option):
            raise Malformed(f"it uses Celery's {option}, which {EXECUTE} does not support")
    if options.get("expires") and _has_passed(options["expires"]):
        raise Malformed("it has expired")
    return options["task"], kwargs


def task_id(message: Any) -> str | None:
    """The sender's ID for the task, if it is of the kind that is safe to log."""
    try:
        return str(uuid.UUID(str(message.headers.get("id"))))
    except ValueError:
        return None


def _has_passed(moment: Any) -> bool:
    try:
        when = datetime.fromisoformat(moment)
    except (TypeError, ValueError):
        raise Malformed("its expiry is not a time") from None
    return when.replace(tzinfo=when.tzinfo or UTC) <= datetime.now(UTC)
