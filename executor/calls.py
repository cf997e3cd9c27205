"""The words that every layer shares: calls, their statuses and their outcomes."""

from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal

Format = Literal["responses", "chat", "anthropic", "gemini"]
JsonObject = dict[str, Any]

DEFAULT_QUEUE = "executor"


class Status(StrEnum):
    """Where a call stands."""

    PENDING = "pending"
    AWAITING_APPROVAL = "awaiting_approval"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    DENIED = "denied"
    SKIPPED = "skipped"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"
    UNKNOWN = "unknown"


# Calls that have not ended yet. An `unknown` call has ended, though it can still be settled one way or the other.
OPEN = frozenset({Status.PENDING, Status.AWAITING_APPROVAL, Status.RUNNING})

# The code of a `duplicate` whose first call succeeded, but was followed by other effects that may have undone it.
OVERTAKEN = "overtaken"


class Effect(StrEnum):
    """What a tool's author promises about running it twice."""

    READ = "read"
    TRANSACTIONAL = "transactional"
    IDEMPOTENT = "idempotent"
    EXTERNAL = "external"


@dataclass(frozen=True, slots=True)
class Limits:
    """How much of a response we read before we refuse it."""

    response_bytes: int = 16 * 1024 * 1024
    calls: int = 128
    argument_bytes: int = 1024 * 1024
    argument_depth: int = 64
    id_length: int = 512


@dataclass(frozen=True, slots=True)
class CallError:
    """Why a call did not succeed."""

    code: str
    message: str


@dataclass(slots=True)
class ProposedCall:
    """One call as a model proposed it, in no provider's format."""

    call_id: str  # unique in its response: the provider's own ID where that is usable
    name: str
    arguments: JsonObject | None  # None when `error` is set
    sent_id: str | None = None  # as the provider sent it; None if missing or empty
    positional: bool = False  # the ID was missing or shared, so the position is part of the key
    custom: bool = False  # a free-text tool call, answered in its own shape
    error: CallError | None = None
    refused_text: str = ""  # the refused arguments, only ever hashed
    caller: JsonObject | None = None  # the hosted program that made the call, and awaits its answer
    others_before: int = 0  # earlier calls that are not ours to run. They still count towards a `positional` key


@dataclass(frozen=True, slots=True)
class Answer:
    """What the model is told about one call. `content` is JSON text."""

    call: ProposedCall
    content: str
    is_error: bool


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """What a model needs to know about a tool. `parameters` is its whole JSON Schema, in no provider's dialect."""

    name: str
    description: str
    parameters: JsonObject


@dataclass(frozen=True, slots=True)
class Outcome:
    """One call and what has come of it. Arguments, result and error are redacted."""

    reference: str
    request_id: str
    call_id: str
    principal: str
    tenant: str | None
    turn: int | None
    tool: str
    arguments: JsonObject | None
    status: Status
    result: Any
    error: CallError | None
    replayed: bool
    attempts: int
    labels: dict[str, str]
    related: str | None  # the operation that this one repeats or conflicts with
    related_status: Status | None  # that operation's, when this one ended as its repeat
    rule_id: int | None
    truncated: bool
    pruned: bool
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    def to_dict(self) -> JsonObject:
        """The same names, as JSON values."""
        return _as_json(self)


@dataclass(frozen=True, slots=True)
class Event:
    """One line of the audit trail. Changes to the policy and to keys have no `reference`."""

    cursor: int
    at: datetime
    kind: str
    reference: str | None
    status: Status | None
    actor: str | None
    attempt: int | None
    code: str | None
    reason: str | None
    rule_id: int | None
    rule: str | None
    request_id: str | None
    principal: str | None
    tenant: str | None
    tool: str | None

    def to_dict(self) -> JsonObject:
        """The same names, as JSON values."""
        return _as_json(self)


@dataclass(frozen=True, slots=True)
class Pause:
    """Calls of the tools that match `tool` stay pending until someone resumes them."""

    id: int
    tool: str
    after_loss: bool  # we paused every side effect ourselves, because the database lost commits
    actor: str
    reason: str
    since: datetime

    def to_dict(self) -> JsonObject:
        """The same names, as JSON values."""
        return _as_json(self)


def _as_json(item: Any) -> JsonObject:
    plain = {}
    for field in fields(item):
        value = getattr(item, field.name)
        if isinstance(value, datetime):
            value = value.astimezone(UTC).isoformat()
        elif isinstance(value, StrEnum):
            value = value.value
        elif is_dataclass(value):
            value = _as_json(value)
        plain[field.name] = value
    return plain
