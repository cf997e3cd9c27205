from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import FrozenInstanceError
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from executor.calls import Effect
from executor.errors import ExecutorError, InvalidArguments, ToolDefinitionError
from executor.tools import Tool, ToolContext


def context(label=None, db=None):
    return ToolContext("key", "op_1", "bot", "acme", {"customer": "hush"}, 1, datetime.now(UTC), label, db)


def run(tool, **arguments):
    result = tool.body(context(), tool.validate(arguments).kwargs)
    return asyncio.run(result) if tool.body.is_async else result


def refund(ctx: ToolContext, order_id: Annotated[str, Field(min_length=1)], cents: int = 5) -> str:
    """Refund an order.

    Only once it is paid.

    Args:
        ctx: Not for the model.
        order_id: The order's number.
    """
    return f"{ctx.reference} {order_id} {cents}"


def test_the_spec_comes_from_the_signature_and_docstring():
    spec = Tool(refund, effect="external").spec
    assert (spec.name, spec.description) == ("refund", "Refund an order.\n\nOnly once it is paid.")
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "order_id": {"type": "string", "minLength": 1, "description": "The order's number."},
            "cents": {"type": "integer", "default": 5},
        },
        "required": ["order_id"],
        "additionalProperties": False,
    }


def test_a_local_model_is_closed_and_loses_its_title_but_not_a_field_of_that_name():
    class Book(BaseModel, extra="allow"):
        title: str

    def add(book: Book) -> OnlyForTypeCheckers: ...  # noqa: F821

    assert Tool(add, effect="read").spec.parameters["$defs"]["Book"] == {
        "type": "object",
        "properties": {"title": {"type": "string"}},
        "required": ["title"],
        "additionalProperties": False,
    }


def test_a_tool_is_still_its_function():
    tool = Tool(refund, effect="external", name="pay_back")
    assert tool(context(), "A") == run(tool, order_id="A") == "op_1 A 5"
    assert (tool.__name__, tool.__doc__.split("\n")[0]) == ("refund", "Refund an order.")
    assert inspect.signature(tool) == inspect.signature(refund)
    assert run(Tool(tool, effect="read"), order_id="B") == "op_1 B 5"


def test_options_are_normalised():
    tool = Tool(refund, effect="idempotent", timeout="2m", once_per=["order_id", "context.shop"], within=timedelta(1))
    assert tool.effect is Effect.IDEMPOTENT
    assert (tool.timeout, tool.within, tool.key_ttl, tool.attempts) == (120.0, 86400.0, 82800.0, None)
    assert tool.once_per == ("order_id", "context.shop")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"effect": None}, "effect= is required"),
        ({"effect": "write"}, "not an effect"),
        ({"timeuot": 1}, "did you mean timeout"),
        ({"retries": 1}, "did you mean attempts"),
        ({"bind": True}, "the options are effect, name"),
        *[({"name": name}, "providers refuse") for name in ("a.b", "1a", "a" * 65, "", "a\n", "é")],
        ({"timeout": "5"}, "not a duration"),
        ({"attempts": 0}, "whole number"),
        ({"max_concurrency": True}, "whole number"),
        ({"repeatable": "no"}, "must be a bool"),
        ({"queue": "Pay-outs"}, "lower-case"),
        ({"once_per": "order_id"}, "tuple of names"),
        ({"once_per": ("ctx",)}, "no argument"),
        ({"serialize_by": ("context.",)}, "no argument"),
        ({"within": "1h"}, "add once_per"),
        ({"once_per": ("order_id",), "repeatable": True}, "keep one"),
        ({"once_per": ("order_id",), "effect": "read"}, "no effect"),
        ({"key_ttl": "1h"}, "only to"),
        ({"redact": ("a",), "keep": ("a",)}, "keep one"),
    ],
)
def test_options_that_cannot_work_are_refused(options, says):
    with pytest.raises(ToolDefinitionError, match=says):
        Tool(refund, **{"effect": "external", **options})


def test_functions_that_cannot_work_are_refused():
    class Built(BaseModel):
        def __init__(self): ...

    def untyped(a): ...
    def starred(*a: int): ...
    def keyworded(**a: int): ...
    def positional(a: int, /): ...
    def opaque(fine: int, a: asyncio.Lock): ...
    def called(a: Callable[[], int]): ...
    def lazy(a: Iterable[int]): ...
    def unresolved(a: Nowhere): ...  # noqa: F821
    def built(a: Built): ...
    def sentinel(a: int = object()): ...
    def twice(a: ToolContext, b: ToolContext): ...
    def generator():
        yield

    for function, says in [
        (untyped, "'a' has no type"),
        (starred, "variadic"),
        (keyworded, "variadic"),
        (positional, "positional-only"),
        (opaque, "of 'a' has no JSON schema"),
        (called, "no JSON schema"),
        (lazy, "use a list"),
        (unresolved, "cannot be resolved"),
        (built, "__init__"),
        (sentinel, "no JSON form"),
        (twice, "keep one"),
        (generator, "generator"),
    ]:
        with pytest.raises(ToolDefinitionError, match=f"Tool '{function.__name__}': .*{says}"):
            Tool(function, effect="read")


def test_an_argument_named_like_a_fact_of_the_request_is_ambiguous():
    def lend(principal: Decimal): ...

    with pytest.raises(ToolDefinitionError, match="ambiguous"):
        Tool(lend, effect="external", once_per=("principal",))


def test_no_parameter_name_is_reserved():
    def odd(json: int, schema: int, model_config: int, copy: int, _x: int, self: int, function: int, ctx: int):
        return locals()

    arguments = dict.fromkeys(inspect.signature(odd).parameters, 1)
    tool = Tool(odd, effect="read")
    assert run(tool, **arguments) == tool(**arguments) == arguments


def test_an_aliased_argument_is_known_by_its_name_in_the_schema():
    def move(source: Annotated[str, Field(alias="from")], tags: list[str] = Field(default_factory=list)):  # noqa: B008
        return source, tags

    tool = Tool(move, effect="external", once_per=("source",))
    assert tool.once_per == ("from",)
    assert tool.validate({"from": "a", "tags": []}).explicit == {"from": "a"}
    assert run(tool, **{"from": "a"}) == ("a", [])


def test_methods_and_callable_objects_are_tools():
    class Shop:
        async def price(self, amount: Decimal):
            return amount

        __call__ = price

    assert run(Tool(Shop().price, effect="read"), amount="1.5") == Decimal("1.5")
    assert run(Tool(Shop(), effect="read", name="shop"), amount="1.5") == Decimal("1.5")


def test_a_model_cannot_override_what_a_partial_has_bound():
    tool = Tool(functools.partial(refund, cents=7), effect="external")
    assert (tool.name, run(tool, order_id="A")) == ("refund", "op_1 A 7")
    with pytest.raises(InvalidArguments, match="cents: is not a known field"):
        tool.validate({"order_id": "A", "cents": 9})


@pytest.mark.parametrize("finish", [asyncio.run, lambda coroutine: coroutine])
def test_an_async_function_behind_a_plain_decorator_runs(finish):
    async def double(n: int):
        return 2 * n

    wrapper = functools.wraps(double)(lambda **kwargs: finish(double(**kwargs)))
    assert run(Tool(wrapper, effect="read"), n=2) == 4


def test_a_coroutine_that_nobody_would_await_is_not_a_result():
    with pytest.raises(ExecutorError, match="async def"):
        run(Tool(lambda: asyncio.sleep(0), effect="read", name="nap"))


def test_hooks_take_the_tools_arguments_with_or_without_the_context():
    tool = Tool(refund, effect="external")

    async def find(order_id: str, cents: int):
        return order_id

    def owns(call: ToolContext, order_id, cents):
        return call.principal

    assert (tool.reconcile(find), tool.authorize(owns)) == (find, owns)
    kwargs = tool.validate({"order_id": "A"}).kwargs
    assert asyncio.run(tool.reconciler(context(), kwargs)) == "A"
    assert tool.authorizer(context(), kwargs) == "bot"
    with pytest.raises(ToolDefinitionError, match="already has one"):
        tool.authorize(owns)


def test_a_hook_with_another_signature_is_refused():
    def fewer(order_id: str): ...
    def retyped(order_id: int, cents: int): ...

    tool = Tool(refund, effect="external")
    for hook in (fewer, retyped):
        with pytest.raises(ToolDefinitionError, match="tool's signature"):
            tool.authorize(hook)
    assert tool.authorizer is None


def test_the_context_is_frozen_and_discreet():
    labels = {}
    ctx = context(labels.__setitem__)
    ctx.label("provider", "re_1")
    assert labels == {"provider": "re_1"}
    assert "hush" not in repr(ctx)
    assert context(db=labels).db is labels
    with pytest.raises(ExecutorError, match="transactional"):
        _ = ctx.db
    with pytest.raises(FrozenInstanceError):
        ctx.principal = "root"
