"""What looks like a slip in a rule that is valid."""

import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from executor.calls import JsonObject
from executor.policy.condition import condition
from executor.policy.facts import Path
from executor.policy.patterns import matches
from executor.policy.rule import Rule

Schemas = Mapping[str, JsonObject]  # of each known tool's arguments, by the tool's name


def doubts(rule: Rule, tools: Schemas) -> Iterator[tuple[str, str]]:
    """Yield a field and the doubt about it. Knowing no tool at all says nothing about a pattern."""
    if tools and rule.tool not in tools and not any(matches(rule.tool, tool) for tool in tools):
        yield "tool", f"tool {rule.tool!r} matches no known tool; check its spelling and letter case"
    for field, text in (("principal", rule.principal), ("when", rule.when or "")):
        if "\xa0" in text or not unicodedata.is_normalized("NFC", text):
            yield field, f"{field} holds a no-break space or a separate accent, which typed text will not match"
    named = [("when", path[1:]) for path in condition(rule.when).paths if path[0] == "args"] if rule.when else []
    if rule.budget and (total := rule.budget.sum):
        if total.startswith("args."):
            yield "sum", f"sum looks inside an argument named args; did you mean {total[5:]!r}?"
        else:
            named.append(("sum", tuple(total.split("."))))
    schemas = [schema for name, schema in tools.items() if matches(rule.tool, name)] if named else []
    for field, path in dict.fromkeys(named) if schemas else ():
        if not any(_may_hold(schema, path, schema) for schema in schemas):
            name = ".".join(path)
            yield field, f"{field} names the argument {name!r}, which no tool matching {rule.tool!r} has"


def _may_hold(schema: Any, path: Path, root: JsonObject, followed: tuple[str, ...] = ()) -> bool:
    """False only where the schema rules the path out, or lists its fields without it."""
    if not path or not isinstance(schema, dict):
        return schema is not False
    if path[0] in schema.get("properties", ()):
        return _may_hold(schema["properties"][path[0]], path[1:], root)
    if schema.get("additionalProperties") not in (None, False) or "patternProperties" in schema:
        return True
    parts = [part for keyword in ("anyOf", "oneOf", "allOf") for part in schema.get(keyword, ())]
    if (reference := schema.get("$ref")) and reference not in followed:
        followed = (*followed, reference)
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        parts.append(target)
    if parts:
        return any(_may_hold(part, path, root, followed) for part in parts)
    closed = "properties" in schema or schema.get("additionalProperties") is False
    return not closed and "object" in schema.get("type", "object")
