"""The `async` forms of methods that block only for a query or two."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from itertools import islice
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_CHUNK = 100


def twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, *args, **kwargs)

    return awaitable


def iterator_twin(method: Callable[P, Iterator[T]]) -> Callable[P, AsyncIterator[T]]:
    @wraps(method)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = method(*args, **kwargs)
        while chunk := await asyncio.to_thread(list, islice(items, _CHUNK)):
            for item in chunk:
                yield item

    return awaitable
