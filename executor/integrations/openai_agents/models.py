"""The SDK's Chat Completions models drop `finish_reason`, so a cut response is refused as they fetch it."""

import inspect
import sys
from collections.abc import AsyncIterator, Collection, Iterable
from typing import Any

from agents.run_internal import run_loop

from executor.integrations.openai_agents.link import link_of
from executor.integrations.screening import check_ending
from executor.integrations.wrapping import wrap

_FETCHERS = (
    ("agents.models.openai_chatcompletions", "OpenAIChatCompletionsModel", "_fetch_response"),
    ("agents.extensions.models.litellm_model", "LitellmModel", "_fetch_response"),
    ("agents.extensions.models.any_llm_model", "AnyLLMModel", "_fetch_chat_response"),
)


def install() -> None:
    wrap(run_loop, "get_model", _get_model)


def _get_model(original: Any, *arguments: Any, **keywords: Any) -> Any:
    model = original(*arguments, **keywords)  # which may be what imports its module
    for module, kind, method in _FETCHERS:
        if owner := getattr(sys.modules.get(module), kind, None):
            wrap(owner, method, _fetch)
    return model


async def _fetch(original: Any, *arguments: Any, **keywords: Any) -> Any:
    tools = inspect.signature(original).bind(*arguments, **keywords).arguments["tools"]
    fetched = await original(*arguments, **keywords)
    if not (ours := {tool.name for tool in tools if link_of(tool)}):
        return fetched
    if isinstance(fetched, tuple):
        return fetched[0], _Stream(fetched[1], ours)
    for choice in (fetched.choices or ())[:1]:
        # Some providers leave the field empty in a whole response, which cannot have stopped half way.
        if choice.finish_reason and any(name in ours for _, name in _names(choice.message)):
            check_ending("finish_reason", choice.finish_reason)
    return fetched


class _Stream:
    """The provider's stream, which raises at its end if it called one of our tools and did not end well."""

    def __init__(self, stream: Any, ours: Collection[str]) -> None:
        self._stream = stream
        self._ours = ours

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        names: dict[Any, str] = {}
        endings = []
        async for chunk in self._stream:
            for choice in chunk.choices or ():
                if not choice.index:
                    endings += [choice.finish_reason] if choice.finish_reason else []
                    for index, fragment in _names(choice.delta):
                        names[index] = names.get(index, "") + fragment  # a name may be split, or repeated
            yield chunk
        if any(ours in name for name in names.values() for ours in self._ours):
            for ending in endings or [None]:
                check_ending("finish_reason", ending)


def _names(message: Any) -> Iterable[tuple[Any, str]]:
    for call in getattr(message, "tool_calls", None) or ():
        yield getattr(call, "index", None), getattr(getattr(call, "function", None), "name", None) or ""
