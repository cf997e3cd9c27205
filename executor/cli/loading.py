"""Finding the user's application, or making a client where a command needs none."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from executor.cli import terminal
from executor.errors import ConfigurationError, ExecutorError

if TYPE_CHECKING:
    from executor import Client, Executor


def find_client(target: str | None) -> "Client":
    """The application if one is named, since its settings may be its own; otherwise a client."""
    from executor import Client
    from executor.settings import load_settings

    target = load_settings().app if target is None else target
    return Client() if target is None else _import(target)


def find_app(target: str | None) -> "Executor":
    from executor import Executor

    found = find_client(target)
    if not isinstance(found, Executor):
        raise _wrong("This command needs your tools. Name their Executor with --app MODULE:ATTR or EXECUTOR_APP.")
    return found


@contextmanager
def client(target: str | None) -> Iterator["Client"]:
    """For a command that prints data."""
    with terminal.output_reserved(), find_client(target) as found:
        yield found


def _import(target: str) -> "Client":
    from executor import Client

    path, _, attribute = target.strip().partition(":")
    if path.startswith(("/", "~/", "../")):
        path = _enter_project(Path(path).expanduser().resolve())
    name, attribute = path.removeprefix("./").removesuffix(".py").replace("/", "."), attribute or "app"
    if not all(part.isidentifier() for part in (*name.replace("-", "_").split("."), attribute)):
        raise _wrong("--app or EXECUTOR_APP must be MODULE:ATTR, such as shop:app for `app` in ./shop.py.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise _wrong(f"There is no module {name} in {os.getcwd()}. Check --app or EXECUTOR_APP.") from None
        raise _failed_import(name, error) from None
    found = getattr(module, attribute, None)
    if not isinstance(found, Client):
        others = [f"{name}:{key}" for key, value in vars(module).items() if isinstance(value, Client)]
        advice = f"Did you mean {' or '.join(others)}?" if others else f"Write `{attribute} = Executor()` there."
        problem = "is not an Executor" if hasattr(module, attribute) else "does not exist"
        raise _wrong(f"{name}:{attribute} {problem}. {advice}")
    return found


def _enter_project(file: Path) -> str:
    """Work where the application lives, to find its `.env` and ledger from anywhere. Returns its path from there."""
    from executor.settings import origin

    if not os.path.isfile(file):
        raise _wrong(f"There is no file {file}. Check --app or EXECUTOR_APP.")
    project = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    os.chdir(project)
    origin.cache_clear()
    return str(file.relative_to(project))


def _failed_import(name: str, error: BaseException) -> ConfigurationError:
    """Say where in the user's own code it went wrong. The error's text could quote a password."""
    from executor.redaction import Redactor

    here, libraries = Path.cwd(), (Path(sys.prefix), Path(__file__).parents[1])
    places = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    own = [
        f" at {file.relative_to(here)}, line {line}"
        for file, line in places
        if file.is_relative_to(here) and not any(file.is_relative_to(library) for library in libraries)
    ]
    if isinstance(error, ExecutorError):
        return ConfigurationError(f"Importing {name} failed{''.join(own[-1:])}: {error.message}", code=error.code)
    return _wrong(f"Importing {name} failed{''.join(own[-1:])}: {type(error).__name__}: {Redactor().text(str(error))}")


def _wrong(message: str) -> ConfigurationError:
    return ConfigurationError(message, code="bad_app")
