"""What every contender shares: the tool's work, the inputs, and the clock. Each runs in a process of its own."""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Any

DATABASE_URL = os.environ.get("BENCH_DATABASE_URL", "")
BROKER_URL = os.environ.get("BENCH_BROKER_URL", "")
EFFECTS = os.environ.get("BENCH_EFFECTS", "")
LOG = EFFECTS + ".log"
SCALE = float(os.environ.get("BENCH_SCALE", "1"))
ONLY = os.environ.get("BENCH_ONLY", "").split()

CALLERS = 32
BULK = 1000  # calls that are submitted, or read back, at once
POLL_SECONDS = 0.002
LINE = 21  # bytes that each effect appends
BIG = ("The parcel left the depot on time and was signed for at the door. " * 1600)[:100_000]

_prefix, _numbers = secrets.token_hex(4), count()
_expected = 0


def append_line(order: str, note: str = "") -> dict[str, str]:
    """The tool."""
    with open(EFFECTS, "a") as file:
        file.write(order + "\n")
    return {"order": order, "status": "refunded", "note": note}


def orders(number: int) -> list[str]:
    """Fresh inputs, each of which must cause exactly one effect."""
    global _expected
    _expected += number
    return [f"{_prefix}-{next(_numbers):011d}" for _ in range(number)]


def sized(number: int) -> int:
    return max(round(number * SCALE), 8)


def wanted(*names: str) -> bool:
    return not ONLY or any(name in ONLY for name in names)


def report(name: str, **figures: Any) -> None:
    print(json.dumps({"work": name, "effects": _expected, **figures}), flush=True)


def latency(name: str, call: Callable[[Any], object], inputs: Sequence[Any]) -> None:
    """The first tenth warms caches and connections, and is not counted."""
    times = []
    for one in inputs:
        began = time.perf_counter()
        call(one)
        times.append((time.perf_counter() - began) * 1000)
    report(name, ms=times[len(times) // 10 :])


async def async_latency(name: str, call: Callable[[Any], Awaitable[object]], inputs: Sequence[Any]) -> None:
    times = []
    for one in inputs:
        began = time.perf_counter()
        await call(one)
        times.append((time.perf_counter() - began) * 1000)
    report(name, ms=times[len(times) // 10 :])


@contextmanager
def rate(name: str, calls: int) -> Iterator[list[Any]]:
    """Times the block, which must end with each call's stored result in the list."""
    held: list[Any] = []
    began = time.perf_counter()
    yield held
    spent = time.perf_counter() - began
    if len(held) != calls or effects_missing():
        raise AssertionError(f"{name}: {len(held)} results for {calls} calls, and {effects_missing()} effects missing")
    report(name, per_second=calls / spent)


def collect(keys: Sequence[str], stored: Callable[[Sequence[str]], Mapping[str, Any]]) -> list[Any]:
    """Each key's result, read in bulk. Only a batch's last key is polled, so that looking hardly slows the worker."""
    held: dict[str, Any] = {}
    for some in batches(keys, BULK):
        for _ in polls():
            if stored(some[-1:]):
                held.update(stored(some))
                if not (some := [key for key in some if key not in held]):
                    break
    return [held[key] for key in keys]


def polls() -> Iterator[None]:
    give_up_at = time.monotonic() + 300
    while time.monotonic() < give_up_at:
        yield
        time.sleep(POLL_SECONDS)
    raise TimeoutError("the calls did not finish")


def effects_missing() -> int:
    return _expected - os.path.getsize(EFFECTS) // LINE


def await_effects() -> None:
    for _ in polls():
        if effects_missing() <= 0:
            return


def in_threads(name: str, call: Callable[[Any], object], inputs: Sequence[Any]) -> None:
    def caller(share: Sequence[Any]) -> None:
        for one in share:
            held.append(call(one))

    with ThreadPoolExecutor(CALLERS) as pool, rate(name, len(inputs)) as held:
        list(pool.map(caller, [inputs[start::CALLERS] for start in range(CALLERS)]))


async def in_tasks(name: str, call: Callable[[Any], Awaitable[object]], inputs: Sequence[Any]) -> None:
    async def caller(share: Sequence[Any]) -> None:
        for one in share:
            held.append(await call(one))

    with rate(name, len(inputs)) as held:
        await asyncio.gather(*(caller(inputs[start::CALLERS]) for start in range(CALLERS)))


def batches(inputs: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [inputs[start : start + size] for start in range(0, len(inputs), size)]


@contextmanager
def process(*arguments: str, **environment: str) -> Iterator[subprocess.Popen[bytes]]:
    """A worker or server. Its log goes to a file, as it would in production."""
    with open(LOG, "ab") as log:
        started = subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, stdout=log, stderr=log)
    try:
        yield started
    finally:
        started.terminate()
        try:
            started.wait(15)
        except subprocess.TimeoutExpired:
            started.kill()
            started.wait()
