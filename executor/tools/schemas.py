"""Finding one's way around a JSON Schema."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from executor.calls import JsonObject
from executor.errors import ToolDefinitionError

_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_ITEMS = ("items", "prefixItems", "additionalItems", "additionalProperties", "unevaluatedProperties")
_IN_PLACE = ("allOf", "anyOf", "oneOf", "then", "else")


def resolve(root: JsonObject, reference: str) -> Any:
    """Follow a `$ref` that points into the same schema."""
    node: Any = root
    try:
        if reference != "#" and not reference.startswith("#/"):
            raise KeyError(reference)
        for step in unquote(reference).split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise ToolDefinitionError(f"$ref {reference!r} must point into the schema, as #/$defs/NAME does") from None
    return node


def children(node: JsonObject, keywords: tuple[str, ...]) -> Iterator[JsonObject]:
    """Yield the schemas directly under these keywords."""
    for keyword in keywords:
        held = node.get(keyword)
        if keyword in _MAPS and isinstance(held, dict):
            held = list(held.values())
        yield from (child for child in (held if isinstance(held, list) else [held]) if isinstance(child, dict))


def walk(node: JsonObject) -> Iterator[JsonObject]:
    """Yield a schema and all those within it."""
    yield node
    for child in children(node, _MAPS + _ITEMS + _IN_PLACE):
        yield from walk(child)


def parts(root: JsonObject, nodes: list[Any], fits: Callable[[Any], bool] = lambda _: True) -> list[JsonObject]:
    """Every schema that describes the same value as `nodes`, less the alternatives that do not fit."""
    found: dict[int, JsonObject] = {}
    pending = list(nodes)
    for node in pending:
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            if "$ref" in node:
                pending.append(resolve(root, node["$ref"]))
            pending += children(node, ("allOf", "then", "else", "dependentSchemas", "dependencies"))
            alternatives = list(children(node, ("anyOf", "oneOf")))
            pending += list(filter(fits, alternatives)) or alternatives
    return list(found.values())


def secret_names(root: JsonObject) -> set[str]:
    """The names of the properties, at any depth, that hold a secret or a collection of them."""

    def holds_secret(node: Any, seen: set[int]) -> bool:
        fresh = [part for part in parts(root, [node]) if id(part) not in seen]
        seen.update(map(id, fresh))
        return any(
            part.get("writeOnly") is True
            or part.get("format") == "password"
            or any(holds_secret(child, seen) for child in children(part, (*_ITEMS, "patternProperties")))
            for part in fresh
        )

    return {name for node in walk(root) for name, it in node.get("properties", {}).items() if holds_secret(it, set())}
