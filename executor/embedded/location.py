"""Which folder holds the embedded ledger. A program that found another on each start would repeat its effects."""

import os
import sys
import sysconfig
from pathlib import Path

from executor.settings import Origin

NAME = ".executor"


def locate(data_dir: Path | None, origin: Origin) -> Path:
    here = origin.folder
    if data_dir is not None:
        return here / data_dir
    if os.path.isfile(here / ".env") or os.path.isdir(here / NAME):
        return here / NAME
    beside = origin.script.parent if origin.script and _is_the_users(origin.script) else here
    return _nearest(beside) or _nearest(here) or (here if beside.is_relative_to(here) else beside) / NAME


def _nearest(start: Path) -> Path | None:
    """A `.env` marks the top of a project. Another account's ledger, as in /tmp, is not ours to trust."""
    for folder in (start, *start.parents):
        if os.path.isdir(folder / NAME) and _is_ours(folder / NAME):
            return folder / NAME
        if os.path.isfile(folder / ".env"):
            return folder / NAME if _is_ours(folder / ".env") and folder != Path(os.path.expanduser("~")) else None
    return None


def _is_ours(path: Path) -> bool:
    return path.lstat().st_uid == os.geteuid()


def _is_the_users(script: Path) -> bool:
    """An installed command or library says nothing about which project this is."""
    commands = sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), Path(sys.executable).parent
    libraries = sysconfig.get_path("stdlib"), Path(__file__).parents[1]
    return not (
        {"site-packages", "dist-packages"}.intersection(script.parts)
        or any(script.parent == Path(folder).resolve() for folder in commands)
        or any(script.is_relative_to(Path(folder).resolve()) for folder in libraries)
    )
