"""An application that writes its spans to a file. An SDK is set up once a process, so the tests run this in others."""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from executor import Executor

_out = open(f"spans-{os.getpid()}.jsonl", "w")  # noqa: SIM115 (for the life of the process)
provider = TracerProvider()
provider.add_span_processor(
    SimpleSpanProcessor(ConsoleSpanExporter(out=_out, formatter=lambda span: span.to_json(indent=None) + "\n"))
)
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")
app = Executor(retry_seconds=0.01)


@app.tool(effect="external")
def blocking(note: str) -> str:
    with tracer.start_as_current_span("inside blocking"):
        return note


@app.tool(effect="external")
async def suspending(note: str) -> str:
    with tracer.start_as_current_span("inside suspending"):
        return note


@app.tool(effect="read", attempts=2)
def broken(note: str) -> str:
    raise ValueError(note)
