"""A user's callable: what it takes, and how to call it."""

import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from inspect import Parameter
from itertools import islice, takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from executor.errors import ExecutorError, Retry, ToolDefinitionError, ToolError, Unknown
from executor.tools.context import ToolContext
from executor.tools.lazy import yields_items

_MOST_ITEMS = 1_000_000  # more than a stored result can hold


class Function:
    """A tool's body or one of its hooks. `parameters` holds only those that the model fills."""

    __slots__ = ("_function", "context_name", "doc", "is_async", "module", "name", "parameters", "variadic")

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function) or isinstance(function, type):
            raise ToolDefinitionError(f"expected a function, not an object of type {type(function).__name__}")
        layers = list(_layers(function))
        if any(inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer) for layer in layers):
            raise ToolDefinitionError("a generator does nothing when it is called; return the whole result instead")
        self.is_async: bool = any(map(inspect.iscoroutinefunction, layers))
        outermost = next(filter(inspect.isroutine, layers))
        hides_async = self.is_async and not inspect.iscoroutinefunction(outermost)
        self._function: Callable[..., Any] = partial(_call_wrapper, function) if hides_async else function
        described = [layer for layer in layers if not isinstance(layer, partial) or "__name__" in vars(layer)]
        self.name: str = getattr(described[0], "__name__", "")
        self.doc: str = next(filter(None, map(inspect.getdoc, described[:1])), "")
        self.module = _top_module(layers[-1])
        self.context_name: str | None = None
        self.parameters: dict[str, Parameter] = {}
        self.variadic = False
        self._read_signature(function, layers)

    def __call__(self, ctx: ToolContext, kwargs: dict[str, Any]) -> Any:
        """Call it, with `ctx` only if it asks for one. For an async function, this returns a coroutine."""
        if self.context_name is not None:
            kwargs = {**kwargs, self.context_name: ctx}
        result = self._function(**kwargs)
        if self.is_async:
            return _completed(result)
        if inspect.iscoroutine(result):
            result.close()  # or work that never started would be recorded as a success
        if inspect.iscoroutine(result) or inspect.isasyncgen(result):
            raise ExecutorError(f"{self.name} returned a coroutine; declare it with `async def` and await that")
        if isinstance(result, Future):
            result = result.result()
        return _final(result)

    def _read_signature(self, function: Callable[..., Any], layers: list[Any]) -> None:
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError) as error:
            raise ToolDefinitionError(f"its signature cannot be read ({error}); wrap it in a function") from error
        # What a partial has bound is the author's choice: the model must not be able to override it.
        bound = {name for layer in layers if isinstance(layer, partial) for name in layer.keywords}
        for name, parameter in signature.parameters.items():
            if name in bound:
                continue
            if parameter.kind is Parameter.VAR_KEYWORD:
                if bound:
                    raise ToolDefinitionError(f"**{name} would let a model override what the partial has bound")
                self.variadic = True
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                raise ToolDefinitionError(f"*{name} is variadic; give each argument a name and a type")
            elif parameter.kind is Parameter.POSITIONAL_ONLY:
                raise ToolDefinitionError(f"{name!r} is positional-only, but arguments come by name; remove the /")
            elif not _is_context(annotation := _resolve(parameter, layers[-1])):
                self.parameters[name] = parameter.replace(annotation=annotation)
            elif self.context_name is None:
                self.context_name = name
            else:
                raise ToolDefinitionError(f"both {self.context_name!r} and {name!r} are a ToolContext; keep one")


async def _completed(result: Any) -> Any:
    """Finish the work that a function handed back, or a forgotten `await` would be recorded as a success."""
    import asyncio

    result = await result
    if inspect.isawaitable(result):
        result = await result
    while inspect.iscoroutine(result) or asyncio.isfuture(result) or isinstance(result, Future):
        result = await (asyncio.wrap_future(result) if isinstance(result, Future) else result)
    if inspect.isasyncgen(result):
        return [item async for item in result]
    return _final(result)


def _final(result: Any) -> Any:
    if isinstance(result, ToolError | Retry | Unknown):  # `return` where `raise` was meant
        raise result
    if yields_items(result):
        items = list(islice(result, _MOST_ITEMS))
        return items if len(items) < _MOST_ITEMS else [*items, result]  # what is left is then found to be lazy
    return result


def _top_module(function: Any) -> str:
    """The package that defines it, or else its file's name: the same whether that file is run or imported."""
    names = getattr(function, "__globals__", {})
    if names.get("__package__") or "__file__" not in names:
        return str(names.get("__package__") or getattr(function, "__module__", None)).partition(".")[0]
    file = Path(names["__file__"]).absolute()
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
    return packages[-1].name if packages else file.stem


def _layers(function: Any) -> Iterator[Any]:
    """Yield a callable and everything that it wraps, outermost first."""
    yield function
    if isinstance(function, partial):
        yield from _layers(function.func)
    elif inspect.ismethod(function):
        yield from _layers(function.__func__)
    elif hasattr(function, "__wrapped__"):
        yield from _layers(function.__wrapped__)
    elif not inspect.isroutine(function):
        yield from _layers(type(function).__call__)


async def _call_wrapper(function: Callable[..., Any], /, **kwargs: Any) -> Any:
    """A plain decorator around an async function may hand back its coroutine, or block while it runs it."""
    import asyncio

    result = await asyncio.to_thread(function, **kwargs)
    return await result if inspect.isawaitable(result) else result


def _resolve(parameter: Parameter, function: Any) -> Any:
    """Evaluate one annotation alone, so that a return type imported only for type checkers does no harm."""
    if parameter.annotation is Parameter.empty:
        return Parameter.empty
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        module = getattr(function, "__globals__", {})
        return get_type_hints(holder, module, _enclosing_names(function), include_extras=True)["it"]
    except Exception as error:
        raise ToolDefinitionError(
            f"the type of {parameter.name!r} cannot be resolved ({error}); define or import it before the tool"
        ) from error


def _enclosing_names(function: Any) -> dict[str, Any]:
    """The locals of the function that is defining this one: a postponed annotation may name them."""
    code = getattr(function, "__code__", None)
    frame = inspect.currentframe()
    while code is not None and frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _is_context(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return annotation in (ToolContext, ToolContext | None)
