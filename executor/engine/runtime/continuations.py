"""Coroutines that need no event loop: each goes on in whichever thread ends what it waits for.

So a call's life reads from top to bottom, though its steps share statements with other calls, and it belongs to no
caller: one that is cancelled or gives up strands nothing.
"""

import types
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import Any

from executor.telemetry.logs import describe_exception, log

Resume = Callable[..., None]


@types.coroutine
def suspend(arrange: Callable[[Resume], object]) -> Generator[Any, Any, Any]:
    """Stop here. `arrange` is given a function to be called once, whose argument is then returned."""
    return (yield arrange)


def spawn(coroutine: Coroutine[Any, Any, object], value: Any = None) -> None:
    """Run a coroutine in this thread until it next suspends."""
    try:
        arrange = coroutine.send(value)
    except StopIteration:
        return
    except Exception as error:  # Python's own report would print the exception's text, and so a payload
        log().error("background_work_failed", **describe_exception(error))
        return
    arrange(partial(spawn, coroutine))
