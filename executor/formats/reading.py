"""From whatever an SDK gave the application to a proposal: tell the format from the shape, and read it."""

from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import Any

from executor.calls import JsonObject, Limits
from executor.errors import InvalidResponse
from executor.formats import anthropic, chat, foreign, gemini, ownership, refusals, responses
from executor.formats.chat_stream import ChatStream
from executor.formats.decoding import decode, join_pieces
from executor.formats.proposal import Draft, Proposal
from executor.formats.shapes import as_list, as_object, is_object
from executor.formats.stream import Stream
from executor.formats.transcript import is_result

_DEFAULT_LIMITS = Limits()
_TEXT = (str, bytes, bytearray)
_GEMINI_RESPONSE = {"candidates", "promptFeedback", "prompt_feedback"}
_GEMINI_PART = {"functionCall", "function_call", "text", "thoughtSignature", "thought_signature"}
_GEMINI_PART |= {"executableCode", "executable_code", "inlineData", "inline_data"}
_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_")
_ANTHROPIC_BLOCKS = (ownership.ANTHROPIC_PROVIDER | {"tool_use"}) - ownership.RESPONSES_PROVIDER
_RESPONSES_ITEMS = (ownership.RESPONSES_PROVIDER | ownership.RESPONSES_APPLICATION) - ownership.ANTHROPIC_PROVIDER


def parse(response: Any, limits: Limits = _DEFAULT_LIMITS, *, salt: str = "") -> Proposal:
    """Read a whole response, a bare message or a stream. Calls that lack an ID get one made from `salt`."""
    if type(response) is dict or is_object(response):
        foreign.check_object(response)
        return _read_object(as_object(response, "the response"), limits, salt)
    if isinstance(response, Proposal):
        return response
    if isinstance(response, Accumulator):
        return response._read(limits, salt)
    gathered = Accumulator(limits)
    if isinstance(response, _TEXT):
        gathered._take_text(response)
        return gathered._read(limits, salt)
    with _stream_failures():
        if isinstance(response, Iterable):
            gathered._drain(response)
        elif isinstance(response, AbstractContextManager):  # an SDK's stream helper, not yet entered
            with response as events:
                gathered._drain(events)
        elif isinstance(response, AsyncIterable | AbstractAsyncContextManager):
            raise refusals.unknown_format("an async stream here: use the method's async twin")
        else:
            raise refusals.unknown_format(f"a value of type {type(response).__name__}")
    return gathered._read(limits, salt)


async def aparse(response: Any, limits: Limits = _DEFAULT_LIMITS, *, salt: str = "") -> Proposal:
    """As `parse`, and also drains an async stream."""
    if isinstance(response, AsyncIterable):
        gathered = Accumulator(limits)
        with _stream_failures():
            async for event in response:
                gathered._take_piece(event)
        return gathered._read(limits, salt)
    if isinstance(response, AbstractAsyncContextManager):
        with _stream_failures():
            async with response as events:
                return await aparse(events, limits, salt=salt)
    if isinstance(response, Iterator | AbstractContextManager):
        import asyncio

        # A live blocking stream would stall the event loop.
        return await asyncio.to_thread(parse, response, limits, salt=salt)
    return parse(response, limits, salt=salt)


class Accumulator:
    """Gathers a stream while the application shows its text. Once it has ended, pass this as the response."""

    def __init__(self, limits: Limits = _DEFAULT_LIMITS) -> None:
        self._limits = limits
        self._stream: Stream | None = None
        self._others: list[JsonObject] = []  # what came before any event: a response, or the items of a message
        self._pieces: list[Any] = []  # a body that arrives as chunks of text
        self._room = limits.response_bytes
        self._failure: InvalidResponse | None = None

    def add(self, event: Any) -> str:
        """Take one event, as an SDK object, a dict or a line of text. Returns the new text to show, often empty."""
        if self._failure:
            raise self._failure
        try:
            return self._take_text(event) if isinstance(event, _TEXT) else self._take(event)
        except InvalidResponse as failure:
            self._failure = failure  # an application that catches this must not get to run the rest
            raise

    def _drain(self, events: Iterable[Any]) -> None:
        for event in events:
            self._take_piece(event)

    def _take_piece(self, piece: Any) -> None:
        if isinstance(piece, _TEXT):
            self._spend(len(piece) or 1)
            self._pieces.append(piece)
        else:
            self._take(piece)

    def _take_text(self, text: str | bytes | bytearray) -> str:
        shown = []
        for value in decode(text, self._limits):
            shown += [self._take(event) for event in (value if type(value) is list else [value])]
        return "".join(shown)

    def _take(self, value: Any) -> str:
        if type(value) is not dict and not is_object(value):
            raise refusals.unknown_format(f"a value of type {type(value).__name__}")
        event = as_object(value, "an event")
        if event.get("type") == "chunk" and "chunk" in event:  # from the openai package's stream helper
            event = as_object(event["chunk"], "a chunk")
        self._spend(4)  # so that an endless stream of empty events is refused too
        kind = _stream_kind(event)
        if kind is None and self._stream is None:
            foreign.check_object(value)
            foreign.check_format(event)
            self._spend(60)  # it is kept whole
            self._others.append(event)
            if "type" not in event or event["type"] == "error":  # a hosted tool's item may report its own error
                refusals.check_no_error(event)
            return ""
        refusals.check_no_error(event)
        if self._stream is None and kind:
            self._stream = kind(self._limits)
        if self._stream is None or (kind and not isinstance(self._stream, kind)):
            raise refusals.ambiguous("the stream mixes two formats")
        if kind is None and _is_whole(event) and "choices" not in event:
            raise refusals.ambiguous("it holds both a stream and a whole response")
        return self._stream.add(event)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise refusals.past("response_bytes", self._limits)

    def _read(self, limits: Limits, salt: str) -> Proposal:
        if self._failure:
            raise self._failure
        if self._pieces:
            if self._stream or self._others:
                raise refusals.unknown_format("a stream that mixes text with other values")
            return parse(join_pieces(self._pieces), limits, salt=salt)
        others = self._others
        if self._stream is None and len(others) == 1:
            return _read_object(others[0], limits, salt)
        if any(map(_is_whole, others)):
            raise refusals.ambiguous("it holds more than one response or message")
        if self._stream:
            return self._stream.read(Draft(limits, salt))
        return _read_items(others, Draft(limits, salt))


@contextmanager
def _stream_failures() -> Iterator[None]:
    try:
        yield
    except InvalidResponse:
        raise
    except Exception as error:
        raise refusals.incomplete(f"the stream broke off with {type(error).__name__}") from error


def _is_whole(value: JsonObject) -> bool:
    """Whether this is a response or a message, and not an event or one item of a message."""
    if "type" in value:
        return value["type"] == "message" and ("stop_reason" in value or value.get("role") not in (None, "assistant"))
    return "choices" in value or "output" in value or "role" in value


def _stream_kind(event: JsonObject) -> type[Stream] | None:
    if "choices" in event:
        choices = as_list(event["choices"], "choices")
        first = as_object(choices[0], "a choice") if choices else {}
        whole = first.get("message") is not None and event.get("object") != "chat.completion.chunk"
        return None if whole and (not first.get("delta") or event.get("object") == "chat.completion") else ChatStream
    kind = event.get("type")
    if isinstance(kind, str):
        if kind.startswith("response."):
            return responses.ResponsesStream
        if kind.startswith(_ANTHROPIC_EVENTS):
            return anthropic.AnthropicStream
    return None if _GEMINI_RESPONSE.isdisjoint(event) else gemini.GeminiStream


def _read_object(body: JsonObject, limits: Limits, salt: str) -> Proposal:
    refusals.check_no_error(body)
    foreign.check_format(body)
    draft = Draft(limits, salt)
    if "choices" in body:
        if "output" in body and body["output"] and isinstance(body["output"], list):
            raise refusals.ambiguous("it holds output in two formats")
        if _stream_kind(body) is None:
            return chat.read(body, draft)
    elif "output" in body and ("type" not in body or body.get("object") == "response"):
        return responses.read(body, draft)
    elif not _GEMINI_RESPONSE.isdisjoint(body):
        return gemini.read(body, draft)
    elif "type" not in body and ("finish_reason" in body or "message" in body):
        return _read_choice(body, draft)
    elif "finishReason" in body:
        return gemini.read({"candidates": [body]}, draft)
    elif body.get("role") in ("assistant", "model", None) and (proposal := _read_message(body, draft)):
        return proposal
    if _stream_kind(body):
        return parse([body], limits, salt=salt)
    return _read_items([body], draft)


def _read_choice(choice: JsonObject, draft: Draft) -> Proposal:
    if "content" in choice:  # a candidate, as the Gemini SDK dumps it
        return gemini.read({"candidates": [choice]}, draft)
    if "finish_reason" not in choice or "message" not in choice:
        foreign.check_message(choice, ("message", "delta"))
    if "finish_reason" not in choice:
        raise refusals.unknown_format("an object of this shape")
    return chat.read({"choices": [choice]}, draft)


def _read_message(message: JsonObject, draft: Draft) -> Proposal | None:
    if "parts" in message:
        return gemini.read_content(message, draft)
    if message.get("type") not in (None, "message"):
        return None
    if message.get("tool_calls") or ("role" in message and message.get("function_call")):
        return chat.read_message(message, draft)
    content = message.get("content")
    if "stop_reason" in message:
        return anthropic.read(message, draft)
    if isinstance(content, list | tuple):
        kinds = [as_object(block, "a content block").get("type") for block in content]
        if "output_text" in kinds or ("status" in message and "tool_use" not in kinds):
            return None
        return anthropic.read(message, draft)
    return chat.read_message(message, draft) if "role" in message and "type" not in message else None


def _item_format(item: JsonObject) -> str | None:
    kind = item.get("type")
    if "function" in item or (kind == "custom" and "custom" in item):
        return "chat"
    if kind is None:
        return None if _GEMINI_PART.isdisjoint(item) else "gemini"
    if not isinstance(kind, str):
        return None
    if kind in _ANTHROPIC_BLOCKS:
        return "anthropic"
    return "responses" if kind in _RESPONSES_ITEMS or kind.endswith(("_call", "_request")) else None


def _read_items(items: list[JsonObject], draft: Draft) -> Proposal:
    if not items:
        raise refusals.incomplete("it is empty, or is a stream that was already read")
    if any(_is_answer(item) for item in items):
        raise refusals.unknown_format("a transcript or a tool's result")
    for item in items:
        foreign.check_item(item)
    formats = {_item_format(item) for item in items} - {None}
    if not formats:
        for item in items:
            foreign.check_envelope(item)
        raise refusals.unknown_format("an object of this shape")
    if len(formats) > 1:
        raise refusals.ambiguous("it holds items of two formats")
    if "responses" in formats:
        return responses.read_items(items, draft)
    if "anthropic" in formats:
        return anthropic.read_blocks(items, draft)
    if "gemini" in formats:
        return gemini.read_content({"parts": items}, draft)
    return chat.read_message({"role": "assistant", "content": None, "tool_calls": items}, draft)


def _is_answer(item: JsonObject) -> bool:
    """Whether the application wrote this. Reading a transcript as a response would propose its old calls again."""
    has_other_role = item.get("role") not in (None, "assistant") and item.get("type") != "additional_tools"
    return has_other_role or is_result(item)
