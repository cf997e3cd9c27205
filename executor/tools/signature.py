"""Arguments declared by a function's signature."""

from collections.abc import Iterator, Mapping
from inspect import Parameter
from typing import Annotated, Any

import pydantic_core
from pydantic import Field, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, PydanticKnownError, ValidationError
from typing_extensions import TypedDict  # before Python 3.12, pydantic refuses the one in `typing`

from executor.calls import JsonObject
from executor.errors import ToolDefinitionError
from executor.tools.arguments import Arguments, Sent, Speller, copy_json
from executor.tools.function import Function
from executor.tools.problems import UNEXPECTED, problem, summarise
from executor.tools.scalars import DECIMAL_PATTERN, OUR_RULE
from executor.tools.strict import SENT, StrictSchema

# The parts of pydantic's messages that come from the schema. Any other part may quote the value.
_SAFE_PARTS = {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "actual_length", "field_type"}
_SAFE_PARTS |= {"pattern", "expected", "max_digits", "decimal_places", "whole_digits", "expected_version"}
_SAFE_PARTS |= {"expected_schemes", "discriminator", "encoding"}
_RULES = {
    "missing": "is required",
    **dict.fromkeys(("extra_forbidden", "unexpected_keyword_argument"), UNEXPECTED),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type", "dataclass_type"), "must be an object"),
    **dict.fromkeys(("list_type", "tuple_type", "set_type", "frozen_set_type"), "must be an array"),
    **dict.fromkeys(("value_error", "assertion_error"), "fails the tool's own check; see its description"),
    **dict.fromkeys(("date_parsing", "date_from_datetime_parsing"), "must be a valid date, as YYYY-MM-DD"),
    **dict.fromkeys(("datetime_parsing", "datetime_from_date_parsing"), "must be a valid ISO 8601 date and time"),
    "time_parsing": "must be a valid ISO 8601 time",
    "time_delta_parsing": "must be a valid ISO 8601 duration",
    "uuid_parsing": "must be a valid UUID",
    "url_parsing": "must be a valid URL",
}


class SignatureValidator:
    """Builds a tool's schema from its parameters' types, and holds arguments to it."""

    def __init__(self, function: Function, descriptions: Mapping[str, str]) -> None:
        if function.variadic:
            raise ToolDefinitionError(
                "** parameters are variadic; give each argument a name and a type, or pass schema="
            )
        fields = {name: _field(parameter) for name, parameter in function.parameters.items()}
        core, self.schema = _schemas(fields)
        self.has_factories = "'default_factory':" in repr(core)
        self._strict = StrictSchema(core)
        # Left to itself, pydantic would put each model's own validator in place of our rewritten one.
        self._validator = pydantic_core.SchemaValidator(self._strict.schema, _use_prebuilt=False)
        members = self._strict.members_of(core).values()
        self.names = {name: member.key for member in members for name in (member.name, member.key)}
        self._declared = {key for member in self._strict.members for key in member.spellings}
        if len(self.schema["properties"]) != len(fields):
            raise ToolDefinitionError("a parameter is hidden from the schema, or shares its alias with another")
        for member in members:
            if member.name in descriptions:
                self.schema["properties"][member.key]["description"] = descriptions[member.name]
            self._check_default(function.parameters[member.name])

    def validate(self, arguments: JsonObject) -> Arguments:
        sent: Sent = {}
        token = SENT.set(sent)
        try:
            # Copied because a user's validator may change what it is given, and `Any` is passed through.
            kwargs = self._validator.validate_python(copy_json(arguments))
        finally:
            SENT.reset(token)
        return Arguments(kwargs, *Speller(self._strict.classes, sent).spell(kwargs))

    def explain(self, error: Exception) -> str | None:
        """Say what `validate` refused, or None if the error is of no kind that is safe to describe."""
        return summarise(self._problems(error)) if isinstance(error, ValidationError) else None

    def spellings(self, keys: set[str]) -> set[str]:
        """Add the other names, in Python and as aliases, of the fields that have these keys."""
        return keys.union(*(member.spellings for member in self._strict.members if member.key in keys))

    def _problems(self, error: ValidationError) -> Iterator[str]:
        for detail in error.errors(include_input=False, include_url=False):
            path = [step for step in detail["loc"] if step in self._declared or step not in self._strict.branches]
            yield problem(path, _rule(detail), self._declared)

    def _check_default(self, parameter: Parameter) -> None:
        if parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo):
            try:
                Speller(self._strict.classes, {}).spell(parameter.default)
            except Exception as error:
                raise ToolDefinitionError(f"the default of {parameter.name!r} has no JSON form; use None") from error


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> JsonObject:
        """Show the pattern that we enforce. Pydantic's has look-arounds, which providers refuse."""
        result = super().decimal_schema(schema)
        for branch in result.get("anyOf", ()):
            if branch.get("type") == "string":
                branch["pattern"] = DECIMAL_PATTERN
        return result

    def json_or_python_schema(self, schema: Any) -> JsonObject:
        """Mark `Secret[T]` as pydantic marks `SecretStr`; only its serializer gives it away."""
        result = super().json_or_python_schema(schema)
        serializer = schema.get("serialization", {}).get("function")
        return {**result, "writeOnly": True} if getattr(serializer, "__name__", "") == "_serialize_secret" else result


def _field(parameter: Parameter) -> Any:
    if parameter.annotation is Parameter.empty:
        raise ToolDefinitionError(
            f"{parameter.name!r} has no type; annotate it (with ToolContext, if it is the context)"
        )
    if parameter.default is Parameter.empty:
        return parameter.annotation
    default = parameter.default
    return Annotated[parameter.annotation, default if isinstance(default, FieldInfo) else Field(default=default)]


def _schemas(fields: dict[str, Any]) -> tuple[Any, JsonObject]:
    """Return the core schema and the JSON Schema. A TypedDict, unlike a model, reserves no field names."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(TypedDict("Arguments", fields))  # type: ignore[operator]
        schema = adapter.json_schema(schema_generator=_Generator)
    except Exception as error:
        if len(fields) > 1:
            for name, field in fields.items():
                _schemas({name: field})  # raises with the name of the parameter at fault
        reason = str(error).partition("\n")[0].partition(". Set `arbitrary_types_allowed")[0]
        raise ToolDefinitionError(f"the type of {', '.join(map(repr, fields))} has no JSON schema: {reason}") from error
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
        if "properties" in part:
            part["additionalProperties"] = False
    return adapter.core_schema, schema


def _rule(detail: ErrorDetails) -> str:
    kind, parts = detail["type"], detail.get("ctx", {})
    if kind == OUR_RULE:
        return detail["msg"]
    if kind in _RULES:
        return _RULES[kind]
    if kind == "union_tag_invalid":
        return f"{parts.get('discriminator')} must be one of {parts.get('expected_tags')}"
    if parts.keys() <= _SAFE_PARTS:
        try:
            # Written afresh, since a user's error may carry a known type and a message of its own.
            message = PydanticKnownError(kind, parts or None).message()  # type: ignore[arg-type]
            return message.removeprefix("Input ")
        except (KeyError, TypeError):
            pass
    return f"breaks the rule {kind}"
