import copy

import pytest

from executor.errors import InvalidArguments, ToolDefinitionError
from executor.tools import Tool, ToolContext

ID = "a8098c1a-f86e-11da-bd1a-00112444be1e"
SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "minimum": 1},
        "unit": {"enum": ["kg", "lb"], "default": "kg"},
        "note": {"type": ["string", "null"]},
        "at": {"type": "string", "format": "date-time"},
        "id": {"type": "string", "format": "uuid"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "counts": {"type": "object", "additionalProperties": {"type": "integer"}},
        "pet": {
            "oneOf": [
                {"properties": {"kind": {"const": "cat"}, "lives": {"type": "integer", "default": 9}}},
                {"properties": {"kind": {"const": "dog"}}},
            ]
        },
    },
    "required": ["n"],
    "$defs": {
        "line": {
            "allOf": [
                {"properties": {"count": {"type": "integer", "default": 1}}},
                {"properties": {"word": {"type": "string", "format": "password"}}},
            ]
        }
    },
}


def anything(ctx: ToolContext, **arguments): ...


TOOL = Tool(anything, effect="external", schema=SCHEMA, once_per=("n",))


def test_defaults_nulls_and_whole_floats_are_read_as_in_a_signature():
    sent = {"n": 5.0, "unit": None, "note": None, "at": None, "lines": [{"count": None}, {"count": 1.0}]}
    before = copy.deepcopy(sent)
    arguments = TOOL.validate(sent)
    assert arguments.kwargs == arguments.values == {"n": 5, "unit": "kg", "note": None, "lines": [{"count": 1}] * 2}
    assert arguments.explicit == {"n": 5, "note": None, "lines": [{}, {}]}
    assert type(arguments.kwargs["n"]) is int
    arguments.kwargs["lines"][0].clear()
    assert arguments.values["lines"][0] == {"count": 1}
    assert sent == before


def test_big_integers_and_nul_pass_unchanged():
    sent = {"n": 10**40 + 1, "note": "a\0b"}
    assert TOOL.validate(sent).explicit == sent


def test_one_instant_or_uuid_has_one_spelling():
    one = TOOL.validate({"n": 1, "at": "2026-01-01T14:00:00+02:00", "id": ID.upper()})
    assert one.values == TOOL.validate({"n": 1, "at": "2026-01-01T12:00:00Z", "id": ID}).values
    assert one.kwargs["id"] == ID.upper()
    close = [TOOL.validate({"n": 1, "at": f"2026-01-01T12:00:00.000000{digit}Z"}).values for digit in "12"]
    assert close[0] != close[1]


@pytest.mark.parametrize(
    ("sent", "says"),
    [
        ({"n": "hush"}, "n: must satisfy type"),
        ({"n": True}, "n: must satisfy type"),
        ({"n": None}, "n: must satisfy type"),
        ({"n": 0}, "n: must satisfy minimum 1"),
        ({"n": 1e23}, "n: is too large"),
        ({"more": "hush"}, "more: is not a known field"),
        ({"unit": "hush"}, '["kg", "lb"]'),
        ({"at": "hush"}, "date-time"),
        ({"lines": [{"more": "hush"}]}, "lines[0].more: is not a known field"),
        ({"counts": {"hush": "hush"}}, "counts.*: must satisfy type"),
        ({"pet": {"kind": "dog", "lives": 1}}, "pet.lives: is not a known field"),
        ({"pet": {"kind": "hush"}}, 'pet.kind: must satisfy const "cat"'),
    ],
)
def test_a_refusal_names_the_field_and_rule_but_no_value(sent, says):
    with pytest.raises(InvalidArguments) as refusal:
        TOOL.validate({"n": 1, **sent})
    assert says in refusal.value.message
    assert "hush" not in refusal.value.message


def test_the_spec_is_closed_secrets_are_redacted_and_the_authors_schema_is_untouched():
    assert TOOL.spec.parameters == {**SCHEMA, "additionalProperties": False}
    assert "additionalProperties" not in SCHEMA
    assert TOOL.redact == ("word",)


def test_a_schema_may_allow_extras_but_none_replaces_the_context():
    tool = Tool(anything, effect="read", schema={"additionalProperties": True})
    assert tool.validate({"a": None}).kwargs == {"a": None}
    with pytest.raises(InvalidArguments, match="ctx"):
        tool.validate({"ctx": 1})


def test_named_parameters_bring_their_defaults():
    def named(a, b=(1, 2)): ...

    tool = Tool(named, effect="read", schema={"properties": {"a": {}, "b": {"type": "array"}}, "required": ["a"]})
    assert tool.validate({"a": 1, "b": None}).kwargs == {"a": 1, "b": (1, 2)}
    assert tool.validate({"a": 1, "b": [1, 2]}).explicit == {"a": 1}
    with pytest.raises(InvalidArguments, match="a: is required"):
        tool.validate({})


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        ({"type": "array"}, "object"),
        ({"type": "nothing"}, "not a valid"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "not a valid"),
        ({"properties": {"a": {}, "b": {}}}, "no parameter 'b'"),
        ({"properties": {"a": {}}}, "does not require 'a'"),
        ({"required": ["a"], "additionalProperties": True}, "must take"),
    ],
)
def test_a_schema_that_cannot_work_is_refused(schema, says):
    with pytest.raises(ToolDefinitionError, match=says):
        Tool(lambda a: a, effect="read", name="one", schema=schema)


def test_a_reference_reads_no_file(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    with pytest.raises(ToolDefinitionError, match="self-contained"):
        Tool(anything, effect="read", schema={"properties": {"a": {"$ref": (tmp_path / "a.json").as_uri()}}})
