"""JSON Schema into the providers' strict dialects.

A rule that a dialect cannot say moves into the description, and is still enforced when the call is validated. A shape
that it cannot say (a free-form object, say) leaves the whole schema as written, with `strict` off.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from executor.calls import JsonObject, ToolSpec
from executor.errors import InvalidRequest

_NAMES = {
    "openai": (r"[A-Za-z0-9_-]{1,64}", "up to 64 letters, digits, _ or -"),
    "anthropic": (r"[A-Za-z0-9_-]{1,128}", "up to 128 letters, digits, _ or -"),
    "gemini": (r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}", "up to 128 letters, digits or _-.:, the first a letter or _"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_RULES = _BOUNDS | {"minLength", "maxLength", "pattern", "format", "uniqueItems", "default", "examples"}
_RULES |= {"minProperties", "maxProperties"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_UNSAYABLE = {"not", "if", "prefixItems", "contains", "patternProperties", "propertyNames", "$dynamicRef", "$anchor"}
_UNSAYABLE |= {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"}
_BACKTRACKING = re.compile(r"\(\?(?!:)|\\[1-9bBkpPAZz]")
# OpenAI refuses a quote or a newline in a literal and documents neither, so all that JSON escapes is counted.
_ESCAPED = re.compile(r'["\\\x00-\x1f]')
_LONG_ENUM = 250  # values, past which OpenAI caps the length of one enum
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([^/~%]+)")


@dataclass(frozen=True)
class _Dialect:
    rules: set[str]
    formats: set[str]
    optional: bool  # a property may be left out; otherwise it is required and nullable
    recursion: bool
    most: dict[str, int]  # caps on what `_Rewrite.counts` counts


_OPENAI_CAPS = {"properties": 5000, "enum values": 1000, "levels": 10}
_OPENAI_CAPS |= {"characters": 120_000, "characters of a long enum": 15_000, "escaped literals": 0}
_OPENAI = _Dialect(_BOUNDS, _FORMATS, False, True, _OPENAI_CAPS)
# Anthropic's caps are on all of a request's strict tools together.
_ANTHROPIC = _Dialect({"default"}, _FORMATS | {"uri"}, True, False, {"tools": 20, "optional": 24, "unions": 16})


class _Unsayable(Exception):
    """The dialect cannot describe this shape."""


def heading(spec: ToolSpec, provider: str) -> JsonObject:
    pattern, rule = _NAMES[provider]
    if not re.fullmatch(pattern, spec.name):
        raise InvalidRequest(f"The tool name {spec.name!r} does not suit {provider}. Rename it, with {rule}.")
    return {"name": spec.name, "description": spec.description}


def as_written(schema: JsonObject) -> JsonObject:
    return {"type": "object"} | {key: deepcopy(value) for key, value in schema.items() if key != "$schema"}


def openai_function(spec: ToolSpec) -> JsonObject:
    schema, is_strict = _rewrite(spec.parameters, _OPENAI, Counter())
    return heading(spec, "openai") | {"parameters": schema, "strict": is_strict}


def anthropic_tools(specs: Sequence[ToolSpec]) -> list[JsonObject]:
    used: Counter[str] = Counter()
    tools = []
    for spec in specs:
        schema, is_strict = _rewrite(spec.parameters, _ANTHROPIC, used)
        tools.append(heading(spec, "anthropic") | {"input_schema": schema, "strict": is_strict})
    return tools


def _rewrite(schema: JsonObject, dialect: _Dialect, used: Counter[str]) -> tuple[JsonObject, bool]:
    # pydantic writes a recursive model as a bare reference, but the root has to be an object.
    if isinstance(schema.get("$ref"), str) and (found := _DEFINITION.fullmatch(schema["$ref"])):
        target = schema.get(found[1], {}).get(found[2])
        if isinstance(target, dict) and "properties" not in schema:
            schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    rewrite = _Rewrite(as_written(schema), dialect)
    try:
        rewritten = rewrite.root()
    except (_Unsayable, RecursionError):
        return as_written(schema), False
    if any(used[name] + rewrite.counts[name] > most for name, most in dialect.most.items()):
        return as_written(schema), False
    used.update(rewrite.counts)
    return rewritten, True


class _Rewrite:
    def __init__(self, schema: JsonObject, dialect: _Dialect) -> None:
        self._schema, self._dialect = schema, dialect
        self._definitions: dict[str, JsonObject | None] = {}  # None while it is being rewritten
        self.counts = Counter(tools=1)

    def root(self) -> JsonObject:
        root = self._node(self._schema, 0)
        if root.get("type") != "object" or "enum" in root:
            raise _Unsayable
        return root | {"$defs": self._definitions} if self._definitions else root

    def _node(self, schema: Any, level: int) -> JsonObject:
        if not isinstance(schema, dict) or not _UNSAYABLE.isdisjoint(schema) or (level and "$id" in schema):
            raise _Unsayable
        if "allOf" in schema:
            only, *others = schema["allOf"] or [None]
            rest = {key: value for key, value in schema.items() if key != "allOf"}
            if others or not isinstance(only, dict) or only.keys() & rest.keys() - {"description", "title"}:
                raise _Unsayable
            return self._node(only | rest, level)
        node = self._shape(schema, level)
        notes = []
        for key, value in schema.items():
            if key in _RULES and self._says(key, value) and "type" in node:
                node[key] = value
            elif key in _RULES and (key, value) != ("default", None):
                notes.append(f"{key}: {json.dumps(value, ensure_ascii=False)}")
        unsaid = f"({', '.join(notes)})" if notes else ""
        if description := f"{schema.get('description') or ''} {unsaid}".strip():
            # A reference may have nothing beside it.
            node = {"anyOf": [node]} if "$ref" in node else node
            node["description"] = description
        return node

    def _says(self, rule: str, value: Any) -> bool:
        if rule == "format":
            return value in self._dialect.formats
        if rule == "pattern":
            return not _BACKTRACKING.search(value)
        return rule in self._dialect.rules or (rule == "minItems" and value in (0, 1))

    def _shape(self, schema: JsonObject, level: int) -> JsonObject:
        choices = schema.keys() & {"anyOf", "oneOf", "$ref"}
        if choices:
            if len(choices) > 1 or schema.keys() & {"properties", "required", "items", "enum", "const"}:
                raise _Unsayable
            if "$ref" in schema:
                return self._reference(schema["$ref"], level)
            self.counts["unions"] += 1
            return {"anyOf": [self._node(branch, level) for branch in schema[choices.pop()]]}
        node: JsonObject = {}
        if "enum" in schema or "const" in schema:
            node["enum"] = [schema["const"]] if "const" in schema else schema["enum"]
            self.counts["enum values"] += len(node["enum"])
            length = self._count_literals(node["enum"])
            if len(node["enum"]) > _LONG_ENUM:
                self.counts["characters of a long enum"] = max(self.counts["characters of a long enum"], length)
        kind = schema.get("type") or ("object" if "properties" in schema else _type_of(node.get("enum")))
        kinds = kind if isinstance(kind, list) else [kind]
        self.counts["unions"] += len(kinds) > 1
        if "enum" in node and ("object" in kinds or "array" in kinds):
            raise _Unsayable
        if "array" in kinds:
            node["items"] = self._node(schema.get("items"), level + 1)
        if "object" in kinds:
            node |= self._object(schema, level + 1)
        return {"type": kind, **node}

    def _object(self, schema: JsonObject, level: int) -> JsonObject:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        # An object that lists properties and is silent on others is meant to be closed; one that lists none is not.
        is_open = schema.get("additionalProperties", not properties and (level > 1 or "properties" not in schema))
        if is_open is not False or not set(required) <= properties.keys():
            raise _Unsayable
        self.counts["properties"] += len(properties)
        self._count_literals(properties)
        self.counts["optional"] += len(properties.keys() - required)
        self.counts["levels"] = max(self.counts["levels"], level)
        rewritten = {name: self._node(value, level) for name, value in properties.items()}
        if not self._dialect.optional:
            rewritten = {name: node if name in required else _nullable(node) for name, node in rewritten.items()}
            required = list(rewritten)
        return {"properties": rewritten, "required": required, "additionalProperties": False}

    def _reference(self, target: str, level: int) -> JsonObject:
        if target == "#" and self._dialect.recursion:
            return {"$ref": target}
        found = _DEFINITION.fullmatch(target)
        if not found or ("$defs" in self._schema and "definitions" in self._schema):
            raise _Unsayable
        place, name = found.groups()
        if name not in self._definitions:
            self._definitions[name] = None
            self.counts["characters"] += len(name)
            self._definitions[name] = self._node(self._schema.get(place, {}).get(name), level)
        elif self._definitions[name] is None and not self._dialect.recursion:
            raise _Unsayable
        return {"$ref": f"#/$defs/{name}"}

    def _count_literals(self, values: Iterable[Any]) -> int:
        """Count text that the model must write exactly, and return its length."""
        texts = [str(value) for value in values]
        length = sum(map(len, texts))
        self.counts["characters"] += length
        self.counts["escaped literals"] += any(map(_ESCAPED.search, texts))
        return length


def _type_of(values: list[Any] | None) -> str | list[str]:
    names = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
    if not values or any(type(value) not in names for value in values):
        raise _Unsayable
    kinds = sorted({names[type(value)] for value in values})
    return kinds if len(kinds) > 1 else kinds[0]


def _nullable(node: JsonObject) -> JsonObject:
    branches = node.get("anyOf") or [{key: value for key, value in node.items() if key != "description"}]
    if any("null" in branch.get("type", "") and None in branch.get("enum", [None]) for branch in branches):
        return node
    described = {"description": node["description"]} if "description" in node else {}
    return {"anyOf": [*branches, {"type": "null"}], **described}
