"""Where log lines go: standard error, or an application's own loggers and handlers, each behind the backlog."""

import atexit
import copy
import io
import logging
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TextIO

from executor.telemetry.backlog import Backlog, Entry

_RECORD_SIZE = 400  # about the characters of a line that is not text yet
_EXIT_PATIENCE, _LONGEST_EXIT, _LETTING_GO_SECONDS = 2.0, 10.0, 0.5
_METHODS = {"debug", "info", "warning", "error"}

backlog = Backlog()
_is_our_command = False


class _StandardError(threading.local):
    """A logger for structlog. Looks `sys.stderr` up on each line, since programs swap it."""

    held: list[str] | None = None
    file: TextIO | None = None  # remembered, since asking takes a system call

    def msg(self, line: str) -> None:
        if self.held is not None:
            self.held.append(line)
            return
        stream, text = sys.stderr, line + "\n"
        if backlog.is_empty and stream is not None and (stream is self.file or _is_file(stream)):
            self.file = stream
            backlog.write_now(Entry(stream.write, text, len(text)))
        elif stream is not None:
            backlog.add(Entry(_Stream(stream), text, len(text)))

    debug = info = warning = error = critical = msg


standard_error = _StandardError()


@contextmanager
def one_write() -> Iterator[None]:
    """This thread's lines within the block go out together."""
    lines = standard_error.held = []
    try:
        yield
    finally:
        standard_error.held = None
        if lines:
            standard_error.msg("\n".join(lines))


def _is_file(stream: TextIO) -> bool:
    """Or a test's buffer. Neither has a reader to wait for."""
    try:
        return stream.seekable() and not stream.isatty()
    except (AttributeError, OSError, ValueError):
        return False


@dataclass(frozen=True)
class _Stream:
    stream: TextIO

    def __call__(self, text: str) -> None:
        """Past the stream's buffer, whose lock the interpreter needs in order to end."""
        stream = self.stream
        if type(stream) is not io.TextIOWrapper or _is_file(stream):
            stream.write(text)
            return
        data, write = text.encode(stream.encoding, "backslashreplace"), os.write
        if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
            write = sys.modules["gevent.os"].tp_write  # on a real thread, or every greenlet would wait
        while data:
            try:
                data = data[write(stream.fileno(), data) :]
            except BlockingIOError:  # whoever shares the pipe may have made it non-blocking
                select.select([], [stream], [])


def deferred(logger: Any) -> Any:
    """The last stage of an application's structlog set-up. Its processors still run in the caller, at once."""
    if isinstance(logger, logging.Logger):
        _defer_records(logger)
        return logger
    return _DeferredLogger(logger)


def take_over() -> None:
    """In our own commands. Celery, uvicorn and asyncio use the standard library, on threads that calls depend on."""
    global _is_our_command
    _is_our_command = True
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    for handler in [logging.lastResort, *(one for logger in loggers for one in getattr(logger, "handlers", ()))]:
        if handler and not isinstance(handler, logging.NullHandler):
            _defer_records(handler)


@dataclass(frozen=True)
class _DeferredLogger:
    logger: Any

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.logger, name)
        return (lambda *args, **named: _later(partial(found, *args, **named))) if name in _METHODS else found


@dataclass(frozen=True)
class _DeferringFilter:
    """Turns a record away before any lock is taken, and brings it back on the backlog's thread."""

    owner: logging.Logger | logging.Handler

    def __call__(self, record: logging.LogRecord) -> bool:
        if backlog.is_writing_here():
            return True
        record = copy.copy(record)
        if record.args and isinstance(record.msg, str):
            with suppress(Exception):  # the handler reports a bad format
                record.msg, record.args = record.getMessage(), ()  # the arguments may change meanwhile
        _later(partial(self.owner.handle, record), len(record.msg) if isinstance(record.msg, str) else 0)
        return False


def _defer_records(owner: logging.Logger | logging.Handler) -> None:
    if (deferring := _DeferringFilter(owner)) not in owner.filters:
        owner.filters.insert(0, deferring)


def _later(write: partial[Any], size: int = 0) -> None:
    backlog.add(Entry(copy_context().run, write, size + _RECORD_SIZE))


def flush() -> bool:
    """Wait for the backlog, unless its output has stopped."""
    return backlog.flush(_EXIT_PATIENCE, _LONGEST_EXIT)


def _finish() -> None:
    if not backlog.has_thread and not _full_descriptors():  # from Python 3.12, none can start at exit
        backlog.write_all()
    is_stuck = not flush()
    if is_stuck and not isinstance(getattr(backlog.writing, "write", None), _Stream):
        atexit.unregister(logging.shutdown)  # it would wait for the lock of the handler that is stuck
        _abandon(_full_descriptors())
    elif _is_our_command:  # a tool's `print` may be stuck. Another program's own output is not ours to throw away
        _abandon(_full_descriptors(0 if is_stuck else _EXIT_PATIENCE))


def _full_descriptors(patience: float = 0) -> list[int]:
    full = []
    for descriptor in (1, 2):
        with suppress(OSError):
            if not select.select([], [descriptor], [], patience)[1]:
                full.append(descriptor)
    return full


def _abandon(descriptors: list[int]) -> None:
    """Python flushes its streams as it ends, and hangs or aborts if a thread is stuck in one.

    So point them at the null device, and interrupt the threads: each tries its write again, and lets go of the lock.
    """
    if not descriptors:
        return
    with suppress(OSError, ValueError), open(os.devnull, "wb") as null:
        for descriptor in descriptors:
            os.dup2(null.fileno(), descriptor)
        signal.signal(signal.SIGURG, lambda *_: None)
        for thread in threading.enumerate():
            if thread.ident in sys._current_frames():
                signal.pthread_kill(thread.ident, signal.SIGURG)
        time.sleep(_LETTING_GO_SECONDS)


atexit.register(_finish)  # this early, it runs after whatever else of ours may log
# A child that was forked in the middle of a write would inherit the stream's lock, and half a line.
os.register_at_fork(before=partial(backlog.flush, patience=0.2, longest=1), after_in_child=backlog.reset)
