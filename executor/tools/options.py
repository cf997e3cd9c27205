"""The keywords of `@app.tool`, each checked and normalised."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal, Required, TypedDict

from executor.calls import Effect, JsonObject
from executor.durations import Duration, seconds
from executor.errors import ToolDefinitionError

# What every provider accepts: OpenAI refuses dots and more than 64 characters, Gemini a leading digit or dash.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# PGMQ makes a lower-case table name from it, and has room for 47 characters.
_QUEUE = re.compile(r"[a-z][a-z0-9_]{0,46}")
# What other task libraries call our options.
_ELSEWHERE = {"retries": "attempts", "max_retries": "attempts", "retry": "attempts", "time_limit": "timeout"}


class ToolOptions(TypedDict, total=False):
    """See docs/tools.md for what each means."""

    effect: Required[Effect | Literal["read", "transactional", "idempotent", "external"]]
    name: str | None
    description: str | None
    schema: JsonObject | None
    timeout: Duration | None
    attempts: int | None
    retry_for: Duration | None
    key_ttl: Duration | None
    repeatable: bool
    once_per: Sequence[str]
    within: Duration | None
    serialize_by: Sequence[str]
    max_concurrency: int | None
    queue: str | None
    redact: Sequence[str]
    keep: Sequence[str]
    allow_redacted: bool


class Options:
    """Reads the keywords as they were given. None stands for one that was left out."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        known = list(ToolOptions.__annotations__)
        for option in given:
            if option not in known:
                near = [_ELSEWHERE[option]] if option in _ELSEWHERE else get_close_matches(option, known)
                hint = f"did you mean {' or '.join(near)}?" if near else f"the options are {', '.join(known)}"
                raise ToolDefinitionError(f"there is no option {option}=; {hint}")
        self._given = given

    def typed(self, option: str, kind: type) -> Any:
        value = self._given.get(option)
        if value is not None and not isinstance(value, kind):
            raise ToolDefinitionError(f"{option}= must be a {kind.__name__}, not {type(value).__name__}")
        return value

    def effect(self) -> Effect:
        value = self._given.get("effect", "")
        if value not in list(Effect):
            problem = f"effect={value!r} is not an effect" if value else "effect= is required"
            raise ToolDefinitionError(f"{problem}; choose one of {', '.join(Effect)}")
        return Effect(value)

    def name(self, default: str) -> str:
        name: str | None = self.typed("name", str)
        name = default if name is None else name
        if not _NAME.fullmatch(name):
            raise ToolDefinitionError(
                f"some providers refuse the name {name!r}; pass a name= of 1 to 64 ASCII letters, digits, _ and -, "
                "starting with a letter or _"
            )
        return name

    def queue(self) -> str | None:
        queue: str | None = self.typed("queue", str)
        if queue is not None and not _QUEUE.fullmatch(queue):
            raise ToolDefinitionError(
                f"queue={queue!r} must be 1 to 47 lower-case letters, digits and _, starting with a letter"
            )
        return queue

    def duration(self, option: str) -> float | None:
        value = self._given.get(option)
        try:
            return None if value is None else seconds(value)
        except ValueError as error:
            raise ToolDefinitionError(f"{option}=: {error}") from None

    def count(self, option: str) -> int | None:
        value: int | None = self._given.get(option)
        if value is not None and (type(value) is not int or not 0 < value < 2**31):
            raise ToolDefinitionError(f"{option}={value!r} must be a whole number from 1 to {2**31 - 1}")
        return value

    def names(self, option: str) -> tuple[str, ...]:
        value = self._given.get(option)
        if value is None:
            return ()
        if isinstance(value, str):
            raise ToolDefinitionError(f"{option}= takes a tuple of names; write {option}=({value!r},)")
        if not isinstance(value, tuple | list) or not all(isinstance(name, str) and name for name in value):
            raise ToolDefinitionError(f"{option}= must be a tuple of names")
        return tuple(dict.fromkeys(value))

    def scope(self, option: str, arguments: Mapping[str, str]) -> tuple[str, ...]:
        """Read `once_per` or `serialize_by`. `arguments` maps each name of an argument to the one in the schema."""
        names = self.names(option)
        for name in names:
            of_request = name in ("principal", "request_id") or (name.startswith("context.") and name != "context.")
            if of_request and name in arguments:
                raise ToolDefinitionError(
                    f"{option}= is ambiguous: {name!r} is both an argument and a fact of the request; "
                    "rename the argument"
                )
            if not of_request and name not in arguments:
                choices = ", ".join([*dict.fromkeys(arguments.values()), "principal", "request_id", "context.NAME"])
                raise ToolDefinitionError(f"{option}= names {name!r}, which is no argument; choose from {choices}")
        return tuple(arguments.get(name, name) for name in names)
