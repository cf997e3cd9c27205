"""Wrapping a framework's own functions, where it offers a tool no hook for what the tool must know."""

import inspect
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from executor.errors import ConfigurationError

_lock = threading.Lock()
_wrapped: set[tuple[Any, str]] = set()


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on `owner.name(...)` is `wrapper(original, ...)`. Asking again changes nothing."""
    with _lock:
        if (owner, name) in _wrapped:
            return
        original = getattr(owner, name, None)
        if original is None:
            raise ConfigurationError(
                f"This version of the framework has no {owner.__name__}.{name}, which is needed to run its calls "
                "safely. Install the version that the framework's page in docs/ names, or upgrade idempotent-executor.",
                code="unsupported_framework",
            )

        def blocking(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(original, *arguments, **keywords)

        async def awaiting(*arguments: Any, **keywords: Any) -> Any:
            return await wrapper(original, *arguments, **keywords)

        setattr(owner, name, wraps(original)(awaiting if inspect.iscoroutinefunction(original) else blocking))
        _wrapped.add((owner, name))
