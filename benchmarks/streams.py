"""How reading a stream grows with its size, and a Chat stream beside the openai package's own accumulator.

python -m benchmarks.streams [--rounds N] [--json]

Needs the `test` extra, and no database. Times are CPU time. Exits 1 if a goal is missed.
"""

import argparse
import json
import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk
from rich.console import Console
from rich.table import Table

from executor.formats import Accumulator, parse
from tests.formats import wire

KIB = 1024
SIZES = (64 * KIB, 256 * KIB, 1024 * KIB)
FRAGMENT = 8  # characters: a token or two
MOST_GROWTH = 2.0  # in cost for each byte, over a size 16 times larger; quadratic would be 16
LEAST_SPEEDUP = 2.0
CHAT_STREAMS = {"short": (1, 40), "three calls": (3, 400), "long": (1, 32 * KIB)}  # calls, and bytes in each


def arguments(size: int) -> str:
    return json.dumps({"text": "x" * (size - len('{"text": ""}'))})


def split(text: str) -> list[str]:
    return [text[start : start + FRAGMENT] for start in range(0, len(text), FRAGMENT)]


def events(format: str, size: int) -> list[Any]:
    text = arguments(size)
    if format != "gemini":
        return wire.stream(format, ("a", "write", text), split=split)
    # Only Vertex AI's partial arguments come in fragments.
    pieces = [{"jsonPath": "$.text", "stringValue": s, "willContinue": True} for s in split(json.loads(text)["text"])]
    pieces[-1]["willContinue"] = False
    calls = [{"name": "write", "willContinue": True}, *({"partialArgs": [p], "willContinue": True} for p in pieces), {}]
    return wire.framed(format, [{"candidates": [{"content": {"parts": [{"functionCall": call}]}}]} for call in calls])


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    started = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - started) / repeats


def growth(format: str, rounds: int) -> dict[str, Any]:
    times, peaks = [], []
    for size in SIZES:
        stream = events(format, size)
        times.append(statistics.median(seconds(partial(parse, stream)) for _ in range(rounds)))
        tracemalloc.start()
        (call,) = parse(stream).calls
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert call.arguments == json.loads(arguments(size))
    time_growth, memory_growth = (costs[-1] / costs[0] * SIZES[0] / SIZES[-1] for costs in (times, peaks))
    return {
        "format": format,
        "ms": [round(each * 1000, 1) for each in times],
        "peak_mib": [round(each / KIB**2, 2) for each in peaks],
        "time_growth": round(time_growth, 2),
        "memory_growth": round(memory_growth, 2),
        "met": max(time_growth, memory_growth) <= MOST_GROWTH,
    }


def ours(chunks: list[ChatCompletionChunk]) -> list[Any]:
    accumulator = Accumulator()
    for chunk in chunks:
        accumulator.add(chunk)
    return [(call.call_id, call.name, call.arguments) for call in parse(accumulator).calls]


def theirs(chunks: list[ChatCompletionChunk]) -> list[Any]:
    # Given strict tools it would also parse the arguments at every chunk, so this is its quickest way.
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(chunk)
    calls = state.current_completion_snapshot.choices[0].message.tool_calls or []
    return [(call.id, call.function.name, json.loads(call.function.arguments)) for call in calls]


def beside_openai(name: str, rounds: int) -> dict[str, Any]:
    count, size = CHAT_STREAMS[name]
    calls = [(f"call_{number}", "write", arguments(size)) for number in range(count)]
    chunks = [ChatCompletionChunk.model_validate(event) for event in wire.stream("chat", *calls, split=split)]
    assert ours(chunks) == theirs(chunks)
    times: dict[Callable[..., object], list[float]] = {ours: [], theirs: []}
    for number in range(rounds):
        for side in (ours, theirs) if number % 2 else (theirs, ours):
            times[side].append(seconds(partial(side, chunks), max(1, 1000 // len(chunks))))
    our_time, their_time = (statistics.median(each) for each in times.values())
    return {
        "stream": name,
        "chunks": len(chunks),
        "ours_ms": round(our_time * 1000, 3),
        "openai_ms": round(their_time * 1000, 3),
        "speedup": round(their_time / our_time, 1),
        "met": their_time / our_time >= LEAST_SPEEDUP,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    report = {
        "growth": [growth(format, options.rounds) for format in wire.FORMATS],
        "beside_openai": [beside_openai(name, options.rounds) for name in CHAT_STREAMS],
    }
    sizes = ", ".join(str(size // KIB) for size in SIZES)
    titles = (f"{sizes} KiB of arguments, {FRAGMENT} characters a fragment", "The same Chat chunks, as SDK objects")
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        for title, rows in zip(titles, report.values(), strict=True):
            table = Table(*rows[0], title=title)
            for row in rows:
                table.add_row(*map(str, row.values()))
            Console().print(table)
    raise SystemExit(not all(row["met"] for rows in report.values() for row in rows))


if __name__ == "__main__":
    main()
