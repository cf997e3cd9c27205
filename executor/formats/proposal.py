"""What a response proposes, and the rules for building that which every format shares."""

import math
from binascii import b2a_base64
from collections import Counter
from dataclasses import dataclass
from enum import Enum
from hashlib import sha256
from typing import Any

from executor.calls import CallError, Format, JsonObject, Limits, ProposedCall
from executor.formats import arguments, refusals
from executor.formats.decoding import byte_length, encode
from executor.formats.shapes import as_id, as_object, as_text

_NO_NAME = CallError("unknown_tool", "The call names no tool. Call again with the name of one.")
# Goes back in place of refused arguments, with their digest. An empty object would run if the output were read again.
_REFUSED = "_refused_arguments"
_STILL_REFUSED = CallError("invalid_arguments", "These arguments were refused before. Call again with valid ones.")
_MADE_UP_LENGTH = 29
_ENVELOPES = frozenset(
    {"choices", "candidates"}
)  # a message that had one would be taken for a response when read again


@dataclass(slots=True)
class Proposal:
    """A response that ended well. `output` is the model's own part of the transcript, ready to send back."""

    format: Format
    calls: list[ProposedCall]
    output: list[JsonObject]
    text: str
    paused: bool = False  # the model has more to say once it is sent this output again
    id: str | None = None  # the response's own, as its provider gave it; a bare message has none


def describe(proposal: Proposal) -> list[JsonObject]:
    """Each call as `executor parse` prints it."""
    return [
        {"call_id": call.sent_id, "name": call.name}
        | (
            {"error": {"code": call.error.code, "message": call.error.message}}
            if call.error
            else {"arguments": call.arguments}
        )
        for call in proposal.calls
    ]


def _digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:24]


def _sent_back(call: ProposedCall) -> JsonObject:
    return {_REFUSED: call.refused_text} if call.refused_text else call.arguments or {}


class Draft:
    """A proposal being read. It copies what it keeps, and counts that against the limits."""

    __slots__ = ("_calls", "_id", "_id_fields", "_limits", "_room", "_salt")

    def __init__(self, limits: Limits, salt: str = "") -> None:
        self._limits, self._salt, self._room = limits, salt, limits.response_bytes
        self._calls: list[ProposedCall] = []
        self._id_fields: list[tuple[JsonObject, str]] = []
        self._id: str | None = None

    def identify(self, response_id: object) -> None:
        """Note the response's own ID. The first that is given holds."""
        if self._id is None and isinstance(response_id, str) and response_id.strip():
            self._id = str(response_id)

    def copy(self, value: JsonObject) -> JsonObject:
        """`value` in plain JSON types, sharing nothing that can change."""
        try:
            copied: JsonObject = self._plain(value)
        except RecursionError:
            raise refusals.past("argument_depth", self._limits) from None
        return copied

    def text_call(self, holder: JsonObject, id_key: str, name: Any, raw: Any) -> str:
        """Add a call whose format has its arguments as JSON text, and return the text to send back."""
        call = self._add(holder, id_key, name, raw, isinstance(raw, str))
        return self._counted(str(raw) if isinstance(raw, str) else encode(_sent_back(call)))

    def object_call(self, holder: JsonObject, id_key: str, name: Any, raw: Any) -> JsonObject:
        """Add a call whose format has its arguments as an object, and return the object to send back."""
        call = self._add(holder, id_key, name, raw, isinstance(raw, arguments.ArgumentText))
        return self.copy(_sent_back(call))

    def custom_call(self, holder: JsonObject, id_key: str, name: Any, text: Any) -> None:
        """Add a call to a tool that takes free text."""
        self._add(holder, id_key, name, {"input": as_text(text, "a custom tool's input")}, False).custom = True

    def finish(self, format: Format, output: list[JsonObject], text: str) -> Proposal:
        for item in output:
            if not _ENVELOPES.isdisjoint(item) and any(item.get(key) for key in _ENVELOPES):
                raise refusals.ambiguous("it holds one response inside another")
        calls = self._calls
        for position, call in enumerate(calls):
            if len(call.call_id) == _MADE_UP_LENGTH and call.call_id.startswith("call_"):
                self._restore_id(position, call)
        ids = {call.call_id for call in calls}
        if len(ids) < len(calls) or "" in ids:
            self._give_ids(ids)
        return Proposal(format, calls, output, text, id=self._id)

    def _add(self, holder: JsonObject, id_key: str, name: Any, raw: Any, is_text: bool) -> ProposedCall:
        limits = self._limits
        if len(self._calls) >= limits.calls:
            raise refusals.past("calls", limits)
        call_id, name = as_id(holder.get(id_key)), as_text(name, "a tool name")
        if len(call_id) > limits.id_length or len(name) > limits.id_length:
            raise refusals.past("id_length", limits)
        both = call_id + name
        if not both.isprintable() and any(char == "\0" or "\ud800" <= char <= "\udfff" for char in both):
            raise refusals.malformed("a call ID or tool name holds a NUL or a lone surrogate")
        if not call_id.strip():
            call_id = ""
        elif call_id != holder[id_key]:
            holder[id_key] = call_id
        call = ProposedCall(call_id, name, None, call_id or None)
        try:
            if name:
                call.arguments = arguments.from_text(raw, limits) if is_text else arguments.from_value(raw, limits)
            else:
                call.error = _NO_NAME
        except arguments.Refused as refused:
            text = arguments.refused_text(raw)
            self._counted("" if type(raw) is str else text)  # text is counted where it is sent back
            call.error, call.refused_text = refused.error(), _digest(text)
        if call.arguments and type(digest := call.arguments.get(_REFUSED)) is str:
            call.arguments, call.error, call.refused_text = None, _STILL_REFUSED, digest
        self._calls.append(call)
        self._id_fields.append((holder, id_key))
        return call

    def _give_ids(self, taken: set[str]) -> None:
        """The first call with a shared ID keeps it; the others, and calls with none, get their own."""
        uses = Counter(call.call_id for call in self._calls)
        kept = {""}
        for position, (call, (holder, id_key)) in enumerate(zip(self._calls, self._id_fields, strict=True)):
            call.positional = not call.call_id or uses[call.call_id] > 1
            if call.call_id not in kept:
                kept.add(call.call_id)
                continue
            fresh = self._made_up_id(position, call.call_id)
            while fresh in taken:
                fresh = self._made_up_id(position, fresh)
            call.call_id = holder[id_key] = fresh

    def _made_up_id(self, position: int, sent_id: str) -> str:
        return "call_" + _digest(f"{position}:{sent_id}{self._salt}")

    def _restore_id(self, position: int, call: ProposedCall) -> None:
        """Take back an ID of our own making, so that an output which is read again has the keys that it had."""
        for sent_id in ("", *(earlier.call_id for earlier in self._calls[:position])):
            if call.call_id == self._made_up_id(position, sent_id):
                call.call_id, call.sent_id = sent_id, sent_id or None
                return

    def _counted(self, text: str) -> str:
        self._room -= byte_length(text)
        if self._room < 0:
            raise refusals.past("response_bytes", self._limits)
        return text

    def _plain(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            copied: JsonObject = {}
            size = 2
            for key, item in value.items():
                if type(key) is not str:
                    raise refusals.malformed("a key is not text")
                if type(item) is str and item.isascii():
                    size += len(key) + len(item)
                    copied[key] = item
                else:
                    size += len(key)
                    copied[key] = None if item is None else self._plain(item)
            self._room -= size
            if self._room < 0:
                raise refusals.past("response_bytes", self._limits)
            return copied
        if kind is list or kind is tuple:
            self._room -= len(value)
            return [self._plain(item) for item in value]
        if value is None or kind is bool or kind is int:
            return value
        if isinstance(value, Enum):
            return self._plain(value.value)
        if isinstance(value, str):
            return self._counted(str(value))
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if kind is bytes:
            return self._counted(b2a_base64(value, newline=False).decode())
        return self._plain(dict(value) if isinstance(value, dict) else as_object(value, f"a {kind.__name__} in it"))
