"""What goes to the model, in its provider's format."""

from collections.abc import Sequence
from typing import Protocol

from executor.calls import Answer, Format, JsonObject, ProposedCall, ToolSpec
from executor.errors import InvalidRequest
from executor.formats import anthropic, chat, gemini, responses


class _Writer(Protocol):
    def result(self, answer: Answer) -> JsonObject: ...
    def group(self, results: Sequence[JsonObject]) -> Sequence[JsonObject]: ...
    def rebuild(self, calls: Sequence[ProposedCall]) -> list[JsonObject]: ...
    def definitions(self, specs: Sequence[ToolSpec]) -> list[JsonObject]: ...


_WRITERS: dict[str, _Writer] = {"responses": responses, "chat": chat, "anthropic": anthropic, "gemini": gemini}


def _writer(format: str) -> _Writer:
    try:
        return _WRITERS[format]
    except (KeyError, TypeError):
        raise InvalidRequest(f"Unknown format {format!r}. Use one of: {', '.join(_WRITERS)}.") from None


def results(format: Format, answers: Sequence[Answer]) -> list[JsonObject]:
    """One result for each call."""
    return list(map(_writer(format).result, answers))


def messages(format: Format, output: Sequence[JsonObject], results: Sequence[JsonObject]) -> list[JsonObject]:
    """What to append to the transcript: the model's output, then the results, grouped as its provider wants."""
    writer = _writer(format)
    return [*output, *writer.group(results)] if results else list(output)


def rebuild(format: Format, calls: Sequence[ProposedCall]) -> list[JsonObject]:
    """An output that holds just these calls, for when the model's own is not at hand."""
    writer = _writer(format)
    return writer.rebuild(calls) if calls else []


def definitions(format: str, specs: Sequence[ToolSpec]) -> list[JsonObject]:
    """The value for the SDK's `tools=`."""
    return _writer(format).definitions(specs)
