"""Vertex AI's `partialArgs`: arguments streamed as values, each under a JSON path."""

import json
import re
from typing import Any

from executor.calls import JsonObject
from executor.formats import refusals
from executor.formats.decoding import RepeatedKey
from executor.formats.shapes import as_text, join

_STEP = re.compile(r"""\.([^.\[\]]+)|\[([0-9]{1,9})\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""")


def assemble(pieces: list[JsonObject]) -> JsonObject:
    values: list[tuple[str, Any]] = []
    continuing: dict[str, list[str]] = {}
    for piece in pieces:
        path = as_text(piece.get("jsonPath"), "a jsonPath")
        if "stringValue" in piece or path in continuing:
            if "numberValue" in piece or "boolValue" in piece:
                raise refusals.ambiguous("a piece of arguments has two values")
            if path not in continuing:
                values.append((path, continuing.setdefault(path, [])))
            continuing[path].append(as_text(piece.get("stringValue"), "a stringValue"))
            if not piece.get("willContinue"):
                del continuing[path]
        elif isinstance(value := piece.get("numberValue", piece.get("boolValue")), int | float | None):
            values.append((path, value))
        else:
            raise refusals.malformed("a numberValue or boolValue is neither")
    if continuing:
        raise refusals.incomplete("a string in a call's arguments was never finished")
    root: JsonObject = {}
    for path, value in values:
        steps = _steps(path)
        if not _place(root, steps, join(value) if isinstance(value, list) else value):
            repeated = RepeatedKey(root)
            repeated.key = ".".join(map(str, steps))
            return repeated
    return root


def _steps(path: str) -> list[str | int]:
    steps: list[str | int] = []
    position = 1
    while path.startswith("$") and (step := _STEP.match(path, position)):
        name, index, single, double = step.groups()
        steps.append(name or (int(index) if index else _unquote(single, double)))
        position = step.end()
    if not steps or position < len(path):
        raise refusals.malformed("a jsonPath does not name one value")
    return steps


def _unquote(single: str | None, double: str) -> str:
    swaps = {"\\'": "'", '"': '\\"'}
    body = double if single is None else re.sub(r'\\.|"', lambda found: swaps.get(found[0], found[0]), single)
    try:
        return str(json.loads(f'"{body}"'))
    except ValueError:
        raise refusals.malformed("a jsonPath holds a bad escape") from None


def _place(node: Any, steps: list[str | int], value: Any) -> bool:
    """Put `value` under `steps`. False if that place already has one."""
    for depth, step in enumerate(steps, 1):
        last = depth == len(steps)
        if not (isinstance(node, list) if isinstance(step, int) else isinstance(node, dict)):
            return False
        child = value if last else [] if isinstance(steps[depth], int) else {}
        if isinstance(step, int) and step > len(node):
            raise refusals.incomplete("a list in a call's arguments has a gap")
        if isinstance(step, int) and step == len(node):
            node.append(child)
        elif isinstance(step, str) and step not in node:
            node[step] = child
        elif last:
            return False
        node = node[step]
    return True
