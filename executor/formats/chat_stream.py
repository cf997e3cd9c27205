"""Chat Completions chunks into a message. Vendors differ most here, in how they say which call a fragment is for."""

import re
from typing import Any

from executor.calls import JsonObject, Limits
from executor.formats import chat, foreign, ownership, refusals
from executor.formats.proposal import Draft, Proposal
from executor.formats.shapes import as_id, as_index, as_list, as_object, join
from executor.formats.stream import Stream, in_order

_TEXT_FIELDS = {"content", "refusal", "reasoning", "reasoning_content", "reasoning_text"}
_CALL_FIELDS = {"index", "id", "type", "function", "custom"}
_STRUCTURE = re.compile(r'[\\"{}]')


class _Call:
    """The buffer for one call."""

    def __init__(self, index: int | None) -> None:
        self.index = index
        self.id = self.kind = ""
        self.names: list[str] = []
        self.fragments: list[str] = []
        self.values: list[Any] = []  # arguments that came as an object
        self.extra: JsonObject = {}
        self.displaced: _Call | None = None  # the call that had this index before
        self._scanned = self._depth = 0
        self._quoted = self._escaped = self._closed = False

    def closed(self) -> bool:
        """Whether the arguments' outer brace has closed. Each fragment is scanned once, and only if this is asked."""
        for text in self.fragments[self._scanned :]:
            skip, self._escaped = 0 if self._escaped else -1, False
            for mark in _STRUCTURE.finditer(text):
                if mark.start() == skip:
                    continue
                if mark[0] == "\\":
                    skip, self._escaped = mark.end(), mark.end() == len(text)
                elif mark[0] == '"':
                    self._quoted = not self._quoted
                elif not self._quoted:
                    self._depth += 1 if mark[0] == "{" else -1
                    self._closed = self._closed or self._depth == 0
        self._scanned = len(self.fragments)
        return self._closed or bool(self.values)

    def has_rival(self) -> bool:
        """Whether the next fragment at this index might be for the call that had the index before."""
        rival = self.displaced
        return rival is not None and not rival.closed() and (bool(rival.fragments) or self.closed())

    def entry(self) -> JsonObject:
        # The same piece every time is a repeated name; anything else is a split one.
        name = self.names[0] if len(set(self.names)) == 1 else join(self.names)
        if not name and self.kind in ("", "function", "custom"):
            raise refusals.ambiguous("the stream has fragments of a call that it never names")
        if len(self.values) + bool(self.fragments) > 1:
            raise refusals.ambiguous("the stream gives one call's arguments twice")
        arguments = self.values[0] if self.values else join(self.fragments)
        entry = {"id": self.id, "type": self.kind or "function", **self.extra}
        if self.kind == "custom":
            return {**entry, "custom": {"name": name, "input": arguments}}
        return {**entry, "function": {"name": name, "arguments": arguments}}


class _Choice:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._texts: dict[str, list[str]] = {}
        self._lists: dict[str, list[Any]] = {}
        self._fields: JsonObject = {}
        self._at: dict[int, _Call] = {}
        self.calls: list[_Call] = []
        self.ended = False

    def add(self, delta: JsonObject) -> str:
        for key, value in delta.items():
            if value is None or key == "index":
                continue
            if key == "tool_calls":
                listed: list[_Call] = []
                for entry in as_list(value, "tool_calls"):
                    self._add_entry(as_object(entry, "a tool call"), listed)
            elif key == "function_call":
                if not delta.get("tool_calls"):
                    self._add_entry({"index": 0, "function": value}, [])
            elif isinstance(value, list):
                foreign.check_envelope({key: value})
                self._lists.setdefault(key, []).extend(self._stream.keep(value))
            elif key in _TEXT_FIELDS:
                self._texts.setdefault(key, []).append(self._stream.fragment(value))
            elif key != "role":
                self._fields[key] = self._stream.keep(value)
        content = delta.get("content")
        return content if isinstance(content, str) else ""

    def _add_entry(self, entry: JsonObject, listed: list[_Call]) -> None:
        stream = self._stream
        custom = entry.get("custom") if chat.is_filled(entry.get("custom")) else None
        body = as_object(custom or entry.get("function"), "a call's function")
        index, call_id = as_index(entry.get("index")), as_id(entry.get("id"))
        name, piece = stream.fragment(body.get("name")), body.get("input" if custom else "arguments")
        has_piece = piece is not None and piece != ""
        extra = {key: entry[key] for key in entry.keys() - _CALL_FIELDS if entry[key] is not None}
        extra |= ownership.qualifiers(body)
        if not (call_id or name or has_piece or extra):
            return
        call = self._owner(index, call_id, name, has_piece)
        if call is None or (name and index is None and call in listed and call.closed()):
            stream.open_call()
            call = _Call(index)
            self.calls.append(call)
            if index is not None:
                call.displaced, self._at[index] = self._at.get(index), call
        listed[:] = [call]
        call.id = call.id or stream.fragment(call_id)
        call.kind = call.kind or ("custom" if custom else stream.fragment(entry.get("type")))
        if name:
            call.names.append(name)
        if has_piece and isinstance(piece, str):
            call.fragments.append(stream.fragment(piece))
        elif has_piece:
            call.values.append(stream.keep(piece))
        if extra:
            call.extra.update(stream.keep(extra))
        if name or has_piece:
            self.ended = False  # an ending vouches only for what came before it

    def _owner(self, index: int | None, call_id: str, name: str, has_piece: bool) -> _Call | None:
        """The call that an entry continues, or None if it opens one."""
        call = None if index is None else self._at.get(index)
        if call_id and (call is None or call.id not in ("", call_id)):
            known = [other for other in self.calls if other.id == call_id]
            if name and index is not None:
                known = [other for other in known if other.index == index]
            if not known:
                # Some vendors make up a new ID for each fragment, and send no name with it.
                return call if has_piece and not name else None
            call = _only_open(known)
        elif index is None:
            if not self.calls or (name and all(other.closed() for other in self.calls)):
                return None
            call = _only_open(self.calls)
        elif call is None:
            return None
        elif has_piece and not (call_id or name) and call.has_rival():
            raise refusals.ambiguous("a fragment could belong to either of two calls with one index")
        if name and call.names and call.closed() and (name != call.names[-1] or (has_piece and not call.id)):
            return None
        return call

    def message(self) -> JsonObject:
        message = {"role": "assistant", "content": None, **self._fields}
        message |= {key: join(pieces) for key, pieces in self._texts.items()}
        for key, items in self._lists.items():
            text = message.get(key) if key in _TEXT_FIELDS else None
            message[key] = [*items, {"type": "text", "text": text}] if text else items
        if "reasoning_details" in self._lists:
            message["reasoning_details"] = _join_details(self._lists["reasoning_details"])
        return {**message, "tool_calls": [call.entry() for call in in_order(self.calls)]}


def _only_open(calls: list[_Call]) -> _Call:
    still_open = calls if len(calls) == 1 else [call for call in calls if not call.closed()]
    if len(still_open) != 1:
        raise refusals.ambiguous("a fragment has no index or ID that tells which call it belongs to")
    return still_open[0]


def _join_details(pieces: list[Any]) -> list[JsonObject]:
    """A signature covers a whole block of reasoning, so the block has to go back in one piece."""
    blocks: list[tuple[JsonObject, str, list[str]]] = []
    for piece in pieces:
        detail = as_object(piece, "reasoning_details")
        field = "summary" if detail.get("type") == "reasoning.summary" else "text"
        last = blocks[-1][0] if blocks else {}
        same = (last.get("type"), last.get("index")) == (detail.get("type"), detail.get("index"))
        if same and detail.get("type") in ("reasoning.text", "reasoning.summary") and not last.get("signature"):
            last.update({key: value for key, value in detail.items() if value})
        else:
            blocks.append((dict(detail), field, []))
        if isinstance(detail.get(field), str):
            blocks[-1][2].append(detail[field])
    return [{**block, field: join(texts)} if texts else block for block, field, texts in blocks]


class ChatStream(Stream):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._choices: dict[int, _Choice] = {}
        self._id: object = None
        self._id_is_steady = False
        self._first_id = ""

    def add(self, event: JsonObject) -> str:
        if "x_groq" in event:
            refusals.check_no_error(as_object(event["x_groq"], "x_groq"))
        shown = ""
        for entry in as_list(event.get("choices"), "choices"):
            choice = as_object(entry, "a choice")
            refusals.check_no_error(choice)
            index = as_index(choice.get("index")) or 0
            if (state := self._choices.get(index)) is None:
                self.spend(1024 if self._choices else 0)  # about what a further choice's buffers take
                state = self._choices[index] = _Choice(self)
            delta = as_object(choice.get("delta"), "a delta")
            if not delta and not state.calls:
                # A few servers put the calls only in a whole message in the last chunk.
                message = as_object(choice.get("message"), "a message")
                foreign.check_envelope(choice | message, ("tool_calls", "function_call") if message else ())
                delta = {key: message.get(key) for key in ("tool_calls", "function_call")}
            self._check_same_response(event.get("id"), delta)
            text = state.add(delta)
            if index == 0:
                shown += text
            if choice.get("finish_reason"):
                chat.check_choice(choice)
                state.ended = True
        return shown

    def _check_same_response(self, chunk_id: object, delta: JsonObject) -> None:
        """Some vendors give each chunk a new ID, so a change counts only after an ID has held still."""
        if not chunk_id or not isinstance(chunk_id, str):
            return
        self._first_id = self._first_id or chunk_id
        if chunk_id == self._id:
            self._id_is_steady = True
        elif not self._id_is_steady:
            self._id = chunk_id
        elif delta.get("tool_calls") and any(choice.calls for choice in self._choices.values()):
            raise refusals.ambiguous("the stream holds the calls of two responses")

    def read(self, draft: Draft) -> Proposal:
        if not self._choices or not all(choice.ended for choice in self._choices.values()):
            raise refusals.incomplete("the stream stops with no finish_reason")
        draft.identify(self._first_id)
        return chat.read_one_of([self._choices[index].message() for index in sorted(self._choices)], draft)
