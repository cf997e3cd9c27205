"""Find PostgreSQL's server programs."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from executor.errors import ConfigurationError

OLDEST = 15
# Debian, the PostgreSQL project's RPMs, Homebrew and Postgres.app all keep the server off PATH.
PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)


def find(major: int | None = None) -> Path:
    """Return the folder of that major version's programs, or of the newest that we support."""
    installed: dict[int, Path] = {}
    for version, folder in _installed():
        if version == major:
            return folder
        installed.setdefault(version, folder)
    if major is not None:
        raise ConfigurationError(
            f"The embedded database was made by PostgreSQL {major}, whose programs are not installed. "
            f"Run: {install_command(major)}"
        )
    if max(installed, default=0) < OLDEST:
        raise ConfigurationError(
            f"The embedded database needs the server programs of PostgreSQL {OLDEST} or newer, and none were found. "
            f"Run: {install_command()}"
        )
    return installed[max(installed)]


def _installed() -> Iterator[tuple[int, Path]]:
    for folder in [*(match for place in PLACES for match in sorted(glob(place))), *os.get_exec_path()]:
        server = Path(os.path.realpath(os.path.join(folder, "postgres")))
        if not all(os.access(server.with_name(name), os.X_OK) for name in ("postgres", "initdb")):
            continue
        answer = subprocess.run([server, "--version"], capture_output=True, text=True, cwd="/", check=False)
        if version := re.search(r"\(PostgreSQL\) (\d+)", answer.stdout):
            yield int(version[1]), server.parent


def install_command(major: int | None = None) -> str:
    if sys.platform == "darwin":
        return f"brew install postgresql@{major or 17}"
    sudo = "sudo " if os.geteuid() else ""
    if os.path.exists("/usr/bin/dnf"):
        return f"{sudo}dnf install -y postgresql{major or ''}-server"
    return f"{sudo}apt-get install -y postgresql{f'-{major}' if major else ''}"
