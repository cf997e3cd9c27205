"""Google Gemini, on its own API and on Vertex AI."""

import json
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from executor.calls import Answer, JsonObject, Limits, ProposedCall, ToolSpec
from executor.formats import foreign, ownership, refusals, strict
from executor.formats.partial_arguments import assemble
from executor.formats.proposal import Draft, Proposal
from executor.formats.shapes import as_id, as_index, as_list, as_object, as_text, join
from executor.formats.stream import Stream

_FREE_FORM = ("args", "response", "partMetadata")
# Google's documented stand-in, for a call whose own signature is not at hand.
_NO_SIGNATURE = "skip_thought_signature_validator"


@lru_cache(maxsize=256)
def _camel(key: str) -> str:
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), key)


def _wire(value: Any, where: str) -> JsonObject:
    """One level of an object as the wire has it: the SDK's dumps are in snake_case, with None for what is absent."""
    fields = as_object(value, where)
    wire = {}
    for key, item in fields.items():
        if item is not None:
            name = _camel(key) if isinstance(key, str) and "_" in key and len(key) < 64 else key
            if name in wire:
                raise refusals.ambiguous(f"{where} gives the key {refusals.label(name)} twice")
            wire[name] = item
    return wire


def _part(value: Any) -> JsonObject:
    part = _wire(value, "a part")
    for key, item in part.items():
        if key == "functionCall" or (key not in _FREE_FORM and (isinstance(item, dict) or hasattr(item, "model_dump"))):
            part[key] = _wire(item, "a part's content")
    return part


def _candidates(response: JsonObject) -> list[JsonObject]:
    feedback = response.get("promptFeedback") or response.get("prompt_feedback")
    if feedback and (reason := _wire(feedback, "promptFeedback").get("blockReason")):
        refusals.check_ending("blockReason", getattr(reason, "value", reason), ())
    candidates = [_wire(candidate, "a candidate") for candidate in as_list(response.get("candidates"), "candidates")]
    for candidate in candidates:
        foreign.check_envelope(candidate)
    return candidates


def _check_ending(candidate: JsonObject) -> None:
    reason = candidate.get("finishReason")
    refusals.check_ending("finishReason", getattr(reason, "value", reason), ("stop",))


def _parts(content: Any) -> list[JsonObject]:
    fields = as_object(content, "a content")
    foreign.check_message(fields, ("role", "parts"))
    return [_part(part) for part in as_list(fields.get("parts"), "parts")]


def read(response: JsonObject, draft: Draft) -> Proposal:
    draft.identify(response.get("responseId") or response.get("response_id"))
    candidates = _candidates(response)
    for candidate in candidates:
        _check_ending(candidate)
    return _read_one_of([_parts(candidate.get("content")) for candidate in candidates], draft)


def read_content(content: JsonObject, draft: Draft) -> Proposal:
    return _read_one_of([_parts(content)], draft)


def _read_one_of(candidates: list[list[JsonObject]], draft: Draft) -> Proposal:
    if not candidates:
        raise refusals.incomplete("it holds no candidate")
    with_calls = [parts for parts in candidates if any(map(ownership.part_asks_application, parts))]
    if len(with_calls) > 1:
        raise refusals.ambiguous("several candidates hold calls")
    output = []
    texts = []
    for part in _whole_calls((with_calls or candidates)[0]):
        if (call := part.get("functionCall")) is None:
            output.append(_read_other(part, draft))
            if not part.get("thought"):
                texts.append(as_text(part.get("text"), "a part's text"))
            continue
        output.append(draft.copy({**part, "functionCall": {**call, "args": None}}))
        kept = output[-1]["functionCall"]
        # Gemini pairs results with calls by order, and is sent no ID that it did not give.
        holder = kept if as_id(call.get("id")).strip() else {}
        if ownership.qualifiers(call):
            kept["args"] = draft.others_arguments(call.get("args"))
            draft.others_call(holder, "id", call.get("name"))
            draft.leave(output[-1])
        else:
            kept["args"] = draft.object_call(holder, "id", call.get("name"), call.get("args"))
        if "args" not in call:
            del kept["args"]
    return draft.finish("gemini", [{"role": "model", "parts": output}] if output else [], "".join(texts))


def _read_other(part: JsonObject, draft: Draft) -> JsonObject:
    kept = draft.copy(part)
    if isinstance(hosted := kept.get("toolCall"), dict):
        foreign.check_envelope(hosted)  # the Live API has the application's calls there
    if unknown := {key: kept[key] for key in kept if key not in ownership.GEMINI_PROVIDER}:
        foreign.check_envelope(unknown)
        if ownership.part_asks_application(unknown):
            draft.leave(kept)
        else:
            foreign.check_part(unknown)
    return kept


def _whole_calls(parts: list[JsonObject]) -> list[JsonObject]:
    """Join the parts in which Vertex AI streams a call. They carry no index, so only one call can be open."""
    whole: list[JsonObject] = []
    opened: JsonObject | None = None
    pieces: list[JsonObject] = []
    for part in parts:
        call = part.get("functionCall")
        if call is None or (opened is None and "partialArgs" not in call and not call.get("willContinue")):
            if call != {}:
                whole.append(part)
            continue
        if opened is None:
            opened, pieces = {"functionCall": {}}, []
            whole.append(opened)
        joined = opened["functionCall"]
        for key in ("name", "id", "args"):
            if not (value := call.get(key)):
                continue
            if key in joined and not (isinstance(value, str) and value == joined[key]):
                raise refusals.ambiguous("a call starts before the one before it has ended")
            joined[key] = value
        joined |= ownership.qualifiers(call)
        opened |= {key: value for key, value in part.items() if key not in opened}
        pieces += [_wire(piece, "partialArgs") for piece in as_list(call.get("partialArgs"), "partialArgs")]
        if not call.get("willContinue"):
            if "name" not in joined or (pieces and "args" in joined):
                raise refusals.ambiguous("the stream has pieces of arguments that fit no call")
            if pieces:
                joined["args"] = assemble(pieces)
            opened = None
    if opened is not None:
        raise refusals.incomplete("a call in the stream was never finished")
    return whole


@dataclass(slots=True)
class _Candidate:
    parts: list[JsonObject] = field(default_factory=list)
    ended: bool = False

    def joined(self) -> list[JsonObject]:
        """Runs of bare text become one part. A part with a signature has to go back as it came."""
        runs: list[tuple[JsonObject, list[str]]] = []
        for part in self.parts:
            if not part.keys() <= {"text", "thought"}:
                runs.append((part, []))
            elif text := part.get("text"):
                if not (runs and runs[-1][1] and runs[-1][0].get("thought") == part.get("thought")):
                    runs.append((part, []))
                runs[-1][1].append(as_text(text, "a part's text"))
        return [{**part, "text": join(texts)} if texts else part for part, texts in runs]


class GeminiStream(Stream):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._candidates: dict[int, _Candidate] = {}
        self._id = ""

    def add(self, event: JsonObject) -> str:
        response_id = as_text(event.get("responseId") or event.get("response_id"), "responseId")
        if response_id and self._id not in ("", response_id):
            raise refusals.ambiguous("the stream holds two responses")
        self._id = self._id or response_id
        shown = []
        for position, candidate in enumerate(_candidates(event)):
            index = as_index(candidate.get("index", position)) or 0
            if (state := self._candidates.get(index)) is None:
                self.spend(256)  # about what its buffer takes
                state = self._candidates[index] = _Candidate()
            for part in _parts(candidate.get("content")):
                if "functionCall" in part:
                    state.ended = False  # an ending vouches only for what came before it
                elif index == 0 and not part.get("thought"):
                    shown.append(as_text(part.get("text"), "a part's text"))
                state.parts.append(self.keep(part))
            if candidate.get("finishReason") not in (None, "", "FINISH_REASON_UNSPECIFIED"):
                _check_ending(candidate)
                state.ended = True
        return "".join(shown)

    def read(self, draft: Draft) -> Proposal:
        if not all(candidate.ended for candidate in self._candidates.values()):
            raise refusals.incomplete("the stream stops with no finishReason")
        draft.identify(self._id)
        return _read_one_of([self._candidates[index].joined() for index in sorted(self._candidates)], draft)


def _identity(call: ProposedCall) -> JsonObject:
    return {"id": call.call_id, "name": call.name} if call.sent_id else {"name": call.name}


def result(answer: Answer) -> JsonObject:
    body = _identity(answer.call)
    body["response"] = {"error" if answer.is_error else "output": json.loads(answer.content)}
    return {"functionResponse": body}


def group(results: Sequence[JsonObject]) -> Sequence[JsonObject]:
    return [{"role": "user", "parts": list(results)}]


def rebuild(calls: Sequence[ProposedCall]) -> list[JsonObject]:
    parts: list[JsonObject] = [
        {"functionCall": {**_identity(call), "args": deepcopy(call.arguments or {})}} for call in calls
    ]
    parts[0]["thoughtSignature"] = _NO_SIGNATURE
    return [{"role": "model", "parts": parts}]


def definitions(specs: Sequence[ToolSpec]) -> list[JsonObject]:
    declarations = [
        strict.heading(spec, "gemini") | {"parametersJsonSchema": strict.as_written(spec.parameters)} for spec in specs
    ]
    return [{"functionDeclarations": declarations}] if declarations else []
