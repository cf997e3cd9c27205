"""Coverage-guided fuzzing of the parsers in `executor.formats`. Needs the `test` and `fuzz` extras, and no database.

python -m benchmarks.fuzz TARGET [--seconds N] [--samples FOLDER]

A finding is any exception that is not our own, or a proposal that breaks its contract. The run goes on after one, saves
its input under build/fuzz/, and exits 1.
"""

import argparse
import contextlib
import importlib
import json
import os
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import atheris

importlib.import_module("executor")  # the rest of the package is no parser: load it without instrumentation
for name in [name for name in sys.modules if name.startswith("executor.formats")]:
    del sys.modules[name]
with atheris.instrument_imports(include=["executor"], enable_loader_override=False):
    formats = importlib.import_module("executor.formats")
    convert = importlib.import_module("executor.formats.convert")

from executor.calls import Answer, Limits  # noqa: E402
from executor.errors import ExecutorError  # noqa: E402
from tests.formats import wire  # noqa: E402

TARGETS = {
    "text": "bytes into JSON, JSON Lines and server-sent events; a call's argument text",
    "responses": "Responses, whole and streamed; conversion to Chat",
    "chat": "Chat Completions, whole and streamed; conversion to Responses",
    "anthropic": "Anthropic, whole and streamed",
    "gemini": "Gemini, whole and streamed; Vertex AI's partial arguments",
}
LIMITS = Limits(calls=8, argument_bytes=512, argument_depth=8, id_length=64)  # low, so that short inputs pass them
MAX_INPUT = 6000
FINDINGS = Path("build/fuzz")
ODD_VALUES = [None, True, False, 0, 1, -1, 2**64, 1.5, float("nan"), "", " ", "\0", "\ud83d", "{", "}", "{}", [], {}]


def check(response: Any) -> None:
    try:
        proposal = formats.parse(response, LIMITS, salt="fuzz")
    except ExecutorError as error:
        error.message.encode()
        return
    calls = proposal.calls
    assert len({call.call_id for call in calls} - {""}) == len(calls) <= LIMITS.calls
    assert all((call.arguments is None) != (call.error is None) for call in calls)
    json.dumps(formats.describe(proposal)[: len(calls)], allow_nan=False, ensure_ascii=False).encode()
    results = formats.results(proposal.format, [Answer(call, "1", False) for call in calls])
    json.dumps(formats.messages(proposal.format, proposal.output, results), allow_nan=False)
    with contextlib.suppress(ExecutorError):  # a loop resumes from the output, so it must never give other calls
        assert identities(formats.parse(proposal.output, LIMITS, salt="fuzz").calls) in (identities(calls), [])


def identities(calls: list[Any]) -> list[Any]:
    return [(call.sent_id, call.positional, call.name, call.arguments, call.refused_text) for call in calls]


def fuzz_text(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    for response in (data, text.splitlines(), wire.item("chat", "a", "pay", text)):
        check(response)


def fuzz_format(target: str, data: bytes) -> None:
    check(data)
    if to := {"responses": "chat", "chat": "responses"}.get(target):
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            return
        for function in (convert.transcript, convert.definitions):
            with contextlib.suppress(ExecutorError):
                json.dumps(function(value, to=to, drop=["reasoning", "unrecognised"]), allow_nan=False)


def seeds(target: str) -> Iterator[Any]:
    """Bytes for `text`, and values for the others."""
    calls = (wire.PAY, ("", "look", '{"s":"\\u00e9\\"}","v":[1.5,null,{"n":1e3}]}'))
    if target == "text":
        yield from (call[2].encode() for call in calls)
        for format in wire.FORMATS:
            events = wire.stream(format, wire.PAY, split=lambda text: [text])
            yield from (form(events).encode() for form in (wire.sse, wire.jsonl, json.dumps))
            yield wire.whole_text(format, *calls).encode("utf-16")
        return
    whole = wire.whole(target, *calls, text="Hi")
    yield from (whole, wire.stream(target, *calls, text="Hi", split=lambda text: [text[:4], text[4:]]))
    proposal = formats.parse(whole)
    yield from (proposal.output, proposal.output[0])
    results = formats.results(target, [Answer(call, "1", False) for call in proposal.calls])
    yield [{"role": "user", "content": "Pay."}, *formats.messages(target, proposal.output, results)]
    if target in ("responses", "chat"):
        grammar = {"type": "grammar", "syntax": "regex", "definition": "a+"}
        tools = [{"type": "function", "name": "pay", "parameters": {}}, {"type": "custom", "format": grammar}]
        media = [{"type": "input_image", "image_url": "data:,"}, {"type": "input_file", "file_id": "f"}]
        custom = {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "select"}
        items = [{"role": "user", "content": media}, custom]
        yield tools if target == "responses" else convert.definitions(tools, to="chat")
        yield items if target == "responses" else convert.transcript(items, to="chat")
    if target == "gemini":
        pieces = [{"jsonPath": "$.a['b'][0]", "stringValue": "x"}, {"jsonPath": '$["n"]', "numberValue": 1}]
        parts = [{"name": "pay", "willContinue": True}, {"partialArgs": pieces, "willContinue": True}, {}]
        yield wire.envelope(target, [{"functionCall": part} for part in parts])


def samples(folder: Path, target: str) -> Iterator[Any]:
    """Captured responses. A long stream is cut down to its two ends."""
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".jsonl", ".sse")):
        if target == "text":
            yield path.read_bytes()[:MAX_INPUT]
        elif path.suffix == ".json":
            yield json.loads(path.read_bytes())
        else:
            lines = [line.removeprefix("data:").strip() for line in path.read_text(encoding="utf-8").split("\n")]
            events = [json.loads(line) for line in lines if line.startswith("{")]
            yield events[:5] + events[5:][-5:]


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def json_mutator(examples: list[Any]) -> Callable[[bytes, int, int], bytes]:
    """Changes values and keeps the text JSON, since flipped bytes would seldom get past the decoder."""
    fields = [(key, json.dumps(holder[key])) for holder, key in places(examples)]
    fields = [(key, text) for key, text in dict.fromkeys(fields) if isinstance(key, str) and len(text) < 400]
    by_key: dict[str, list[str]] = {}
    for key, text in fields:
        by_key.setdefault(key, []).append(text)
    keys = list(by_key)

    def change(root: list[Any], rng: random.Random) -> None:
        holder, key = rng.choice(list(places(root)))
        old, move = holder[key], rng.randrange(7)
        if move == 0 and holder is not root:
            del holder[key]
        elif move == 1 and isinstance(old, list) and old:
            old.insert(rng.randint(0, len(old)), json.loads(json.dumps(rng.choice(old))))
        elif move == 2 and isinstance(old, list) and old:
            old.insert(rng.randrange(len(old)), old.pop())
        elif move < 4 and isinstance(old, dict):
            added = rng.choice(keys)
            old[added] = json.loads(rng.choice(by_key[added]))
        elif move < 5 and isinstance(old, str):
            holder[key] = atheris.Mutate(old.encode(errors="replace") or b" ", len(old) + 32).decode(errors="replace")
        elif move < 6:
            holder[key] = json.loads(rng.choice(by_key.get(key) or by_key[rng.choice(keys)]))
        else:
            holder[key] = json.loads(json.dumps(rng.choice(ODD_VALUES)))

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        try:
            root = [json.loads(data)]
        except (ValueError, RecursionError):
            root = [json.loads(json.dumps(rng.choice(examples)))]
        if rng.random() < 0.1:
            return bytes(atheris.Mutate(data, max_size))
        change(root, rng)
        return json.dumps(root[0]).encode()[:max_size]

    return mutate


class Run:
    def __init__(self, target: str, seconds: float, corpus: tempfile.TemporaryDirectory[str]) -> None:
        self._target, self._seconds, self._corpus = target, seconds, corpus
        self._started, self._executions = time.monotonic(), 0
        self._findings: set[str] = set()

    def execute(self, data: bytes) -> None:
        self._executions += 1
        try:
            fuzz_text(data) if self._target == "text" else fuzz_format(self._target, data)
        except Exception as error:
            self._record(error, data)
        if time.monotonic() - self._started >= self._seconds:
            self._finish()

    def _record(self, error: Exception, data: bytes) -> None:
        ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "/lib/" not in frame.filename][-1]
        name = f"{self._target}-{type(error).__name__}-{Path(ours.filename).stem}-{ours.lineno}"
        if name not in self._findings:
            self._findings.add(name)
            FINDINGS.mkdir(parents=True, exist_ok=True)
            (FINDINGS / name).write_bytes(data)
            print(f"Finding saved as {FINDINGS / name}: {error!r}", flush=True)

    def _finish(self) -> None:
        elapsed = f"{time.monotonic() - self._started:.0f} s ({time.process_time():.0f} s of CPU)"
        print(f"{self._target}: {self._executions} executions in {elapsed}, {len(self._findings)} findings", flush=True)
        self._corpus.cleanup()
        os._exit(bool(self._findings))  # libFuzzer never returns, and takes an ordinary exit for a crash


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=TARGETS, help="\n".join(f"{key}: {what}" for key, what in TARGETS.items()))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--samples", type=Path, help="a folder of captured responses to start from as well")
    options = parser.parse_args()
    examples = [*seeds(options.target), *(samples(options.samples, options.target) if options.samples else ())]
    corpus = tempfile.TemporaryDirectory()
    for number, example in enumerate(examples):
        Path(corpus.name, str(number)).write_bytes(example if type(example) is bytes else json.dumps(example).encode())
    flags = [sys.argv[0], corpus.name, f"-max_len={MAX_INPUT}", "-len_control=0", "-timeout=60"]
    mutator = {} if options.target == "text" else {"custom_mutator": json_mutator(examples)}
    atheris.Setup(flags, Run(options.target, options.seconds, corpus).execute, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
