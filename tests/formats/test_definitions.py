import copy
import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field, create_model

from executor.calls import ToolSpec
from executor.errors import InvalidRequest
from executor.formats import definitions
from tests.formats.wire import FORMATS


class Card(BaseModel):
    kind: Literal["card"]
    last4: Annotated[str, Field(pattern="^[0-9]{4}$", min_length=4)]


class Bank(BaseModel):
    kind: Literal["bank"]
    note: str | None = None


class Refund(BaseModel):
    to: Annotated[Card | Bank, Field(discriminator="kind")]
    fallback: Bank = Field(description="Used if the first fails.")
    amount: Decimal
    on: datetime.date
    lines: Annotated[list[int], Field(min_length=2)]
    title: Annotated[int, Field(ge=1, description="A name that is also a keyword.")] = 3
    speed: Literal["slow", "fast"] = "slow"


class Tree(BaseModel):
    children: list["Tree"]


def written(format, schema):
    """The schema that the provider is given, and whether it is strict."""
    (tool,) = definitions(format, [ToolSpec("refund", "Refund.", schema)])
    tool = tool.get("function") or tool.get("functionDeclarations", [tool])[0]
    assert (tool["name"], tool["description"]) == ("refund", "Refund.")
    return tool.get("parameters") or tool.get("input_schema") or tool["parametersJsonSchema"], tool.get("strict")


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", [])]
    for each in inner + ([schema["items"]] if "items" in schema else []):
        yield from nodes(each)


VALID = {
    "to": {"kind": "card", "last4": "1234"},
    "fallback": {"kind": "bank", "note": None},
    "amount": "1.50",
    "on": "2026-01-02",
    "lines": [1, 2],
    "title": 2,
    "speed": "fast",
}


@pytest.mark.parametrize("format", ["responses", "chat"])
def test_openai_objects_are_closed_and_optional_means_nullable(format):
    schema, strict = written(format, Refund.model_json_schema())
    assert strict is True
    for node in nodes(schema):
        assert not node.keys() & {"oneOf", "allOf", "default", "discriminator", "minLength"}
        assert "(?!" not in node.get("pattern", "")
        assert "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert (node["additionalProperties"], node["required"]) == (False, list(node["properties"]))
    accepts = jsonschema_rs.validator_for(schema).is_valid
    assert accepts(VALID)
    assert accepts(VALID | {"title": None, "speed": None})
    assert not any(accepts(VALID | bad) for bad in ({"on": None}, {"title": 0}, {"speed": "x"}, {"extra": 1}))
    assert "default: 3" in schema["properties"]["title"]["description"]


def test_anthropic_is_told_in_words_the_bounds_that_it_cannot_take():
    schema, strict = written("anthropic", Refund.model_json_schema())
    assert strict is True
    assert not any(node.keys() & {"minimum", "minLength", "minItems", "oneOf"} for node in nodes(schema))
    assert all(node["additionalProperties"] is False for node in nodes(schema) if node.get("type") == "object")
    assert "title" not in schema["required"]
    assert schema["properties"]["title"]["description"] == "A name that is also a keyword. (minimum: 1)"
    assert jsonschema_rs.is_valid(schema, VALID)


@pytest.mark.parametrize("format", ["responses", "chat", "anthropic"])
@pytest.mark.parametrize("kind", [dict[str, int], dict, Any, list, tuple[int, str]])
def test_a_shape_that_cannot_be_strict_keeps_its_meaning(format, kind):
    schema = create_model("Arguments", value=(kind, ...), n=(int, 1)).model_json_schema()
    assert written(format, schema) == (schema, False)


@pytest.mark.parametrize(("format", "is_strict"), [("chat", True), ("anthropic", False)])
def test_recursion_is_strict_only_where_the_dialect_has_it(format, is_strict):
    schema, strict = written(format, Tree.model_json_schema())
    assert (schema["type"], strict) == ("object", is_strict)
    assert jsonschema_rs.is_valid(schema, {"children": [{"children": []}]})
    assert not jsonschema_rs.is_valid(schema, {"children": [{"children": 1}]})


def test_older_drafts_are_rewritten():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"a": {"allOf": [{"$ref": "#/definitions/A"}]}},
        "required": ["a"],
        "definitions": {"A": {"enum": ["x"]}},
    }
    rewritten, strict = written("chat", schema)
    assert strict is True
    assert [jsonschema_rs.is_valid(rewritten, {"a": value}) for value in ("x", "y")] == [True, False]


def test_anthropic_tools_past_its_caps_for_a_request_are_not_strict():
    specs = [ToolSpec(f"tool_{n}", "", {"type": "object", "properties": {}}) for n in range(22)]
    assert [tool["strict"] for tool in definitions("anthropic", specs)] == [True] * 20 + [False] * 2


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def words(count, length):
    """An enum of so many values, with so many characters in all."""
    values = [f"{n:03}" for n in range(count)]
    return {"enum": [values[0].ljust(length - 3 * (count - 1), "x"), *values[1:]]}


@pytest.mark.parametrize("text", ['12" pipe', "two\nlines", "a\tb", "a\\b"])
@pytest.mark.parametrize(
    "place",
    [
        lambda text: having(size={"enum": ["plain", text]}),
        lambda text: having(size={"const": text}),
        lambda text: having(**{text: {"type": "string"}}),
        lambda text: having(size={"$ref": "#/$defs/Size"}) | {"$defs": {"Size": {"enum": [text]}}},
    ],
    ids=["enum", "const", "name", "definition"],
)
def test_a_literal_that_json_escapes_is_not_strict_for_openai(place, text):
    assert written("chat", place(text)) == written("responses", place(text)) == (place(text), False)
    assert written("anthropic", place(text))[1] is True
    assert written("chat", place("it's 12 Zoll, größer") | {"description": text})[1] is True


@pytest.mark.parametrize(
    "sized",
    [
        lambda over: having(a=words(251, 15_000 + over), b=words(251, 15_000)),
        lambda over: having(a=words(250 + over, 15_001)),
        lambda over: having(a=words(2, 60_000), b={"const": "x" * (59_998 + over)}),
        lambda over: having(**{"x" * (120_000 + over): {"type": "string"}}),
        lambda over: having(a={"$ref": "#/$defs/Name"}) | {"$defs": {"Name": words(2, 119_995 + over)}},
    ],
    ids=["one enum's length", "one enum's values", "values", "names", "definitions"],
)
def test_openai_is_strict_up_to_its_caps_on_length_and_no_further(sized):
    assert written("chat", sized(0))[1] is True
    assert written("chat", sized(1)) == (sized(1), False)


def test_gemini_takes_the_schema_as_written():
    assert written("gemini", Refund.model_json_schema()) == (Refund.model_json_schema(), None)


@pytest.mark.parametrize("format", FORMATS)
def test_a_definition_shares_nothing_with_its_spec(format):
    schema = Refund.model_json_schema()
    before = copy.deepcopy(schema)
    for node in list(nodes(written(format, schema)[0])):
        node.get("required", []).clear()
        node.clear()
    assert schema == before


@pytest.mark.parametrize("format", FORMATS)
def test_a_name_that_the_provider_would_refuse_is_refused_here(format):
    with pytest.raises(InvalidRequest, match="pay now"):
        definitions(format, [ToolSpec("pay now", "", {})])
