"""`init`."""

import os
import re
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
    old = env.read_text(encoding="utf-8-sig") if env.exists() else ""
    # A setting that is already there may name a real ledger, so it stays.
    unset = [name for name in _SETTINGS if not re.search(rf"(?im)^\s*(export\s+)?{name}\s*=", old)]
    written = {name: purpose for name, purpose in _FILES.items() if name not in present}
    folder.mkdir(parents=True, exist_ok=True)
    for name in written:
        (folder / name).write_bytes(contents[name])
    if unset:
        with env.open("a", encoding="utf-8") as file:
            file.write("\n" if old and not old.endswith("\n") else "")
            file.writelines(f"{name}={_SETTINGS[name]}\n" for name in unset)
        written[".env"] = " and ".join(unset)
    return written
