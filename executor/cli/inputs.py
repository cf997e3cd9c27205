"""From what was typed to the values that the client takes."""

import getpass
import os
import sys
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter

from executor import durations
from executor.calls import Limits
from executor.errors import InvalidRequest

if TYPE_CHECKING:
    from executor.engine.admin.searches import Filters


def read_file(path: str, limit: int, typed_in: Path = Path()) -> bytes:
    """`-` is standard input. One byte past the limit is read, for the reader to refuse, and no more."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(typed_in / path, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.", code="unreadable_file") from None


def json_value(option: str, text: str | None, limits: Limits) -> Any:
    """Read as strictly as a model's arguments are: no repeated key, NaN or trailing text."""
    from executor.formats import arguments
    from executor.formats.decoding import DECODER

    if text is None:
        return None
    try:
        return arguments.from_value({"value": DECODER.decode(text)}, limits)["value"]
    except (ValueError, RecursionError) as error:
        problem = f"""it is not JSON ({error}). Quote it for the shell, as in '{{"id": "re_1"}}'"""
    except arguments.Refused as refused:
        problem = refused.rule
    raise BadParameter(f"{problem}.", param_hint=option)


def json_object(option: str, text: str | None, limits: Limits) -> dict[str, Any] | None:
    value = json_value(option, text, limits)
    if text is not None and not isinstance(value, dict):
        raise BadParameter("it must be a JSON object.", param_hint=option)
    return value  # type: ignore[no-any-return]


def labels(pairs: list[str] | None) -> dict[str, str] | None:
    found: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (name and equals) or found.setdefault(name, value) != value:
            raise BadParameter("write NAME=VALUE, with one value for each name.", param_hint="--label")
    return found or None


def filters(
    request_id: str | None,
    principal: str | None,
    tenant: str | None,
    tool: str | None,
    label_pairs: list[str] | None,
    since: str | None,
    until: str | None,
) -> "Filters":
    return {
        "request_id": request_id,
        "principal": principal,
        "tenant": tenant,
        "tool": tool,
        "labels": labels(label_pairs),
        "since": _moment("--since", since),
        "until": _moment("--until", until),
    }


def _moment(option: str, text: str | None) -> datetime | None:
    """A time with no zone is UTC, like every time that we print."""
    if text is None:
        return None
    try:
        return datetime.now(UTC) - timedelta(seconds=durations.seconds(text))
    except ValueError:
        pass
    try:
        found = datetime.fromisoformat(text.strip())
        return found.replace(tzinfo=found.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadParameter("write 2027-01-31, 2027-01-31T09:00Z, or an age such as 2h.", param_hint=option) from None


def actor(given: str | None) -> str:
    try:
        return getpass.getuser() if given is None else given
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"
