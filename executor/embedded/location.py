"""Which folder holds the embedded ledger: `data_dir`, or else `.executor` in the working directory.

A program that was given a new ledger in place of its own would repeat its effects. So while another place may be meant,
none is made unless `data_dir` says where. The script's path can be a reason to refuse, and never chooses a folder.
"""

import os
import shlex
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from executor.errors import ConfigurationError
from executor.settings import Origin, in_file

NAME = ".executor"

_LIBRARIES = {"site-packages", "dist-packages", "node_modules"}


def locate(data_dir: Path | None, origin: Origin) -> Path:
    here = origin.folder
    ledger = here / (data_dir or NAME)
    if os.path.isdir(ledger):
        return ledger
    scripts = origin.script.parent if origin.script and _is_the_users(origin.script) else here
    if data_dir is None:
        if others := _ledgers([*_upward(scripts), *_upward(here)]):
            raise ConfigurationError(
                f"There is no ledger in {here}, but there is one nearby, and a new one would know of none of its "
                f"effects. Set {_choices(others)} to keep using it, or EXECUTOR_DATA_DIR={NAME} for a new one here."
            )
        if (project := _project(here, scripts)) != here:
            raise ConfigurationError(
                f"This program was started in {here} but seems to belong to {project}, and a ledger in each would "
                f"repeat effects. Set {_choices([project / NAME])} or EXECUTOR_DATA_DIR={NAME} to say where it goes."
            )
    elif not data_dir.is_absolute() and not _names(here, data_dir):
        # A shell or `load_dotenv` copies a project's `.env` into the environment, where its folder is forgotten.
        for project in (*_upward(scripts), *_upward(here)):
            if _names(project, data_dir):
                raise ConfigurationError(
                    f"This program was started in {here}, but its EXECUTOR_DATA_DIR seems to come from "
                    f"{project / '.env'}, and a ledger in each folder would repeat effects. Set "
                    f"{_choices([project / data_dir])} to use that project's, or put {_choices([data_dir])} in "
                    f"{here / '.env'} for a new one here."
                )
    return ledger


def name_for_project(folder: Path) -> str:
    """The `data_dir` for a project's `.env`. It is relative, so that a moved or copied project keeps its own ledger."""
    folder = folder.resolve()
    may_have_run = folder.is_dir() and any(folder.iterdir()) and not os.path.isdir(folder / NAME)
    if may_have_run and (others := _ledgers([*_downward(folder), *folder.parents])):
        choices = _choices([Path(os.path.relpath(other, folder)) for other in others])
        raise ConfigurationError(
            f"Programs in {folder} may already use a ledger, so nothing was written. Put {choices} in "
            f"{folder / '.env'} to keep it, or EXECUTOR_DATA_DIR={NAME} for a new one, and run this again."
        )
    return NAME


def _ledgers(folders: Iterable[Path]) -> list[Path]:
    """Another account's ledger, as in /tmp, is not ours to trust."""
    places = dict.fromkeys(folder / NAME for folder in folders)
    return [place for place in places if os.path.isdir(place) and _is_ours(place)]


def _names(folder: Path, data_dir: Path) -> bool:
    """Whether the folder's `.env` sets this `data_dir`."""
    try:
        written = in_file(folder / ".env").get("executor_data_dir")
    except (OSError, UnicodeError):
        return False
    return bool(written and Path(written) == data_dir)


def _project(here: Path, scripts: Path) -> Path:
    """Where else the program is likely to be started. A `.env` marks a project, unless it is in the home folder."""
    if os.path.isfile(here / ".env"):
        return here
    for folder in (*_upward(scripts), *_upward(here)):
        if os.path.isfile(folder / ".env") and _is_ours(folder / ".env") and str(folder) != os.path.expanduser("~"):
            return folder
    return here if scripts.is_relative_to(here) else scripts


def _upward(folder: Path) -> tuple[Path, ...]:
    return folder, *folder.parents


def _downward(top: Path) -> Iterator[Path]:
    for folder, children, _ in os.walk(top):
        children[:] = [name for name in children if not name.startswith(".") and name not in _LIBRARIES]
        yield Path(folder)


def _choices(ledgers: Sequence[Path]) -> str:
    return " or ".join(f"EXECUTOR_DATA_DIR={shlex.quote(str(ledger))}" for ledger in ledgers)


def _is_ours(path: Path) -> bool:
    return path.lstat().st_uid == os.geteuid()


def _is_the_users(script: Path) -> bool:
    """An installed command or library says nothing about which project this is."""
    commands = sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), Path(sys.executable).parent
    libraries = sysconfig.get_path("stdlib"), Path(__file__).parents[1]
    return not (
        _LIBRARIES.intersection(script.parts)
        or any(script.parent == Path(folder).resolve() for folder in commands)
        or any(script.is_relative_to(Path(folder).resolve()) for folder in libraries)
    )
