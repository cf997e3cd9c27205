"""Rewrites a pydantic core schema so that it reads JSON values strictly at every depth.

Pydantic's strict mode will not do: it refuses 5.0, and refuses dates and enums behind a user's `before` validator.
The user's own classes, and how they validate elsewhere, are left as they are.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from enum import Enum
from typing import Any

from pydantic_core import core_schema

from executor.errors import ToolDefinitionError
from executor.tools import scalars
from executor.tools.arguments import Member, Members, Sent

Node = dict[str, Any]

# Filled while one call is validated. A validation context would be visible to the user's own validators.
SENT: ContextVar[Sent] = ContextVar("sent")
BRANCH = "<branch>"

_LATEST = 0  # no object has this id
_CHILDREN = ("schema", "items_schema", "values_schema", "arguments_schema", "steps", "definitions", "fields")
# Only these: of any other type, pydantic's strict mode wants a Python object that JSON cannot hold.
_STRICT = {"int", "float", "bool", "str"}
_READERS: dict[str, Callable[[Any], Any]] = {
    "int": scalars.integer,
    "decimal": scalars.decimal,
    **dict.fromkeys(("date", "time", "datetime", "timedelta"), scalars.iso_text),
}


class StrictSchema:
    """The rewritten schema, and what was learned about its fields on the way."""

    def __init__(self, original: Node) -> None:
        self._definitions = {node["ref"]: node for node in original.get("definitions", ())}
        self.classes: dict[type, Members] = {}
        self.members: list[Member] = []
        self.branches: set[Any] = {BRANCH}  # steps of an error's path that name a union's branch, not a field
        self.schema = self._rewrite(original)

    def members_of(self, node: Node) -> Members:
        """The fields of a model, dataclass or TypedDict, looking through validators around them."""
        while "fields" not in node or node["type"] == "dataclass":
            node = self._definitions[node["schema_ref"]] if "schema_ref" in node else node["schema"]
        fields = node["fields"]
        named = fields.items() if isinstance(fields, dict) else [(field["name"], field) for field in fields]
        return {name: self._member(name, field) for name, field in named}

    def _rewrite(self, original: Any) -> Any:
        if isinstance(original, list):
            return [self._rewrite(item) for item in original]
        if not isinstance(original, dict):
            return original
        node: Node = dict(original)
        ref = node.pop("ref", None)
        for key in _CHILDREN:
            if key == "fields" and isinstance(fields := node.get(key), dict):
                node[key] = {name: self._rewrite(field) for name, field in fields.items()}
            elif key in node:
                node[key] = self._rewrite(node[key])
        if "strict" in node or node.get("type") in _STRICT:
            node["strict"] = node["type"] in _STRICT
        if "config" in node:
            node["config"] = {**node["config"], "strict": False, "extra_fields_behavior": "forbid"}
        node = self._tighten(node, original)
        return {**node, "ref": ref} if ref else node

    def _tighten(self, node: Node, original: Node) -> Any:
        match node.get("type"):
            case "float" | "decimal":
                node["allow_inf_nan"] = False
            case "default":
                node["copy_default"] = True
            case "enum" | "literal":
                options = node.get("members") or node["expected"]
                return core_schema.no_info_before_validator_function(scalars.choice(options), node)
            case "union":
                choices = [choice[0] if isinstance(choice, tuple) else choice for choice in node["choices"]]
                node["choices"] = [(self._rewrite(choice), BRANCH) for choice in choices]
            case "tagged-union":
                node["choices"] = {
                    tag.value if isinstance(tag, Enum) else tag: self._rewrite(choice)
                    for tag, choice in node["choices"].items()
                }
                self.branches.update(tag for tag in node["choices"] if isinstance(tag, str))
            case "lax-or-strict":
                return self._rewrite(node["strict_schema"])
            case "json-or-python":
                python = node["python_schema"]
                if python["type"] != "is-instance":
                    return self._rewrite(python)
                return _wrap(_unless_instance(python["cls"]), self._rewrite(node["json_schema"]))
            case "dict" if node.get("keys_schema", {}).get("type", "any") != "any":
                # JSON keys are always text, so they are read laxly, and two may turn out to be one.
                keys = self._definitions.get(node["keys_schema"].get("schema_ref")) or node["keys_schema"]
                node["keys_schema"] = {key: value for key, value in keys.items() if key != "ref"} | {"strict": False}
                return _wrap(_distinct_keys, node)
            case "model-fields" | "dataclass-args" | "typed-dict":
                return self._close(node, self.members_of(original))
            case "model" | "dataclass":
                if node.get("custom_init"):
                    raise ToolDefinitionError(
                        f"{node['cls'].__name__} defines __init__, which bypasses strict validation; "
                        "use model_post_init or a validator instead"
                    )
                if not node.get("root_model"):
                    self.classes[node["cls"]] = self.members_of(original)
                    return core_schema.no_info_after_validator_function(_adopt_latest, node)
            case "dataclass-field" if node.get("init_only"):
                raise ToolDefinitionError(f"the InitVar {node['name']!r} is not kept, so calls cannot be compared")
            case "generator":
                raise ToolDefinitionError("an Iterable or Generator is checked only as it is read; use a list")
        reader = _READERS.get(node.get("type", ""))
        return core_schema.no_info_before_validator_function(reader, node) if reader else node

    def _close(self, node: Node, members: Members) -> Any:
        """Forbid extras, read a null as "not sent" where None is not allowed, and note what was sent."""
        self.members.extend(members.values())
        node.pop("extras_schema", None)
        node.pop("extras_keys_schema", None)
        node["extra_behavior"] = "forbid"
        absent = {key for member in members.values() if member.null_is_absent for key in member.spellings}
        is_result = node["type"] == "typed-dict"

        def read(value: Any, validate: Callable[[Any], Any]) -> Any:
            if absent and isinstance(value, dict):
                value = {key: item for key, item in value.items() if item is not None or key not in absent}
            result = validate(value)
            keys = value if isinstance(value, dict) else members
            if is_result:
                SENT.get()[id(result)] = (result, members, keys, dict(result))
            else:
                SENT.get()[_LATEST] = (result, members, keys, dict(result[0]))
            return result

        return _wrap(read, node)

    def _member(self, name: str, field: Node) -> Member:
        alias = field.get("validation_alias", name)
        paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
        key = next((path[0] for path in paths if len(path) == 1), name)
        inner = field["schema"]
        default = _default(inner) if inner["type"] == "default" else None
        optional = default is not None or not field.get("required", True)
        spellings = frozenset([name, *(path[0] for path in paths)])
        return Member(name, key, spellings, optional and not self._accepts_none(inner), default)

    def _accepts_none(self, node: Any) -> bool:
        match node["type"]:
            case "any" | "none" | "nullable":
                return True
            case "literal":
                return None in node["expected"]
            case "enum":
                return any(member.value is None for member in node["members"])
            case "union":
                return any(self._accepts_none(c[0] if isinstance(c, tuple) else c) for c in node["choices"])
            case "definition-ref":
                return self._accepts_none(self._definitions[node["schema_ref"]])
            case "json-or-python":
                return self._accepts_none(node["json_schema"])
            case "function-plain" if "json_schema_input_schema" in node:
                return self._accepts_none(node["json_schema_input_schema"])
        return "schema" in node and self._accepts_none(node["schema"])


def _default(node: Node) -> Callable[[Mapping[str, Any]], Any]:
    factory = node.get("default_factory")
    if factory is None:
        return lambda _: node.get("default")
    return factory if node.get("default_factory_takes_data") else lambda _: factory()


def _wrap(function: Callable[[Any, Any], Any], node: Node) -> Any:
    return core_schema.no_info_wrap_validator_function(function, node)


def _adopt_latest(instance: Any) -> Any:
    """An object is built straight after its fields are read, so the latest note is about it."""
    sent = SENT.get()
    if latest := sent.pop(_LATEST, None):
        sent[id(instance)] = (instance, *latest[1:])
    return instance


def _unless_instance(cls: type) -> Callable[[Any, Any], Any]:
    return lambda value, validate: value if isinstance(value, cls) else validate(value)


def _distinct_keys(value: Any, validate: Callable[[Any], Any]) -> Any:
    result = validate(value)
    if len(result) != len(value):
        raise scalars.refuse("has two keys that mean the same")
    return result
