"""Logs through structlog, to standard error: JSON off a terminal, readable on one. None blocks or raises."""

import json
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import structlog
from structlog.typing import FilteringBoundLogger, Processor

from executor.errors import ExecutorError
from executor.telemetry import metrics, outputs
from executor.telemetry.outputs import one_write as one_write

# Where structlog starts to look for the line that logged. It has no public way to pass over a wrapper's frame.
_call_site: ContextVar[Any] = getattr(structlog.contextvars, "_ASYNC_CALLING_STACK", ContextVar("unused"))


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
    logger: FilteringBoundLogger = structlog.wrap_logger(outputs.standard_error, **_options(level)).bind()
    return logger


_own = _standalone("warning")
_shared: FilteringBoundLogger = structlog.get_logger("executor")


def _our_factory(*_: Any) -> Any:
    return outputs.standard_error


def _logger() -> Any:
    """The application's structlog set-up if it has one, else our own, which leaves structlog's defaults alone."""
    if not structlog.is_configured():
        return _own
    factory = structlog.get_config()["logger_factory"]
    return _shared if factory is _our_factory else structlog.wrap_logger(outputs.deferred(factory("executor")))


def _method(level: str) -> Callable[..., None]:
    def write(event: str, **fields: Any) -> None:
        token = _call_site.set(sys._getframe(1))
        try:
            getattr(_logger(), level)(event, **fields)
        except Exception:  # from an application's processor
            metrics.dropped_log_lines.inc()
        finally:
            _call_site.reset(token)

    return write


class Log:
    debug, info, warning, error = map(_method, ("debug", "info", "warning", "error"))


def log() -> type[Log]:
    return Log


outputs.backlog.report = lambda lines: log().error("log_lines_dropped", lines=lines)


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
    outputs.take_over()
    if not structlog.is_configured():
        structlog.configure(logger_factory=_our_factory, cache_logger_on_first_use=True, **_options(level))
        _shared = structlog.get_logger("executor").bind()
