"""The words that every layer shares: calls, their statuses and their outcomes."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

Format = Literal["responses", "chat", "anthropic", "gemini"]
JsonObject = dict[str, Any]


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
