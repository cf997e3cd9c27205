"""OpenTelemetry spans. The trace travels in the call's row, so it survives a lost or merged broker message."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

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
    return _span(f"executor {verb}", trace.SpanKind.PRODUCER if verb == "submit" else trace.SpanKind.INTERNAL, None, {})


def running(
    parent: str | None, tool: str, call_id: str, reference: str, attempt: int
) -> AbstractContextManager[str | None]:
    """A span around one attempt, with the GenAI convention's tool attributes."""
    if not enabled():
        return _NOTHING
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call_id,
        "executor.reference": reference,
        "executor.attempt": attempt,
    }
    return _span(f"execute_tool {tool}", trace.SpanKind.INTERNAL, parent, attributes)


@contextmanager
def _span(
    name: str, kind: trace.SpanKind, parent: str | None, attributes: dict[str, str | int]
) -> Iterator[str | None]:
    context = _propagator.extract({"traceparent": parent}) if parent else None
    # An exception's text may quote arguments, so only its type is recorded.
    with trace.get_tracer("executor").start_as_current_span(
        name, context, kind, attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        carrier: dict[str, str] = {}
        _propagator.inject(carrier)
        try:
            yield carrier.get("traceparent")
        except Exception as error:
            span.set_attribute("error.type", error.code if isinstance(error, ExecutorError) else type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise
