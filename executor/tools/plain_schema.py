"""Arguments declared by a plain JSON Schema."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from functools import cache
from inspect import Parameter
from itertools import chain
from typing import Any
from uuid import UUID

import jsonschema_rs

from executor.calls import JsonObject
from executor.errors import ToolDefinitionError
from executor.tools.arguments import EXACT_FLOATS, Arguments, Speller, copy_json, instant, rank
from executor.tools.function import Function
from executor.tools.problems import INEXACT_INTEGER, UNEXPECTED, problem, summarise
from executor.tools.schemas import children, parts, resolve, walk

Path = tuple[str | int, ...]
Faults = list[tuple[Path, str]]

_EXTRAS = ("additionalProperties", "unevaluatedProperties")
_COMPOSED = {"$ref", "allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas", "dependencies"}


class _Refused(Exception):
    """Carries a summary that holds no values."""


class SchemaValidator:
    """Holds arguments to a JSON Schema, and refuses properties that it neither names nor expressly allows."""

    def __init__(self, function: Function, schema: JsonObject) -> None:
        try:
            self._root: JsonObject = json.loads(json.dumps(schema, allow_nan=False))
            self._validator = jsonschema_rs.validator_for(self._root, offline=True, validate_formats=True)
        except (TypeError, ValueError, jsonschema_rs.ReferencingError) as error:
            reason = str(error).partition("\n")[0]
            raise ToolDefinitionError(f"schema= is not a valid, self-contained JSON Schema: {reason}") from error
        if self._root.get("type", "object") != "object":
            raise ToolDefinitionError('schema= must have "type": "object", since arguments come by name')
        self._declared = {name for node in walk(self._root) for name in _named([node])}
        top = parts(self._root, [self._root])
        self.names = {name: name for name in _named(top)}
        self._context_name = function.context_name or "ctx"
        self._check_function(function, top)
        self._defaults = {
            name: parameter.default
            for name, parameter in function.parameters.items()
            if parameter.default is not Parameter.empty
        }
        try:
            self._default_values = Speller({}, {}).spell(self._defaults)[0]
        except Exception as error:
            raise ToolDefinitionError("a parameter's default has no JSON form; use None") from error
        self.schema: JsonObject = {"type": "object", "properties": {}, **copy_json(self._root)}
        _show_closed(self.schema)

    def validate(self, arguments: JsonObject) -> Arguments:
        faults: Faults = []
        sent = self._read(arguments, [self._root], (), faults)
        if self._context_name in sent and self._context_name not in self.names:
            faults.append(((self._context_name,), UNEXPECTED))
        if faults or not self._validator.is_valid(sent):
            found = chain(faults, chain.from_iterable(map(_faults, self._validator.iter_errors(sent))))
            raise _Refused(summarise(problem(path, rule, self._declared) for path, rule in found))
        kwargs, values, explicit = self._complete(sent, [self._root], self._default_values)
        for name in self._defaults.keys() - sent.keys() - self._schema_defaults:
            kwargs[name] = deepcopy(self._defaults[name])
        return Arguments(kwargs, values, explicit)

    def explain(self, error: Exception) -> str | None:
        """Say what `validate` refused, or None if the error is of no kind that is safe to describe."""
        return str(error) if isinstance(error, _Refused) else None

    def spellings(self, keys: set[str]) -> set[str]:
        """A plain schema has no aliases."""
        return keys

    def _check_function(self, function: Function, top: list[JsonObject]) -> None:
        self._schema_defaults = set(self._defaults_in(top))
        if function.context_name in self.names:
            raise ToolDefinitionError(f"{function.context_name!r} is both the context and an argument; rename one")
        if not function.variadic:
            if missing := [name for name in self.names if name not in function.parameters]:
                raise ToolDefinitionError(f"the function has no parameter {missing[0]!r}; add it, or **arguments")
            if _allows_extras(top) or any("patternProperties" in part for part in top):
                raise ToolDefinitionError("schema= allows extra arguments, so the function must take **arguments")
        certain = parts(self._root, [{key: self._root[key] for key in ("$ref", "allOf") if key in self._root}])
        always = {name for part in (self._root, *certain) for name in part.get("required", ())}
        for name, parameter in function.parameters.items():
            if parameter.default is Parameter.empty and name not in always | self._schema_defaults:
                raise ToolDefinitionError(f"schema= does not require {name!r}; require it, or give it a default")

    def _read(self, value: Any, nodes: list[Any], path: Path, faults: Faults) -> Any:
        """Copy a value, reading 5.0 as 5 and a null that is not allowed as "not sent", and note extras."""
        if not isinstance(value, dict | list | float):
            return value
        here = self._parts(nodes, value)
        if isinstance(value, list):
            return [self._read(item, _items(here, at), (*path, at), faults) for at, item in enumerate(value)]
        if isinstance(value, float):
            types = {kind for part in here for kind in _types(part)}
            if value.is_integer() and "integer" in types:
                if abs(value) < EXACT_FLOATS:
                    return int(value)
                if "number" not in types:
                    faults.append((path, INEXACT_INTEGER))
            return value
        named = _named(here)
        closed = (not path or any("properties" in part for part in here)) and not _allows_extras(here)
        required = {name for part in here for name in part.get("required", ())}
        result = {}
        for key, item in value.items():
            inner = _properties(here, key)
            if closed and not inner and key not in named:
                faults.append(((*path, key), UNEXPECTED))
            elif item is not None or key not in named or key in required or all(map(self._accepts_null, inner)):
                result[key] = self._read(item, inner, (*path, key), faults)
        return result

    def _complete(self, value: Any, nodes: list[Any], fallbacks: JsonObject | None = None) -> tuple[Any, Any, Any]:
        """Return a valid value with its defaults: for the function, in full, and without those defaults again."""
        here = self._parts(nodes, value)
        if isinstance(value, list):
            items = [self._complete(item, _items(here, at)) for at, item in enumerate(value)]
            return [it[0] for it in items], [it[1] for it in items], [it[2] for it in items]
        if not isinstance(value, dict):
            spelled = _spell_text(value, here) if isinstance(value, str) else value
            return value, spelled, spelled
        given, full, explicit = {}, {}, {}
        for key, item in value.items():
            given[key], full[key], explicit[key] = self._complete(item, _properties(here, key))
        for key, default in {**(fallbacks or {}), **self._defaults_in(here)}.items():
            # A default that is itself an object is taken whole: filling it in could recur without end.
            inner = [] if isinstance(default, dict | list) else _properties(here, key)
            plain, spelled, _ = self._complete(default, inner)
            if key not in value:
                given[key], full[key] = plain, spelled
            elif rank(spelled) in (rank(full[key]), rank(value[key])):
                full[key] = spelled
                del explicit[key]
        return given, full, explicit

    def _defaults_in(self, here: list[JsonObject]) -> JsonObject:
        return {
            name: target["default"]
            for part in here
            for name, node in part.get("properties", {}).items()
            if isinstance(node, dict)
            for target in (resolve(self._root, node["$ref"]) if "$ref" in node else {}, node)
            if isinstance(target, dict) and "default" in target
        }

    def _parts(self, nodes: list[Any], value: Any) -> list[JsonObject]:
        """The schemas that describe a value. An object's alternatives are told apart by their keys and tags."""

        def fits(node: JsonObject) -> bool:
            node = resolve(self._root, node["$ref"]) if "$ref" in node else node
            if not isinstance(node, dict) or not isinstance(value, dict):
                return True
            tags = [
                value[key] in (it["enum"] if "enum" in it else [it["const"]])
                for key, it in node.get("properties", {}).items()
                if value.get(key) is not None and isinstance(it, dict) and ("const" in it or "enum" in it)
            ]
            return (
                "object" in (_types(node) or ["object"]) and all(tags) and value.keys() >= {*node.get("required", ())}
            )

        return parts(self._root, nodes, fits)

    def _accepts_null(self, node: Any) -> bool:
        if not isinstance(node, dict):
            return bool(node)
        return (
            "null" in (_types(node) or ["null"])
            and None in node.get("enum", [None])
            and node.get("const") is None
            and ("$ref" not in node or self._accepts_null(resolve(self._root, node["$ref"])))
            and all(map(self._accepts_null, node.get("allOf", ())))
            and all(any(map(self._accepts_null, node[key])) for key in ("anyOf", "oneOf") if key in node)
        )


def _types(node: JsonObject) -> list[str]:
    types = node.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def _named(here: list[JsonObject]) -> list[str]:
    return [name for part in here for name in (*part.get("properties", ()), *part.get("required", ()))]


def _allows_extras(here: list[JsonObject]) -> bool:
    return any(part.get(keyword, False) is not False for part in here for keyword in _EXTRAS)


def _properties(here: list[JsonObject], key: str) -> list[Any]:
    found: list[Any] = []
    for part in here:
        own = [node for pattern, node in part.get("patternProperties", {}).items() if _matches(pattern, key)]
        if key in part.get("properties", ()):
            own.append(part["properties"][key])
        found += own or children(part, _EXTRAS)
    return found


@cache
def _pattern(pattern: str) -> Any:
    return jsonschema_rs.validator_for({"pattern": pattern})


def _matches(pattern: str, key: str) -> bool:
    """Match as the validator does: Python's `re` reads another dialect."""
    return bool(_pattern(pattern).is_valid(key))


def _items(here: list[JsonObject], position: int) -> list[Any]:
    found = []
    for part in here:
        first, rest = part.get("prefixItems", ()), part.get("items")
        if isinstance(rest, list):  # as drafts before 2020-12 write it
            first, rest = rest, part.get("additionalItems")
        found.append(first[position] if position < len(first) else rest)
    return found


def _spell_text(text: str, here: list[JsonObject]) -> str:
    formats = {part.get("format") for part in here}
    with suppress(ValueError, OverflowError):
        if "uuid" in formats and str(UUID(text)) == text.lower():
            return text.lower()
    with suppress(ValueError, OverflowError):
        # Digits past the microsecond would be dropped, and two instants taken for one.
        if "date-time" in formats and not re.search(r"\.[0-9]{6}0*[1-9]", text):
            return instant(datetime.fromisoformat(text.upper()))
    return text


def _show_closed(node: JsonObject) -> None:
    """Tell the model that extras are refused, wherever saying so cannot forbid what another part allows."""
    if "properties" in node and _COMPOSED.isdisjoint(node) and node.keys().isdisjoint(_EXTRAS):
        node["additionalProperties"] = False
    for child in children(node, ("properties", "items", "prefixItems", "additionalProperties")):
        _show_closed(child)


def _faults(error: jsonschema_rs.ValidationError) -> Iterator[tuple[Path, str]]:
    """Describe an error from its keyword and the schema's side of it; its message quotes the value."""
    path, keyword, facts = tuple(error.instance_path), error.kind.name, error.kind.as_dict()
    if keyword == "required":
        yield (*path, facts["property"]), "is required"
    elif keyword in _EXTRAS:
        yield from (((*path, key), UNEXPECTED) for key in facts["unexpected"])
    elif facts.get("context"):
        for branch in facts["context"]:
            yield from chain.from_iterable(map(_faults, branch))
    else:
        stated = ("limit", "types", "options", "expected_value", "pattern", "format", "multiple_of")
        yield (
            path,
            " ".join([f"must satisfy {keyword}", *(json.dumps(facts[k], default=str) for k in stated if k in facts)]),
        )
