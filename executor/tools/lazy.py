"""Finding work that a result describes but that was never done, such as a generator that nobody ran."""

import dataclasses
import inspect
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping, MappingView
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from types import (
    AsyncGeneratorType,
    CoroutineType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_FRAMES = {GeneratorType: "gi_frame", CoroutineType: "cr_frame", AsyncGeneratorType: "ag_frame"}
# Finished replies that can still give more pages or be awaited. Nothing about an object tells them from an unrun query.
_FINISHED = {("slack_sdk", "SlackResponse"), ("slack_sdk", "AsyncSlackResponse"), ("tortoise", "Model")}
_MOST_FOREIGN = 1_000_000  # parts that objects hand out by their own methods, which could go on for ever

# Where a value lies. An object may keep callbacks and cursors, and one that is opaque leads to a library's state.
_IN_DATA, _IN_OBJECT, _IN_OPAQUE_OBJECT = range(3)
_LAZY_BY_NATURE = ("builtins", "itertools", "pydantic_core._pydantic_core")  # the modules of `map`, `chain` and such


def yields_items(value: Any) -> bool:
    """An iterator, but not a file, or a SQL result that has no rows to give."""
    return isinstance(value, Iterator) and not hasattr(value, "read") and getattr(value, "returns_rows", True)


def find_lazy(result: Any) -> str | None:
    """The type of a value, at any depth, whose work has not been seen to end well. It starts none of that work."""
    stack, seen, allowance = [(result, _IN_DATA)], {}, _MOST_FOREIGN
    while stack:
        value, place = stack.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value  # kept, so that no other value gets its ID
        parts: Iterable[Any] = ()
        if type(value) is dict:
            parts = chain(value, value.values())
        elif type(value) is list:
            parts = value
        elif type(value) not in _SCALARS:
            with suppress(BaseException):  # an object's own methods may raise anything
                if _is_lazy(value, place):
                    return type(value).__name__
                found, place = _parts(value, place)
                parts = list(islice(found, allowance))
                allowance -= len(parts)
        stack += [(part, place) for part in parts if type(part) not in _SCALARS]
    return None


def _is_lazy(value: Any, place: int) -> bool:
    if frame := _FRAMES.get(type(value)):
        return getattr(value, frame) is not None
    if isinstance(value, Future) or getattr(value, "_asyncio_future_blocking", None) in (True, False):
        return not value.done() or value.cancelled() or value.exception() is not None
    if place != _IN_DATA:
        return isinstance(value, Iterator) and type(value).__module__ in _LAZY_BY_NATURE
    if any((base.__module__.partition(".")[0], base.__name__) in _FINISHED for base in type(value).__mro__):
        return False
    if hasattr(value, "fetchone") and getattr(value, "description", ()) is None:  # a cursor that has no rows to give
        return False
    is_async = isinstance(value, Awaitable | AsyncIterator) and not hasattr(value, "read")
    return is_async or yields_items(value) or isinstance(value, FunctionType | MethodType | partial)


def _parts(value: Any, place: int) -> tuple[Iterable[Any], int]:
    kind: Any = type(value)
    if isinstance(value, Mapping):
        return chain(value.keys(), value.values()), place
    if isinstance(value, list | tuple | set | frozenset | deque | MappingView):
        return value, place  # type: ignore[return-value]
    if place == _IN_OPAQUE_OBJECT or isinstance(value, type | ModuleType) or inspect.isroutine(value):
        return (), place
    if dataclasses.is_dataclass(kind):
        return (getattr(value, field.name, None) for field in dataclasses.fields(kind)), _IN_OBJECT
    names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
    public = [getattr(value, name, None) for name in names if not name.startswith("_")]
    if hasattr(kind, "model_dump"):
        return [*public, getattr(value, "model_extra", None)], _IN_OBJECT
    is_record = kind is SimpleNamespace or kind.__repr__ is object.__repr__ or hasattr(kind, "__attrs_attrs__")
    return public, _IN_OBJECT if is_record else _IN_OPAQUE_OBJECT
