"""A function, and what its author promises about it."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import update_wrapper
from inspect import Parameter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, get_type_hints

from executor.calls import Effect, JsonObject, ToolSpec
from executor.errors import InvalidArguments, ToolDefinitionError
from executor.tools.arguments import Arguments
from executor.tools.defaults import DefaultCannotBeRestored, with_first_defaults
from executor.tools.function import Function
from executor.tools.options import Options, ToolOptions

if TYPE_CHECKING:
    from executor.tools.plain_schema import SchemaValidator
    from executor.tools.signature import SignatureValidator

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[..., Any])

# Payment providers commonly keep a key for 24 hours; the last hour is a margin.
_KEY_TTL = 23 * 3600.0


class Tool(Generic[P, R]):
    """A declared tool. Calling it calls the plain function, with no validation, policy or ledger."""

    __name__: str

    def __init__(self, function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> None:
        self._function = function
        self.reconciler: Function | None = None
        self.authorizer: Function | None = None
        try:
            given = Options(options)
            self.body = Function(function)
            self._read_options(given)
            self._read_arguments(given)
            self._refuse_contradictions(given)
        except ToolDefinitionError as error:
            name = options.get("name") or getattr(function, "__name__", type(function).__name__)
            raise ToolDefinitionError(f"Tool {name!r}: {error.message}") from error.__cause__
        update_wrapper(self, function, updated=())
        self.__name__ = self.body.name or self.name
        self.__doc__ = self.body.doc or None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.effect})>"

    @property
    def retries_in_doubt(self) -> bool:
        """Whether workers may go on trying an `unknown` call.

        A tool that only sets a state could undo a later call by that, unless `serialize_by` has kept those waiting.
        """
        uses_key = self.body.context_name is not None and not self.repeatable
        return self.effect is Effect.IDEMPOTENT and (uses_key or bool(self.serialize_by))

    def validate(self, arguments: JsonObject, defaults: str | None = None) -> Arguments:
        """Check a model's arguments, or raise `InvalidArguments`, which names fields and rules but no value.

        With what `defaults` gave for this call before, a default that differs each time keeps its first value.
        """
        try:
            checked = self._validator.validate(arguments)
            if defaults and (now := self.defaults(checked)) not in (None, defaults):
                pinned = with_first_defaults(arguments, json.loads(defaults), json.loads(now or "null"))
                checked = replace(self._validator.validate(pinned), explicit=checked.explicit)
                if (
                    with_first_defaults(arguments, json.loads(defaults), json.loads(self.defaults(checked) or "null"))
                    != arguments
                ):
                    raise DefaultCannotBeRestored
            return checked
        except Exception as error:
            refusal = self._validator.explain(error) or f"checking them raised {type(error).__name__}"
        # Raised out here so that the original, which may quote values, is not attached to it.
        raise InvalidArguments(f"Invalid arguments for {self.name}: {refusal}.")

    def defaults(self, arguments: Arguments) -> str | None:
        """What to store so that an approval, a retry and a reconciler all see the values that factories made."""
        if self._has_factories and arguments.values != arguments.explicit:
            return json.dumps(arguments.values, default=str)
        return None

    def reconcile(self, function: Hook) -> Hook:
        """Register the function that asks the other side what became of an `unknown` call."""
        if self.effect in (Effect.READ, Effect.TRANSACTIONAL):
            raise ToolDefinitionError(
                f"Tool {self.name!r}: a {self.effect} tool is never unknown, so its reconciler would never run"
            )
        self.reconciler = self._hook("reconcile", function, self.reconciler)
        return function

    def authorize(self, function: Hook) -> Hook:
        """Register a check that must return True before a call runs. It can only refuse."""
        self.authorizer = self._hook("authorize", function, self.authorizer)
        return function

    def _read_options(self, given: Options) -> None:
        self.name = given.name(self.body.name)
        self.effect = given.effect()
        self.timeout = given.duration("timeout")
        self.attempts = given.count("attempts")
        self.retry_for = given.duration("retry_for")
        self.key_ttl = given.duration("key_ttl") or _KEY_TTL
        self.repeatable = bool(given.typed("repeatable", bool))
        self.within = given.duration("within")
        self.max_concurrency = given.count("max_concurrency")
        self.queue = given.queue()
        self.keep = given.names("keep")
        self.allow_redacted = bool(given.typed("allow_redacted", bool))

    def _read_arguments(self, given: Options) -> None:
        # Imported late: a process that declares no tool, or none of one kind, need not load these libraries.
        from executor.tools.docstrings import describe
        from executor.tools.schemas import secret_names

        summary, notes = describe(self.body.doc)
        self.schema: JsonObject | None = given.typed("schema", dict)
        self._validator: SignatureValidator | SchemaValidator
        if self.schema is None:
            from executor.tools import signature

            self._validator = signature.SignatureValidator(self.body, notes)
        else:
            from executor.tools import plain_schema

            self._validator = plain_schema.SchemaValidator(self.body, self.schema)
        self._has_factories: bool = getattr(self._validator, "has_factories", False)
        description = given.typed("description", str)
        self.description: str = summary if description is None else description
        self.spec = ToolSpec(self.name, self.description, self._validator.schema)
        self.once_per = given.scope("once_per", self._validator.names)
        self.serialize_by = given.scope("serialize_by", self._validator.names)
        secrets = self._validator.spellings(secret_names(self._validator.schema))
        self.redact = tuple(dict.fromkeys([*given.names("redact"), *sorted(secrets)]))

    def _refuse_contradictions(self, given: Options) -> None:
        if self.within is not None and not self.once_per:
            raise ToolDefinitionError("within= says how long once_per= holds; add once_per= or remove within=")
        if self.once_per and self.repeatable:
            raise ToolDefinitionError("repeatable=True allows the repeats that once_per= forbids; keep one")
        if self.once_per and self.effect is Effect.READ:
            raise ToolDefinitionError("a read tool has no effect for once_per= to guard; remove it or change effect=")
        if given.duration("key_ttl") is not None and self.effect is not Effect.IDEMPOTENT:
            raise ToolDefinitionError('key_ttl= applies only to effect="idempotent"; remove it')
        if both := sorted(set(self.redact) & set(self.keep)):
            raise ToolDefinitionError(f"keep= names {both[0]!r}, which is a secret or in redact=; keep one")

    def _hook(self, role: str, function: Callable[..., Any], existing: Function | None) -> Function:
        try:
            if existing is not None:
                raise ToolDefinitionError(f"it already has one, {existing.name}; combine the two")
            hook = Function(function)
            _check_same_signature(self.body, hook)
        except ToolDefinitionError as error:
            raise ToolDefinitionError(f"@{self.name}.{role}: {error.message}") from error.__cause__
        return hook


def _check_same_signature(body: Function, hook: Function) -> None:
    if (hook.parameters.keys(), hook.variadic) != (body.parameters.keys(), body.variadic):
        expected = ", ".join([*body.parameters, *["**arguments"] * body.variadic])
        raise ToolDefinitionError(
            f"it must have the tool's signature, ({expected}), with or without a parameter annotated ToolContext"
        )
    if body.variadic and hook.context_name not in (None, body.context_name or "ctx"):
        raise ToolDefinitionError(f"name its context {body.context_name or 'ctx'!r}, so that it hides no argument")
    for name, parameter in hook.parameters.items():
        types = [_bare(parameter.annotation), _bare(body.parameters[name].annotation)]
        if types[0] != types[1] and Parameter.empty not in types and Any not in types:
            raise ToolDefinitionError(f"{name!r} is {types[0]} here, but {types[1]} in the tool's signature")


def _bare(annotation: Any) -> Any:
    """The type without its constraints, which a hook need not repeat."""
    return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), {})["it"]
