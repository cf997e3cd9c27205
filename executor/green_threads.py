"""Under gevent our threads are greenlets. That works if everything was patched before we were imported."""

import asyncio
import os
import sys
import threading
from functools import cache, partial
from typing import Any

import psycopg.waiting

from executor.errors import ConfigurationError

# With some of these patched and not others, one greenlet blocks the thread on which the one that it waits for runs.
_SWITCHING = ("threading", "queue", "select")
_NEEDED = (*_SWITCHING, "socket", "time")
_OUR_THREADS = ("executor", "asyncio_")  # the second is where an `async` tool's `to_thread` runs
_LOCAL_AT_IMPORT = threading.local
_PATCH_FIRST = (
    "Put `from gevent import monkey; monkey.patch_all()` before every other import. With gunicorn, put it on the "
    "first line of gunicorn.conf.py, or drop --preload."
)

_at_fork: dict[int | None, threading.Thread] = {}  # ours. Under gevent, a thread's ident is its greenlet's `id`
_inherited: set[int | None] = set()
_loops: dict[Any, asyncio.AbstractEventLoop] = {}


def check() -> None:
    """Refuse a process in which a call could be stored and then never end."""
    if ("gevent.monkey" in sys.modules or "eventlet.patcher" in sys.modules) and (objection := _objection()):
        raise ConfigurationError(objection, code="green_threads")


def _objection() -> str | None:
    if (eventlet := sys.modules.get("eventlet.patcher")) and any(map(eventlet.is_monkey_patched, ("thread", "select"))):
        return "eventlet has patched this process, and the PostgreSQL driver cannot yield to it. Use gevent or threads."
    if not any(map(_is_patched, _SWITCHING)):
        return None
    if missing := [name for name in _NEEDED if not _is_patched(name)]:
        return f"gevent has patched this process but not {', '.join(missing)}, so calls would deadlock. {_PATCH_FIRST}"
    if threading.local is not _LOCAL_AT_IMPORT or psycopg.waiting.wait is getattr(psycopg.waiting, "wait_c", None):
        return f"gevent patched after executor or psycopg was imported, so calls would deadlock. {_PATCH_FIRST}"
    if _inherited:
        return (
            "This process was forked under gevent while the app's background work was open. Call `app.close()` "
            "before the fork: with gunicorn --preload, after the last use of the app at import."
        )
    _trace_switches()
    return None


def _is_patched(module: str) -> bool:
    return bool((monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched(module))


@cache
def _trace_switches() -> None:
    greenlet = sys.modules["greenlet"]
    greenlet.settrace(partial(_on_switch, greenlet.gettrace()))


def _on_switch(earlier: Any, event: str, greenlets: tuple[Any, Any]) -> None:
    """Give greenlets two things that real threads have: a running event loop each, and an end at a fork."""
    origin, target = greenlets
    # Or the loop of our `async` tools would seem to run in every request, where `asyncio.run` and Django then refuse.
    if loop := asyncio._get_running_loop():
        _loops[origin] = loop
    asyncio._set_running_loop(_loops.pop(target, None))
    if earlier:
        earlier(event, greenlets)
    while id(target) in _inherited:  # or a tool that the parent is running would have its effect here too
        sys.modules["gevent"].get_hub().switch()


def _before_fork() -> None:
    _at_fork.clear()
    if _is_patched("threading"):
        _at_fork.update({one.ident: one for one in threading.enumerate() if one.name.startswith(_OUR_THREADS)})


def after_fork(*, was_open: bool) -> None:
    """In the child."""
    if was_open:
        _inherited.update(_at_fork.keys() - {threading.get_ident()})
    else:  # a closed engine's threads are idle, and may end. One that Python has forgotten would end in a KeyError
        vars(threading)["_active"].update(_at_fork)


os.register_at_fork(before=_before_fork)
