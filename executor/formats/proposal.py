"""What a response proposes, and the rules for building that which every format shares."""

import math
from binascii import b2a_base64
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from hashlib import sha256
from typing import Any, Literal

from executor.calls import CallError, Format, JsonObject, Limits, ProposedCall
from executor.formats import arguments, ownership, refusals
from executor.formats.decoding import byte_length, encode
from executor.formats.shapes import as_id, as_object, as_text

_NO_NAME = CallError("unknown_tool", "The call names no tool. Call again with the name of one.")
# Goes back in place of refused arguments, with their digest. An empty object would run if the output were read again.
_REFUSED = "_refused_arguments"
_STILL_REFUSED = CallError("invalid_arguments", "These arguments were refused before. Call again with valid ones.")
_MADE_UP_LENGTH = 29
# A message that had one of these would be taken for a response when read again.
ENVELOPES = frozenset({"choices", "candidates"})


@dataclass(slots=True)
class Proposal:
    """A response that ended well. `output` is the model's own part of the transcript, ready to send back."""

    format: Format
    calls: list[ProposedCall]
    output: list[JsonObject]
    text: str
    paused: bool = False  # the model has more to say once it is sent this output again
    id: str | None = None  # the response's own, as its provider gave it; a bare message has none
    unanswered: list[JsonObject] = field(default_factory=list)  # items of `output` that the application must answer


def describe(proposal: Proposal) -> list[JsonObject]:
    """Each call as `executor parse` prints it, and then each item that we would not answer."""
    calls: list[JsonObject] = [
        {"call_id": call.sent_id, "name": call.name}
        | (
            {"error": {"code": call.error.code, "message": call.error.message}}
            if call.error
            else {"arguments": call.arguments}
        )
        for call in proposal.calls
    ]
    return calls + [
        {"call_id": ownership.item_id(item) or None, "name": ownership.outline(item)["type"], "unanswered": item}
        for item in proposal.unanswered
    ]


def _digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:24]


def _sent_back(call: ProposedCall) -> JsonObject:
    return {_REFUSED: call.refused_text} if call.refused_text else call.arguments or {}


@dataclass(slots=True)
class _Entry:
    """A call in the shape of ours. Whoever's it is, it has a position, so that the keys of the others never shift."""

    call: ProposedCall
    holder: JsonObject  # the part of the output that has its ID
    id_key: str
    position: int
    fate: Literal["run", "left", "answered", "dropped"] = "run"


class Draft:
    """A proposal being read. It copies what it keeps, and counts that against the limits."""

    __slots__ = ("_calls", "_gaps", "_id", "_limits", "_room", "_salt", "_unanswered")

    def __init__(self, limits: Limits, salt: str = "") -> None:
        self._limits, self._salt, self._room = limits, salt, limits.response_bytes
        self._calls: list[_Entry] = []
        self._unanswered: list[JsonObject] = []
        self._id: str | None = None
        self._gaps = False  # whether calls may have been left out of the output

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

    def others_call(self, holder: JsonObject, id_key: str, name: Any, *, is_answered: bool = False) -> None:
        """Count a call that goes back in the output, but is the application's or has been run by the provider."""
        self._add(holder, id_key, name, None, False)
        self._calls[-1].fate = "answered" if is_answered else "left"

    def others_arguments(self, raw: Any) -> JsonObject:
        """Such a call's arguments, where its format has an object. Only the application could refuse it alone."""
        if not isinstance(raw, arguments.ArgumentText):
            return self.copy(as_object(raw, "a call's arguments"))
        try:
            return self.copy(arguments.from_text(raw, self._limits))
        except arguments.Refused as refused:
            raise refusals.malformed(f"another tool's arguments were refused ({refused.rule})") from None

    def dropped_call(self, call_id: Any) -> None:
        """Count a call that is neither run, answered nor sent back."""
        self._add({"id": call_id}, "id", "", None, False)
        self._calls[-1].fate = "dropped"

    def allow_gaps(self) -> None:
        """Say that this may be an output of ours, from which calls were dropped."""
        self._gaps = True

    def leave(self, item: JsonObject) -> None:
        """Note an item of the output that the application must answer."""
        if len(self._unanswered) >= self._limits.calls:
            raise refusals.past("calls", self._limits)
        if len(ownership.item_id(item)) > self._limits.id_length:
            raise refusals.past("id_length", self._limits)
        self._unanswered.append(item)

    def finish(self, format: Format, output: list[JsonObject], text: str) -> Proposal:
        for item in output:
            if not ENVELOPES.isdisjoint(item) and any(item.get(key) for key in ENVELOPES):
                raise refusals.ambiguous("it holds one response inside another")
        entries = self._calls
        for entry in entries:
            if len(entry.call.call_id) == _MADE_UP_LENGTH and entry.call.call_id.startswith("call_"):
                self._restore_id(entry)
        ids = {entry.call.call_id for entry in entries}
        if len(ids) < len(entries) or "" in ids:
            self._give_ids(ids)
        calls = [entry.call for entry in entries if entry.fate == "run"]
        return Proposal(format, calls, output, text, id=self._id, unanswered=self._unanswered)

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
        if "caller" in holder:
            call.caller = ownership.program(holder)
            if len(encode(call.caller)) > 2 * limits.id_length:  # it is stored with the call
                raise refusals.past("id_length", limits)
        self._calls.append(_Entry(call, holder, id_key, len(self._calls)))
        return call

    def _give_ids(self, taken: set[str]) -> None:
        """The first call with a shared ID keeps it; the others, and calls with none, get their own."""
        uses = Counter(entry.call.call_id for entry in self._calls)
        has_dropped = any(entry.fate == "dropped" for entry in self._calls)
        kept, ours = {""}, 0
        for entry in self._calls:
            call = entry.call
            call.positional = not call.call_id or uses[call.call_id] > 1
            if entry.fate == "run":
                if has_dropped and call.positional and call.call_id:
                    # Its key could not be told from the output, so reading that again would run it twice.
                    raise refusals.ambiguous("two calls share an ID, and a model declined part of it")
                call.others_before = entry.position - ours if call.positional else 0
                ours += 1
            if call.call_id not in kept:
                kept.add(call.call_id)
                continue
            if entry.fate == "answered":
                raise refusals.ambiguous("it holds an answer to an ID that two calls share")
            fresh = self._made_up_id(entry.position, call.call_id)
            while fresh in taken:
                fresh = self._made_up_id(entry.position, fresh)
            call.call_id = entry.holder[entry.id_key] = fresh

    def _made_up_id(self, position: int, sent_id: str) -> str:
        return "call_" + _digest(f"{position}:{sent_id}{self._salt}")

    def _restore_id(self, entry: _Entry) -> None:
        """Take back an ID of our own making, so that an output which is read again has the keys that it had."""
        call, here = entry.call, entry.position
        origins = [(position, "") for position in range(here, self._limits.calls if self._gaps else here + 1)]
        for position, sent_id in (*origins, *((here, earlier.call.call_id) for earlier in self._calls[:here])):
            if call.call_id == self._made_up_id(position, sent_id):
                call.call_id, call.sent_id, entry.position = sent_id, sent_id or None, position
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
