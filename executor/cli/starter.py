"""`init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from executor.cli import terminal
from executor.errors import ConfigurationError

_TEMPLATES = Path(__file__).with_name("templates")
_FILES = {"tools.py": "three tools", "policy.toml": "who may call them", "response.json": "a model's response to try"}
_SETTINGS = {"EXECUTOR_APP": "tools:app", "EXECUTOR_DATABASE_URL": "embedded"}


def init(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Where to write them.")] = Path(),
) -> None:
    """Write a starter application, policy and .env. Nothing is overwritten."""
    try:
        written = _write(folder)
    except OSError as error:
        raise ConfigurationError(f"Cannot write {error.filename}: {error.strerror}. Name another folder.") from None
    except UnicodeError:
        raise ConfigurationError(f"{folder / '.env'} is not UTF-8. Save it as UTF-8; nothing was written.") from None
    for name, purpose in written.items():
        terminal.say(f"Wrote {folder / name}: {purpose}")
    terminal.say("Next:")
    if folder != Path():
        terminal.say(f"  cd {shlex.quote(str(folder))}")
    terminal.say("  executor policy apply policy.toml")
    terminal.say("  executor run response.json --request-id req-1 --principal support-bot")
    terminal.say("  executor dev")


def _write(folder: Path) -> dict[str, str]:
    contents = {name: (_TEMPLATES / name).read_bytes() for name in _FILES}
    present = [name for name in contents if os.path.lexists(folder / name)]
    if changed := [name for name in present if (folder / name).read_bytes() != contents[name]]:
        raise ConfigurationError(
            f"{folder / changed[0]} already exists, so nothing was written. Name a new folder: `executor init FOLDER`.",
            code="file_exists",
        )
    env = folder / ".env"
    unset = _missing_settings(env)
    written = {name: purpose for name, purpose in _FILES.items() if name not in present}
    folder.mkdir(parents=True, exist_ok=True)
    for name in written:
        (folder / name).write_bytes(contents[name])
    if unset:
        unended = env.exists() and env.read_bytes()[-1:] not in (b"", b"\n")
        with env.open("a", encoding="utf-8") as file:
            file.write("\n" if unended else "")
            file.writelines(f"{name}={value}\n" for name, value in unset.items())
        written[".env"] = ", ".join(unset)
    return written


def _missing_settings(env: Path) -> dict[str, str]:
    """A setting that is already there may name a real ledger, so it stays."""
    from executor.embedded.location import name_for_project
    from executor.settings import EMBEDDED, in_file

    given = in_file(env)
    missing = {name: value for name, value in _SETTINGS.items() if name.lower() not in given}
    if (given.get("executor_database_url") or EMBEDDED).strip() == EMBEDDED and "executor_data_dir" not in given:
        missing["EXECUTOR_DATA_DIR"] = name_for_project(env.parent)
    return missing
