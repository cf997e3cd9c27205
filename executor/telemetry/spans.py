"""OpenTelemetry spans. The trace travels in the call's row, so it survives a lost or merged broker message."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from executor.errors import ExecutorError

_propagator = TraceContextTextMapPropagator()
_NOTHING = nullcontext()
_NO_SDK = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


def enabled() -> bool:
    """Whether the application has set up an SDK."""
    return not isinstance(trace.get_tracer_provider(), _NO_SDK)


def accepting(verb: str) -> AbstractContextManager[str | None]:
    """A span around `submit` or `execute`; gives the `traceparent` to store with the calls."""
    if not enabled():
        return _NOTHING
    return _span(f"executor {verb}", trace.SpanKind.PRODUCER if verb == "submit" else trace.SpanKind.INTERNAL)


class Attempt:
    """A span around one attempt. It ends at the timeout, since the tool may never return."""

    def __init__(self, name: str, parent: str | None, attributes: dict[str, str | int]) -> None:
        context = _propagator.extract({"traceparent": parent}) if parent else None
        self._span = trace.get_tracer("executor").start_span(name, context, attributes=attributes)
        self._not_ended = [self._span]  # whichever thread takes it from here ends it

    @contextmanager
    def current(self) -> Iterator[None]:
        error_type = None
        try:
            with trace.use_span(self._span, record_exception=False, set_status_on_exception=False):
                yield
        except Exception as error:
            error_type = _type_of(error)
            raise
        finally:
            self._end(error_type)

    def time_out(self) -> None:
        self._end("timeout")

    def _end(self, error_type: str | None) -> None:
        with suppress(IndexError):
            span = self._not_ended.pop()
            if error_type:
                _fail(span, error_type)
            span.end()


def attempt(parent: str | None, tool: str, call_id: str, reference: str, attempt: int) -> Attempt | None:
    """With the GenAI convention's tool attributes."""
    if not enabled():
        return None
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call_id,
        "executor.reference": reference,
        "executor.attempt": attempt,
    }
    return Attempt(f"execute_tool {tool}", parent, attributes)


@contextmanager
def _span(name: str, kind: trace.SpanKind) -> Iterator[str | None]:
    tracer = trace.get_tracer("executor")
    with tracer.start_as_current_span(name, kind=kind, record_exception=False, set_status_on_exception=False) as span:
        carrier: dict[str, str] = {}
        _propagator.inject(carrier)
        try:
            yield carrier.get("traceparent")
        except Exception as error:
            _fail(span, _type_of(error))
            raise


def _type_of(error: Exception) -> str:
    """An exception's text may quote arguments, so only its type is recorded."""
    return error.code if isinstance(error, ExecutorError) else type(error).__name__


def _fail(span: trace.Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(trace.StatusCode.ERROR)
