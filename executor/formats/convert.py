"""Move a conversation between Responses and Chat Completions, keeping every call ID so that calls replay.

What the other side cannot hold is refused by name. It is left out only if the caller lists that name in `drop`.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from executor.calls import JsonObject, Limits
from executor.errors import InvalidRequest, InvalidResponse
from executor.formats import foreign, ownership, refusals
from executor.formats.decoding import encode
from executor.formats.proposal import Draft
from executor.formats.responses import argument_field, is_unfinished
from executor.formats.shapes import as_id, as_list, as_object, as_text

__all__ = ["definitions", "transcript"]

Route = Literal["responses", "chat"]
_UNLIMITED = Limits(response_bytes=2**62)  # a transcript is the application's own, and longer than any one response
# These describe a response and say nothing to the model.
_BOOKKEEPING = {"type", "id", "index", "status", "phase", "logprobs", "parsed", "parsed_arguments"}
_TOOL_FIELDS = {
    "function": ("name", "description", "parameters", "strict"),
    "custom": ("name", "description", "format"),
}
_FILE_FIELDS = ("file_id", "file_data", "filename")


def definitions(tools: Iterable[Any], *, to: Route, drop: Collection[str] = ()) -> list[JsonObject]:
    """The other route's `tools=`."""
    converter = _converter(to, drop)
    return [converted for tool in _plain(tools) if (converted := converter.tool(tool))]


def transcript(items: str | Iterable[Any], *, to: Route, drop: Collection[str] = ()) -> list[JsonObject]:
    """The other route's `input=` or `messages=`. Any part of a transcript will do, such as one turn's messages."""
    converter = _converter(to, drop)
    try:
        for item in _plain([{"role": "user", "content": items}] if isinstance(items, str) else items):
            converter.add(item)
    except InvalidResponse as error:
        raise _unreadable(error) from None
    if converter.not_to_run:
        raise InvalidRequest(
            f"A call with no answer would lose its {next(iter(converter.not_to_run.values()))!r} in {to}, "
            "and could then be run as an ordinary call. Answer it or remove it first.",
            code="no_equivalent",
        )
    return [message for group in converter.groups for message in group]


def _converter(to: str, drop: Collection[str]) -> "_ToChat | _ToResponses":
    if to not in ("responses", "chat"):
        raise InvalidRequest(f"Cannot convert to {to!r}. Use responses or chat.")
    return (_ToChat if to == "chat" else _ToResponses)(to, {drop} if isinstance(drop, str) else set(drop))


def _plain(items: Iterable[Any]) -> list[JsonObject]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping) or hasattr(items, "model_dump"):
        raise InvalidRequest(f"Cannot convert a value of type {type(items).__name__}. Pass a list.")
    try:
        return [Draft(_UNLIMITED).copy(as_object(item, "an entry")) for item in items]
    except InvalidResponse as error:
        raise _unreadable(error) from None


def _unreadable(error: InvalidResponse) -> InvalidRequest:
    if error.code == "unknown_format":
        return InvalidRequest(f"{error.message.partition('. ')[0]}. Only Responses and Chat are converted.")
    return InvalidRequest(f"Cannot convert: {error.message.partition(': ')[2].partition('. ')[0] or 'too deep'}.")


def _json_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else encode({} if arguments is None else arguments)


def _without_defaults(item: JsonObject) -> JsonObject:
    """Chat has only direct calls to plain functions, so a field that says just that loses nothing."""
    return item | {"namespace": ownership.qualifiers(item).get("namespace"), "caller": ownership.program(item)}


class _Converter:
    def __init__(self, to: str, drop: set[str]) -> None:
        self._to, self._drop = to, drop
        self.groups: list[list[JsonObject]] = []
        self.not_to_run: dict[str, str] = {}  # for each such call that has no result yet, the field that says so

    def guard(self, call_id: Any, marks: Iterable[str]) -> None:
        for mark in marks:
            self.not_to_run[as_id(call_id)] = refusals.label(mark)

    def refuse(self, what: object) -> None:
        name = refusals.label(what)
        if name not in self._drop:
            advice = f"Stay on this route, or pass drop=[{name!r}] to go on without it."
            raise InvalidRequest(f"{name!r} has no equivalent in {self._to}. {advice}", code="no_equivalent")

    def take(self, value: JsonObject, *fields: str) -> JsonObject:
        """Just `fields` of `value`. Anything else that says something is refused."""
        for key, item in value.items():
            if key not in fields and key not in _BOOKKEEPING and item:
                self.refuse("reasoning" if key.startswith("reasoning") else key)
        return {key: value[key] for key in fields if value.get(key) is not None}


class _ToChat(_Converter):
    def __init__(self, to: str, drop: set[str]) -> None:
        super().__init__(to, drop)
        self._group_of: dict[str, list[JsonObject]] = {}

    def tool(self, tool: JsonObject) -> JsonObject | None:
        kind = tool.get("type")
        if kind not in ("function", "custom"):
            self.refuse(kind)
            return None
        body = self.take(tool, *_TOOL_FIELDS[kind])
        if isinstance(grammar := body.get("format"), dict) and grammar.get("type") == "grammar":
            body["format"] = {"type": "grammar", "grammar": self.take(grammar, "syntax", "definition")}
        return {"type": kind, kind: body}

    def add(self, item: JsonObject) -> None:
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        if key := argument_field(item):
            foreign.check_item(item)
            self.guard(item.get("call_id"), ["status"] if is_unfinished(item) else ownership.qualifiers(item))
            self._add_call(self.take(_without_defaults(item), "call_id", "name", key), key)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self.take(_without_defaults(item), "call_id", "output", "name")
            call_id = as_id(item.get("call_id"))
            self.not_to_run.pop(call_id, None)
            content = self._content(item.get("output"), media=False) or ""
            result = {"role": "tool", "tool_call_id": call_id, "content": content}
            # Chat wants a result straight after the message that asked for it.
            if call_id in self._group_of:
                self._group_of[call_id].append(result)
            else:
                self.groups.append([result])
        elif kind == "message":
            self._add_message(self.take(item, "role", "content"))
        else:
            self.refuse(kind)

    def _assistant(self) -> JsonObject:
        """The assistant message in progress. Chat has one where Responses has an item for each call."""
        if not self.groups or self.groups[-1][-1]["role"] != "assistant":
            self.groups.append([{"role": "assistant", "content": None}])
        return self.groups[-1][0]

    def _add_call(self, call: JsonObject, key: str) -> None:
        kind = "function" if key == "arguments" else "custom"
        text = _json_text(call.get(key)) if kind == "function" else call.get(key, "")
        call_id = as_id(call.get("call_id"))
        entry = {"id": call_id, "type": kind, kind: {"name": call.get("name"), key: text}}
        self._assistant().setdefault("tool_calls", []).append(entry)
        self._group_of[call_id] = self.groups[-1]

    def _add_message(self, message: JsonObject) -> None:
        role = message.get("role")
        if role not in ("assistant", "user", "system", "developer"):
            self.refuse(role)
            return
        content = self._content(message.get("content"), media=role == "user")
        if role == "assistant" and self.groups and "tool_calls" in (last := self.groups[-1][-1]):
            last["content"] = [*_chat_parts(last["content"]), *_chat_parts(content)] if last["content"] else content
        else:
            self.groups.append([{"role": role, "content": content}])

    def _content(self, content: Any, *, media: bool) -> Any:
        if isinstance(content, str):
            return content
        parts: list[JsonObject] = []
        for entry in as_list(content, "content"):
            part = as_object(entry, "a part")
            match part.get("type"):
                case "input_text" | "output_text":
                    parts.append({"type": "text", "text": self.take(part, "text").get("text", "")})
                case "refusal":
                    parts.append({"type": "refusal", **self.take(part, "refusal")})
                case "input_image" if media and part.get("image_url"):
                    image = self.take(part, "image_url", "detail")
                    parts.append({"type": "image_url", "image_url": {"url": image.pop("image_url"), **image}})
                case "input_file" if media and not part.get("file_url"):
                    parts.append({"type": "file", "file": self.take(part, *_FILE_FIELDS)})
                case kind:
                    self.refuse(kind)
        return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or ""


def _chat_parts(content: Any) -> list[JsonObject]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


class _ToResponses(_Converter):
    def __init__(self, to: str, drop: set[str]) -> None:
        super().__init__(to, drop)
        self._kind_of: dict[str, str] = {}

    def tool(self, tool: JsonObject) -> JsonObject | None:
        kind = tool.get("type")
        if kind not in ("function", "custom") or not isinstance(tool.get(kind), dict):
            self.refuse(kind)
            return None
        body = self.take(self.take(tool, kind)[kind], *_TOOL_FIELDS[kind])
        if isinstance(grammar := body.get("format"), dict) and isinstance(grammar.get("grammar"), dict):
            body["format"] = {"type": "grammar", **grammar["grammar"]}
        # Left out, `strict` means off in Chat, but not in Responses.
        defaults = {"parameters": None, "strict": False} if kind == "function" else {}
        return {"type": kind, **defaults, **body}

    def add(self, message: JsonObject) -> None:
        role = message.get("role")
        if role == "tool":
            self.take(message, "role", "tool_call_id", "content", "name")
            call_id = as_id(message.get("tool_call_id"))
            self.not_to_run.pop(call_id, None)
            kind = self._kind_of.get(call_id, "function_call")
            output = self._content(message.get("content"))
            self.groups.append([{"type": f"{kind}_output", "call_id": call_id, "output": output}])
        elif role == "assistant":
            self.take(message, "role", "content", "refusal", "tool_calls")
            text = self._said(message.get("content")) + as_text(message.get("refusal"), "a refusal")
            self.groups.append([{"type": "message", "role": role, "content": text}] if text else [])
            for call in as_list(message.get("tool_calls"), "tool_calls"):
                self._add_call(as_object(call, "a tool call"))
        elif role in ("user", "system", "developer"):
            content = self.take(message, "role", "content").get("content")
            self.groups.append([{"role": role, "content": self._content(content)}])
        else:
            self.refuse(role or message.get("type"))

    def _add_call(self, call: JsonObject) -> None:
        kind = call.get("type") or "function"
        if kind not in ("function", "custom"):
            self.refuse(kind)
            return
        key = "arguments" if kind == "function" else "input"
        given = as_object(self.take(call, kind).get(kind), "a tool call")
        self.guard(call.get("id"), ownership.qualifiers(call) | ownership.qualifiers(given))
        body = self.take(given, "name", key)
        text = _json_text(body.get(key)) if kind == "function" else body.get(key, "")
        call_id = as_id(call.get("id"))
        self._kind_of[call_id] = "function_call" if kind == "function" else "custom_tool_call"
        self.groups.append([{"type": self._kind_of[call_id], "call_id": call_id, "name": body.get("name"), key: text}])

    def _said(self, content: Any) -> str:
        """An assistant's content as one text: Responses takes its parts only in an item with that API's own ID."""
        parts = self._content(content)
        return parts if isinstance(parts, str) else "".join(as_text(part.get("text"), "a part") for part in parts)

    def _content(self, content: Any) -> str | list[JsonObject]:
        if isinstance(content, str):
            return content
        parts: list[JsonObject] = []
        for entry in as_list(content, "content"):
            part = as_object(entry, "a part")
            match part.get("type"):
                case "text" | "refusal" as key:
                    parts.append({"type": "input_text", "text": self.take(part, key).get(key, "")})
                case "image_url":
                    image = self.take(as_object(part.get("image_url"), "an image"), "url", "detail")
                    detail = image.get("detail", "auto")
                    parts.append({"type": "input_image", "image_url": image.get("url"), "detail": detail})
                case "file":
                    file = self.take(as_object(part.get("file"), "a file"), *_FILE_FIELDS)
                    parts.append({"type": "input_file", **file})
                case kind:
                    self.refuse(kind)
        return parts or ""
