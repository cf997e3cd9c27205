"""Anthropic Messages."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from executor.calls import Answer, JsonObject, Limits, ProposedCall, ToolSpec
from executor.formats import arguments, foreign, ownership, refusals, strict
from executor.formats.proposal import Draft, Proposal
from executor.formats.shapes import as_index, as_list, as_object, as_text, join, without
from executor.formats.stream import Stream, in_order

_PAUSES = ("pause_turn", "compaction")
_GOOD_ENDINGS = {"tool_use", "end_turn", "stop_sequence", *_PAUSES}
_MESSAGE_FIELDS = {"content", "usage", "incomplete_content", "context_management", "input_transformations"}
# The field of each kind of delta that is a fragment of the block's own.
_FRAGMENTS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def read(message: JsonObject, draft: Draft) -> Proposal:
    if "stop_reason" in message or "usage" in message:
        refusals.check_ending("stop_reason", message.get("stop_reason"), _GOOD_ENDINGS)
        draft.identify(message.get("id"))
    foreign.check_message(message, _MESSAGE_FIELDS)
    cut = [_as_cut(as_object(block, "a block")) for block in as_list(message.get("incomplete_content"), "content")]
    proposal = read_blocks([*as_list(message.get("content"), "content"), *cut], draft)
    proposal.paused = message.get("stop_reason") in _PAUSES
    return proposal


def read_blocks(entries: Sequence[Any], draft: Draft) -> Proposal:
    blocks = [as_object(entry, "a content block") for entry in entries]
    # What comes before the last `fallback` block is from a model that went on to decline.
    handover = max((place for place, block in enumerate(blocks) if block.get("type") == "fallback"), default=-1)
    if handover >= 0:
        draft.allow_gaps()
    answered = {ownership.answered_id(block) for block in blocks if ownership.is_answer(block)} - {""}
    content = []
    texts = []
    for place, block in enumerate(blocks):
        kind, declined = as_text(block.get("type"), "a block's type"), place < handover
        is_cut = kind.startswith("incomplete_") or bool(block.get("incomplete"))
        if kind in ("tool_use", "incomplete_tool_use") and (declined or is_cut):
            if not declined:
                raise refusals.incomplete("a call was cut off")
            draft.dropped_call(block.get("id"))
        elif is_cut:
            continue
        elif kind == "tool_use":
            content.append(_read_call(block, bool(answered) and ownership.item_id(block) in answered, draft))
        elif kind == "text":
            if text := as_text(block.get("text"), "a text block"):  # the API refuses to take back an empty one
                content.append(draft.copy(without(block, "parsed_output")))
                texts.append(text)
        elif not kind or foreign.is_call_type(kind):
            # One block may show which format this is, though another comes first.
            for other in blocks:
                foreign.check_format(other)
            raise foreign.unread_call(block) if kind else refusals.unknown_format("a content block of this shape")
        else:
            asks, is_open = ownership.asks_application(block), ownership.item_id(block) not in answered
            if declined and is_open and (asks or kind.endswith("tool_use")):
                continue  # nobody will answer it now
            content.append(draft.copy(block))
            if asks and is_open:
                draft.leave(content[-1])
    return draft.finish("anthropic", [{"role": "assistant", "content": content}] if content else [], "".join(texts))


def _read_call(block: JsonObject, is_answered: bool, draft: Draft) -> JsonObject:
    kept = draft.copy({**block, "input": None})
    if not (is_answered or ownership.qualifiers(kept)):
        kept["input"] = draft.object_call(kept, "id", block.get("name"), block.get("input"))
        return kept
    kept["input"] = draft.others_arguments(block.get("input"))
    draft.others_call(kept, "id", block.get("name"), is_answered=is_answered)
    if not is_answered:
        draft.leave(kept)
    return kept


def _as_cut(block: JsonObject) -> JsonObject:
    return {**block, "incomplete": True}


@dataclass(slots=True, eq=False)
class _Block:
    index: int | None
    start: JsonObject
    fragments: dict[str, list[str]] = field(default_factory=dict)
    citations: list[Any] = field(default_factory=list)
    fields: JsonObject = field(default_factory=dict)
    is_cut: bool = False

    def whole(self, limits: Limits) -> JsonObject:
        if self.is_cut:
            return _as_cut(self.start)
        block = self.start | self.fields
        for key, pieces in self.fragments.items():
            if key != "partial_json":
                block[key] = join([as_text(block.get(key), "a block's text"), *pieces])
            elif not arguments.is_empty(text := join(pieces)):
                block["input"] = self._input(text, limits)
        if self.citations:
            block["citations"] = [*as_list(block.get("citations"), "citations"), *self.citations]
        return block

    def _input(self, text: str, limits: Limits) -> Any:
        if self.start.get("type") != "tool_use":
            try:
                return arguments.from_text(text, limits)
            except arguments.Refused:
                if ownership.asks_application(self.start):
                    raise refusals.malformed("another tool's arguments cannot be read") from None
                return {}  # a hosted tool's input is only sent back
        if not arguments.is_empty(first := self.start.get("input")) and not arguments.agree(first, text):
            raise refusals.ambiguous("the stream gives one call two different sets of arguments")
        return arguments.ArgumentText(text)


class AnthropicStream(Stream):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._blocks: list[_Block] = []
        self._at: dict[int | None, _Block] = {}
        self._open: set[_Block] = set()
        self._stop_reason: object = None
        self._stopped = False
        self._id: object = None

    def add(self, event: JsonObject) -> str:
        match event.get("type"):
            case "content_block_delta":
                return self._add_delta(self._owner(event), as_object(event.get("delta"), "a delta"))
            case "content_block_start":
                start = as_object(event.get("content_block"), "a content block")
                self._open.add(self._start(as_index(event.get("index")), start))
                return as_text(start.get("text"), "a text block") if start.get("type") == "text" else ""
            case "content_block_stop" if self._open or event.get("incomplete"):
                block = self._owner(event)
                block.is_cut |= bool(event.get("incomplete"))
                self._open.discard(block)
            case "message_start":
                if self._blocks or self._stopped:
                    raise refusals.ambiguous("the stream holds two messages")
                message = as_object(event.get("message"), "a message")
                self._id = message.get("id")
                for index, block in enumerate(as_list(message.get("content"), "content")):
                    self._start(index, as_object(block, "a content block"))
                self._end(message)
            case "message_delta":
                self._end(as_object(event.get("delta"), "a delta"))
            case "message_stop":
                self._stopped = True
        return ""

    def _end(self, fields: JsonObject) -> None:
        if reason := fields.get("stop_reason"):
            refusals.check_ending("stop_reason", reason, _GOOD_ENDINGS)
            self._stop_reason = reason

    def _start(self, index: int | None, start: JsonObject) -> _Block:
        if self._stopped:
            raise refusals.ambiguous("the stream goes on after its end")
        last = self._at.get(index)
        if last in self._open and last and arguments.refused_text(last.start) == arguments.refused_text(start):
            return last  # the opening event, said again
        if last in self._open and last and last.start.get("type") != "tool_use":
            self._open.remove(last)
        if start.get("type") == "tool_use":
            self.open_call()
        block = self._at[index] = _Block(index, self.keep(start))
        self._blocks.append(block)
        return block

    def _owner(self, event: JsonObject) -> _Block:
        index = as_index(event.get("index"))
        if self._stopped:
            raise refusals.ambiguous("the stream goes on after its end")
        if index is None and len(self._open) == 1:
            return next(iter(self._open))
        if index is None or index not in self._at:
            raise refusals.ambiguous("an event has no index that tells which block it belongs to")
        return self._at[index]

    def _add_delta(self, block: _Block, delta: JsonObject) -> str:
        kind = as_text(delta.get("type"), "a delta's type")
        if key := _FRAGMENTS.get(kind):
            text = self.fragment(delta.get(key))
            if key == "partial_json" and text and block.start.get("type") in ("text", "thinking"):
                raise refusals.ambiguous("the stream has arguments for a block that is not a call")
            block.fragments.setdefault(key, []).append(text)
            return text if key == "text" else ""
        if kind == "citations_delta":
            block.citations.append(self.keep(delta.get("citation")))
        elif kind == "compaction_delta" and block.start.get("type") == "compaction":
            block.fields |= self.keep(without(delta, "type"))
        return ""

    def read(self, draft: Draft) -> Proposal:
        if not self._stopped:
            raise refusals.incomplete("the stream stops before message_stop")
        refusals.check_ending("stop_reason", self._stop_reason, _GOOD_ENDINGS)
        if any(block.start.get("type") == "tool_use" for block in self._open):
            raise refusals.incomplete("a call in the stream was never finished")
        content = [block.whole(self.limits) for block in in_order(self._blocks)]
        return read({"id": self._id, "content": content, "stop_reason": self._stop_reason}, draft)


def result(answer: Answer) -> JsonObject:
    block: JsonObject = {"type": "tool_result", "tool_use_id": answer.call.call_id, "content": answer.content}
    if answer.is_error:
        block["is_error"] = True
    return block


def group(results: Sequence[JsonObject]) -> Sequence[JsonObject]:
    return [{"role": "user", "content": list(results)}]


def rebuild(calls: Sequence[ProposedCall]) -> list[JsonObject]:
    blocks = [
        {"type": "tool_use", "id": call.call_id, "name": call.name, "input": deepcopy(call.arguments or {})}
        | ({"caller": dict(call.caller)} if call.caller else {})
        for call in calls
    ]
    return [{"role": "assistant", "content": blocks}]


def definitions(specs: Sequence[ToolSpec]) -> list[JsonObject]:
    return strict.anthropic_tools(specs)
