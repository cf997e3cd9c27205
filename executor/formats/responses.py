"""OpenAI Responses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from executor.calls import Answer, JsonObject, Limits, ProposedCall, ToolSpec
from executor.formats import arguments, foreign, ownership, refusals, strict
from executor.formats.decoding import encode
from executor.formats.proposal import Draft, Proposal
from executor.formats.shapes import as_id, as_index, as_list, as_object, as_text, join, without
from executor.formats.stream import Stream, in_order

_X_SEARCH = ("x_keyword_search", "x_semantic_search", "x_user_search", "x_thread_fetch")


def argument_field(item: JsonObject) -> str | None:
    """Where a call of the kinds that we run keeps its arguments; None for any other item."""
    kind = item.get("type")
    if kind == "function_call":
        return "arguments"
    if kind != "custom_tool_call":
        return None
    # xAI reports its hosted X search in this shape.
    return None if as_id(item.get("call_id")).startswith("xs_call") or item.get("name") in _X_SEARCH else "input"


def is_unfinished(call: JsonObject) -> bool:
    """A hosted program's call stays `in_progress` until it is answered, though its arguments are whole."""
    status = call.get("status")
    if status == "in_progress" and ownership.program(call) and (call.get("arguments") or call.get("input")):
        return False
    return status is not None and not (isinstance(status, str) and status.lower() == "completed")


def _check_status(response: JsonObject) -> None:
    details = response.get("incomplete_details")
    if details and (reason := as_object(details, "incomplete_details").get("reason")):
        raise refusals.incomplete(f"it was cut short ({refusals.label(reason)})")
    if (status := response.get("status")) not in ("completed", None):
        refusals.check_ending("status", status, ("completed",))


def read(response: JsonObject, draft: Draft) -> Proposal:
    _check_status(response)
    draft.identify(response.get("id"))
    foreign.check_envelope(response)
    return read_items(as_list(response.get("output"), "output"), draft)


def read_items(entries: Sequence[Any], draft: Draft) -> Proposal:
    items = [as_object(entry, "an output item") for entry in entries]
    # A call whose answer follows it in the same output has been run by the provider.
    answers = {ownership.answered_id(item): place for place, item in enumerate(items) if ownership.is_answer(item)}
    answers.pop("", None)
    output = []
    texts: list[str] = []
    for place, item in enumerate(items):
        key = argument_field(item)
        is_answered = bool(answers) and answers.get(ownership.item_id(item), -1) > place
        if is_unfinished(item) if key else item.get("status") == "incomplete":
            refusals.check_ending("output item's status", item.get("status"), ())
        if key:
            kept = _read_call(item, key, is_answered, draft)
        elif item.get("type") == "message":
            kept = _read_message(item, texts, draft)
        else:
            kept = draft.copy(item)
            if not kept.get("type") or foreign.is_call_type(kept["type"]):
                foreign.check_part(kept)
            if not is_answered and ownership.asks_application(kept):
                draft.leave(kept)
        output.append(kept)
    proposal = draft.finish("responses", output, "".join(texts))
    proposal.paused = bool(output) and output[-1].get("type") == "program_output"  # the model has yet to see it
    return proposal


def _read_call(item: JsonObject, key: str, is_answered: bool, draft: Draft) -> JsonObject:
    if is_answered or ownership.qualifiers(item):
        kept = draft.copy(without(item, "parsed_arguments"))
        draft.others_call(kept, "call_id", item.get("name"), is_answered=is_answered)
        if not is_answered:
            draft.leave(kept)
    elif key == "arguments":
        kept = draft.copy({**without(item, "parsed_arguments"), key: None})
        kept[key] = draft.text_call(kept, "call_id", item.get("name"), item.get(key))
    else:
        kept = draft.copy(item)
        draft.custom_call(kept, "call_id", item.get("name"), item.get(key))
    return kept


def _read_message(item: JsonObject, texts: list[str], draft: Draft) -> JsonObject:
    foreign.check_message(item, ("content",))
    if isinstance(item.get("content"), str):
        texts.append(item["content"])
        return draft.copy(item)
    parts = [without(as_object(part, "a part"), "parsed") for part in as_list(item.get("content"), "content")]
    for part in parts:
        if part.get("type") != "output_text":
            foreign.check_part(part)
        texts.append(as_text(part.get("text") or part.get("refusal"), "a message's text"))
    return draft.copy({**item, "content": parts})


@dataclass(slots=True)
class _Item:
    index: int | None
    body: JsonObject
    done: bool = False
    fragments: list[str] = field(default_factory=list)
    whole: Any = None  # the arguments, as their own closing event gave them


class ResponsesStream(Stream):
    """A stream says each call up to four times. Any of them may be left out, but those given must agree."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._items: list[_Item] = []
        self._known: dict[tuple[int | None, str], _Item] = {}
        self._open_calls: list[_Item] = []
        self._final: JsonObject | None = None
        self._has_strays = False  # fragments whose call is unknown

    def add(self, event: JsonObject) -> str:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return self.fragment(event.get("delta"))
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                if item := self._owner(event):
                    item.fragments.append(self.fragment(event.get("delta")))
                else:
                    self._has_strays = True
            case "response.function_call_arguments.done" | "response.custom_tool_call_input.done":
                if item := self._owner(event):
                    item.whole = self.keep(event.get("arguments", event.get("input")))
            case "response.output_item.added" | "response.output_item.done" as kind:
                self._add_item(event, kind == "response.output_item.done")
            case "response.created" if self._items or self._final is not None:
                raise refusals.ambiguous("the stream holds two responses")
            case "response.completed":
                response = as_object(event.get("response"), "the final response")
                if self._final is not None and self._final.get("id") != response.get("id"):
                    raise refusals.ambiguous("the stream holds two responses")
                refusals.check_no_error(response)
                _check_status(response)
                self._final = response
            case "response.incomplete" | "response.failed" | "response.cancelled" as kind:
                response = as_object(event.get("response"), "the final response")
                refusals.check_no_error(response)
                _check_status({**response, "status": kind.removeprefix("response.")})
        return ""

    def _find(self, index: int | None, item_id: str) -> _Item | None:
        # The ID alone comes before the index alone, since some servers give every item index 0.
        for key in ((index, item_id), (None, item_id), (index, "")):
            if key != (None, "") and key in self._known:
                return self._known[key]
        return None

    def _owner(self, event: JsonObject) -> _Item | None:
        index, item_id = as_index(event.get("output_index")), as_id(event.get("item_id"))
        if self._final is not None:
            raise refusals.ambiguous("the stream goes on after its end")
        if index is not None or item_id:
            return self._find(index, item_id)
        return self._open_calls[0] if len(self._open_calls) == 1 else None

    def _add_item(self, event: JsonObject, done: bool) -> None:
        body = self.keep(as_object(event.get("item"), "an output item"))
        index, item_id = as_index(event.get("output_index")), as_id(body.get("id"))
        key = argument_field(body)
        if key and self._final is not None:
            raise refusals.ambiguous("the stream goes on after its end")
        item = self._find(index, item_id) or next((it for it in self._open_calls if done and it.index is None), None)
        if item is None or not _continues(item, index, body, done):
            item = _Item(index, body)
            self._items.append(item)
            if key:
                self.open_call()
                self._open_calls.append(item)
        if key and not arguments.is_empty(item.body.get(key)) and arguments.is_empty(body.get(key)):
            body = {**body, key: item.body[key]}
        if key:
            body = _with_marks(body, item.body)
        if done or not item.done:
            item.body, item.done = body, done
        if done and key:
            self._open_calls = [other for other in self._open_calls if other is not item]
        self._known |= dict.fromkeys([(index, item_id), (None, item_id), (index, "")], item)

    def read(self, draft: Draft) -> Proposal:
        if self._final is None:
            raise refusals.incomplete("the stream stops before response.completed")
        draft.identify(self._final.get("id"))
        foreign.check_envelope(self._final)
        final = [as_object(item, "an output item") for item in as_list(self._final.get("output"), "output")]
        output = self._output(final.copy())
        if _loses_requests(final, output) or _loses_requests([item.body for item in self._items], output):
            raise refusals.ambiguous("the stream and its final response hold different calls")
        proposal = read_items(output, draft)
        if self._has_strays and not (proposal.calls and all(call.arguments != {} for call in proposal.calls)):
            raise refusals.ambiguous("the stream has fragments of arguments that fit no call")
        return proposal

    def _output(self, final: list[JsonObject]) -> list[JsonObject]:
        items = in_order(self._items)
        calls = [item for item in items if argument_field(item.body)]
        places = [place for place, item in enumerate(final) if argument_field(item)]
        if not final or (calls and not places):
            if not all(call.done for call in calls):
                raise refusals.incomplete("a call in the stream was never finished")
            return [_settled(item, item.body) for item in items if item.done] or final
        for call in calls:
            named = [place for place in places if final[place].get("name") == call.body.get("name")]
            same_id = [place for place in named if final[place].get("call_id") == call.body.get("call_id")]
            if not named:
                raise refusals.ambiguous("a streamed call is missing from the final response")
            places.remove(place := (same_id or named)[0])
            final[place] = _settled(call, final[place])
        return final


def _loses_requests(said: list[JsonObject], output: list[JsonObject]) -> bool:
    """Whether `output` lacks an item that the application would have had to answer."""
    asked = Counter(item["type"] for item in said if ownership.asks_application(item))
    return bool(asked and asked - Counter(str(item.get("type")) for item in output))


def _with_marks(call: JsonObject, earlier: JsonObject) -> JsonObject:
    """If any copy of a call says whose it is or who made it, that holds."""
    marks = ownership.qualifiers(earlier)
    if earlier.get("caller") and not call.get("caller"):
        marks["caller"] = earlier["caller"]
    return call | marks if marks else call


def _continues(item: _Item, index: int | None, body: JsonObject, done: bool) -> bool:
    """Whether an event is about an item seen before, and not a new one under a reused index or ID."""
    if item.body.get("type") != body.get("type"):
        return False
    if not argument_field(body):
        return (done and not item.done) or item.body.get("id") == body.get("id")
    ids = as_id(item.body.get("call_id")), as_id(body.get("call_id"))
    if (all(ids) and ids[0] != ids[1]) or (None not in (index, item.index) and index != item.index):
        return False
    return not item.done or (any(ids) and done and arguments.refused_text(item.body) == arguments.refused_text(body))


def _settled(item: _Item, last: JsonObject) -> JsonObject:
    """`last`, with the arguments on which every copy in the stream agrees."""
    if not (key := argument_field(item.body)):
        return last
    last = _with_marks(last, item.body)
    copies = [last.get(key), item.body.get(key) if item.done else None, item.whole, join(item.fragments)]
    given = [copy for copy in copies if not arguments.is_empty(copy)]
    if not all(copy is given[0] or arguments.agree(given[0], copy) for copy in given[1:]):
        raise refusals.ambiguous("the stream gives one call two different sets of arguments")
    return {**last, key: given[0]} if given else last


def result(answer: Answer) -> JsonObject:
    kind = "custom_tool_call_output" if answer.call.custom else "function_call_output"
    return {"type": kind, "call_id": answer.call.call_id, "output": answer.content} | _caller(answer.call)


def _caller(call: ProposedCall) -> JsonObject:
    return {"caller": dict(call.caller)} if call.caller else {}


def group(results: Sequence[JsonObject]) -> Sequence[JsonObject]:
    return results


def rebuild(calls: Sequence[ProposedCall]) -> list[JsonObject]:
    return [{"call_id": call.call_id, "name": call.name, **_call_body(call), **_caller(call)} for call in calls]


def _call_body(call: ProposedCall) -> JsonObject:
    if call.custom:
        return {"type": "custom_tool_call", "input": (call.arguments or {}).get("input", "")}
    return {"type": "function_call", "arguments": encode(call.arguments or {})}


def definitions(specs: Sequence[ToolSpec]) -> list[JsonObject]:
    return [{"type": "function", **strict.openai_function(spec)} for spec in specs]
