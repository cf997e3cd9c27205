"""Logs through structlog, to standard error: JSON off a terminal, readable on one."""

import json
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import structlog
from structlog.typing import FilteringBoundLogger, Processor

from executor.errors import ExecutorError


class _StandardError(threading.local):
    """Looks `sys.stderr` up on each line, since programs swap it. A log that cannot be written stops no call."""

    held: list[str] | None = None

    def msg(self, line: str) -> None:
        if self.held is not None:
            self.held.append(line)
            return
        with suppress(OSError, ValueError, AttributeError):
            sys.stderr.write(line + "\n")

    debug = info = warning = error = critical = msg


_standard_error = _StandardError()


@contextmanager
def one_write() -> Iterator[None]:
    """This thread's lines within the block go out together."""
    lines = _standard_error.held = []
    try:
        yield
    finally:
        _standard_error.held = None
        if lines:
            _standard_error.msg("\n".join(lines))


def _options(level: str) -> dict[str, Any]:
    encode = json.JSONEncoder(default=str).encode
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.dev.ConsoleRenderer(repr_native_str=True)
        if sys.stderr and sys.stderr.isatty()
        else lambda _logger, _method, event: encode(event),
    ]
    return {"processors": processors, "wrapper_class": structlog.make_filtering_bound_logger(level)}


def _standalone(level: str) -> FilteringBoundLogger:
    logger: FilteringBoundLogger = structlog.wrap_logger(_standard_error, **_options(level)).bind()
    return logger


_own = _standalone("warning")
_shared: FilteringBoundLogger = structlog.get_logger("executor")


def log() -> FilteringBoundLogger:
    """The application's structlog set-up if it has one, else our own, which leaves structlog's defaults alone."""
    return _shared if structlog.is_configured() else _own


def describe_exception(error: BaseException) -> dict[str, Any]:
    """Its type and each line that it passed, once. Only our own errors' texts are sure to quote no payload."""
    if isinstance(error, ExecutorError):
        return {"error": error.code, "reason": error.message}
    frames = [f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)]
    return {"error": type(error).__name__, "raised_at": list(dict.fromkeys(frames))}


def set_level(level: str) -> None:
    global _own
    _own = _standalone(level)


def configure(level: str) -> None:
    """For our own commands: tools' structlog lines take the same form, unless their application chose another."""
    global _shared
    if not structlog.is_configured():
        structlog.configure(
            logger_factory=lambda *_: _standard_error, cache_logger_on_first_use=True, **_options(level)
        )
        _shared = structlog.get_logger("executor").bind()
