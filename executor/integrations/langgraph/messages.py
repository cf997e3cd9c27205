"""Reading a response from LangChain's `AIMessage`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.utils.json import parse_partial_json
from langgraph.prebuilt import ToolRuntime

from executor.calls import JsonObject
from executor.integrations.langgraph import runs
from executor.integrations.placing import Call, Invoked, Response, old_turn
from executor.integrations.screening import REFUSALS, check_ending, screen
from executor.integrations.wrapping import wrap

# LangChain leaves each provider's own word for why a response ended in `response_metadata`.
_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_DROPPED = "executor_block_"  # one key a block: some of LangChain's streams keep only the last value of each


def install() -> None:
    if find_spec("langchain_anthropic"):
        model = import_module("langchain_anthropic").ChatAnthropic
        wrap(model, "_make_message_chunk_from_anthropic_event", _keep_what_a_stream_drops)


def of_state(state: Any, key: str) -> list[Any]:
    if not isinstance(state, list):
        state = state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)
    return list(state or ())


def history(state: Any, key: str, call_id: str) -> list[Any]:
    """The messages up to the response that made this call. Empty if there is none."""
    messages = of_state(state, key)
    while messages and not (isinstance(messages[-1], AIMessage) and call_id in _call_ids(messages[-1])):
        messages.pop()
    return messages


def index_of(message: AIMessage, call: Mapping[str, Any]) -> int:
    """Calls of one response may share an ID, and even their arguments."""
    calls = message.tool_calls
    with_its_id = [at for at, one in enumerate(calls) if (one["id"] or "") == (call["id"] or "")]
    equal = [at for at in with_its_id if (calls[at]["name"], calls[at]["args"]) == (call["name"], call["args"])]
    return ([at for at in equal if calls[at] is call] or equal or with_its_id)[0]


def as_invoked(
    messages: Sequence[Any], index: int, sent: Call, runtime: ToolRuntime[Any, Any], is_ours: Callable[[str], bool]
) -> Invoked:
    """`sent` is what the call at `index` of the last message has become. Raises if that message was cut short."""
    message: AIMessage = messages[-1]
    _check_ending(message.response_metadata)
    dropped = [block for name, block in sorted(message.response_metadata.items()) if name.startswith(_DROPPED)]
    refused = screen(_blocks(message)) | screen(dropped)
    earlier = [id_ for one in messages[:-1] if isinstance(one, AIMessage) for id_ in _call_ids(one)]
    used, ids = set(earlier), _call_ids(message)
    run, metadata = runs.current(runtime.config), runtime.config.get("metadata") or {}
    used |= {id_ for id_ in ids if run and run.has_used(id_, metadata["langgraph_step"], message.id)}
    proposed = [(call["name"], call["args"]) for call in message.tool_calls]
    turn = old_turn(earlier + ids, message.id, None)
    found = {}
    for at, (id_, (name, arguments)) in enumerate(zip(ids, proposed, strict=True)):
        if at == index or is_ours(name):
            shared = ids.count(id_) > 1
            found[at] = Call(
                id_,
                name,
                _unrepaired(message, id_, arguments),
                id_ in used,
                old_turn(earlier + ids, message.id, proposed.index((name, arguments))) if shared else turn,
                REFUSALS.get(refused.get(id_, "")),
            )
    calls = [*_unreadable_before(message, ids[index], is_ours), *found.values()]
    position = len(calls) - len(found) + [*found].index(index)
    assert not isinstance(sent.arguments, str)
    sent = sent._replace(arguments=_unrepaired(message, sent.id, sent.arguments))

    # Each run of a subgraph has a namespace of its own. The last task's ID differs between calls that were sent singly.
    info = runtime.execution_info
    where = info.checkpoint_ns.rpartition(":")[0] if info else None
    prompt = next((str(one.content) for one in reversed(messages) if isinstance(one, HumanMessage)), None)
    mark = [where, message.id or (info and info.checkpoint_id)]
    scope = [[*run.path, metadata["langgraph_node"]] if run else where, prompt]
    return Invoked(Response(calls, scope, mark), position, sent)


def _check_ending(metadata: Mapping[str, Any]) -> None:
    for name in _ENDINGS:
        if metadata.get(name):
            check_ending(name, metadata[name])
    # These two set a field in every whole response, so with none the stream stopped early.
    if metadata.get("model_provider") in ("openai", "anthropic") and metadata.keys().isdisjoint(_ENDINGS):
        check_ending("finish_reason", None)


def _blocks(message: AIMessage) -> Iterator[JsonObject]:
    """In the provider's own shape, whether or not LangChain has put them in its standard one."""
    for block in message.content if isinstance(message.content, list) else ():
        if isinstance(block, dict):
            yield block["value"] if block.get("type") == "non_standard" else (block.get("extras") or {}) | block


def _keep_what_a_stream_drops(original: Any, model: Any, event: Any, **keywords: Any) -> Any:
    chunk, *rest = original(model, event, **keywords)
    block = getattr(event, "content_block", None)
    noted: JsonObject = {}
    if getattr(event, "incomplete", None) is True:
        noted = {"incomplete": True}
    elif block and block.type in ("fallback", "tool_use"):
        noted = {"type": block.type, "call_id": getattr(block, "id", None)}
    if noted:
        chunk = chunk or AIMessageChunk(content="" if keywords["coerce_content_to_string"] else [])
        chunk.response_metadata[f"{_DROPPED}{event.index:04}"] = noted
    return chunk, *rest


def _unreadable_before(message: AIMessage, call_id: str, is_ours: Callable[[str], bool]) -> Iterator[Call]:
    """LangChain sets aside a call whose JSON it cannot read. Unless the message shows otherwise, it came first."""
    order = [id_ for id_, _ in _texts(message)]
    later = set(order[order.index(call_id) :]) - set(order[: order.index(call_id)]) if call_id in order else set()
    for call in message.invalid_tool_calls:
        if call["name"] and is_ours(call["name"]) and call["id"] not in later:
            yield Call(call["id"] or "", call["name"], call["args"] or "")


def _call_ids(message: AIMessage) -> list[str]:
    return [call["id"] or "" for call in message.tool_calls]


def _unrepaired(message: AIMessage, call_id: str, arguments: JsonObject) -> str | JsonObject:
    """LangChain closes JSON that was cut off, so `12` may be the start of `1250`. Find the text that it read."""
    for id_, text in _texts(message):
        with suppress(ValueError):
            # If they differ, the graph has edited the call, and the model's text is no longer what it means.
            if id_ == call_id and isinstance(text, str) and parse_partial_json(text) == arguments:
                return text
    return arguments


def _texts(message: AIMessage) -> Iterator[tuple[Any, Any]]:
    for chunk in getattr(message, "tool_call_chunks", ()):
        yield chunk["id"], chunk["args"]
    for call in message.additional_kwargs.get("tool_calls") or ():
        yield call.get("id"), (call.get("function") or {}).get("arguments")
    for block in message.content if isinstance(message.content, list) else ():
        if isinstance(block, dict):
            yield block.get("call_id") or block.get("id"), block.get("arguments") or block.get("partial_json")
