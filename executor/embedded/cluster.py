"""One PostgreSQL server and its files."""

import os
import pwd
import secrets
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from executor.embedded import locks, programs
from executor.errors import ConfigurationError

# A socket's whole path is limited to about 100 bytes, so it can live neither beside the data nor under TMPDIR.
SOCKET_PREFIX = "/tmp/executor-pg-"
PATIENCE_SECONDS = 120  # recovery after a crash replays up to a gigabyte of log


class Cluster:
    """A server kept in `directory`, which runs from `start` until `stop` or `crash`. Its URL survives restarts.

    It listens on a private Unix socket. With `port`, it listens on that loopback port too, behind a password.
    """

    def __init__(
        self, directory: str | Path, settings: Mapping[str, object] | None = None, *, port: int | None = None
    ) -> None:
        self.directory = Path(directory)
        self._settings = dict(settings or {})
        self._port = port
        self._home = self.directory / "postgres"
        self._data = self._home / "data"
        self._log = self.directory / "postgres.log"
        self._alive = self.directory / "server.lock"

    def start(self) -> str:
        """Create and start the server if need be, and return its URL."""
        with self.changing():
            return self.ensure_running()

    def stop(self) -> None:
        """Roll back open transactions, write a checkpoint and end."""
        self._end(signal.SIGINT)

    def crash(self) -> None:
        """End at once with no checkpoint, so that the next start must recover from the write-ahead log."""
        self._end(signal.SIGQUIT)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Keep out every other process or thread that would start the server."""
        try:
            if not self.directory.is_dir():
                self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.directory / ".gitignore").write_text("*\n")
            with locks.exclusive(self.directory / "change.lock"):
                yield
        except OSError as error:
            place = shlex.quote(str(self.directory.absolute()))
            fix = "Move what is in the way, or work in another folder."
            if isinstance(error, PermissionError):
                fix = f"Run: sudo mkdir -p {place} && sudo chown -R {os.geteuid()} {place}"
            raise ConfigurationError(f"The embedded database cannot use {place}: {error}. {fix}") from None

    def ensure_running(self) -> str:
        """`start`, for a caller that is inside `changing`."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        launched = False
        while not self._is_ready():
            if not locks.is_held(self._alive):
                if launched:
                    raise self._failure("did not start")
                self._launch()
                launched = True
            self._pause(deadline, "did not become ready")
        url = f"postgresql://postgres@/postgres?host={self._sockets}&port={self._port or 5432}"
        return self._tcp_url(url) if self._port else url

    @cached_property
    def _sockets(self) -> Path:
        # Named by inode, so that a moved folder finds its server and a copy gets its own.
        folder = self.directory.stat()
        return Path(f"{SOCKET_PREFIX}{folder.st_uid}-{folder.st_dev:x}-{folder.st_ino:x}")

    def _is_ready(self) -> bool:
        try:
            status = (self._data / "postmaster.pid").read_bytes().split()[-1:]
        except FileNotFoundError:
            return False
        return status == [b"ready"] and locks.is_held(self._alive) and self._is_listening()

    def _is_listening(self) -> bool:
        for path in self._sockets.glob(".s.PGSQL.*[0-9]"):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(1)
                if probe.connect_ex(str(path)) == 0:
                    return True
        return False

    def _launch(self) -> None:
        if not self._home.exists():
            self._home.mkdir(mode=0o700)
        if self._home.stat().st_uid == 0 == os.geteuid():
            self._hand_over()
        if not self._data.exists():
            self._create()
        try:
            major = int((self._data / "PG_VERSION").read_text())
        except (FileNotFoundError, ValueError):
            raise ConfigurationError(
                f"{self._data.absolute()} is not a whole PostgreSQL data directory. "
                "Restore it from a backup, or move it away to start with an empty ledger."
            ) from None
        self._make_socket_folder()
        self._forget_dead_server()
        self._data.chmod(0o700)  # PostgreSQL insists, and a copy may have lost it
        settings = {
            "listen_addresses": "127.0.0.1" if self._port else "",
            "port": self._port or 5432,
            "unix_socket_directories": self._sockets,
            "unix_socket_permissions": "0700",
            "fsync": "on",
            # An error's statement and detail can quote arguments.
            "log_min_error_statement": "panic",
            "log_error_verbosity": "terse",
            **self._settings,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        self._spawn(programs.find(major) / "postgres", "data", options)

    def _hand_over(self) -> None:
        """PostgreSQL refuses to run as root, so give its files to an ordinary account."""
        try:
            account = pwd.getpwnam("postgres")
        except KeyError:
            account = pwd.getpwnam("nobody")
        for path in [*self._home.rglob("*"), self._home]:
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)

    def _create(self) -> None:
        # Built aside and then renamed, so that a kill cannot leave half a cluster under the real name.
        draft = self._home / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        options = ["-U", "postgres", "-E", "UTF8", "--locale=C", "--auth-local=trust", "--auth-host=scram-sha-256"]
        if self._spawn(programs.find() / "initdb", draft.name, options).wait():
            raise self._failure("could not be created")
        draft.rename(self._data)
        home = os.open(self._home, os.O_RDONLY)
        try:
            os.fsync(home)  # or a power cut could undo the rename, and the ledger would pass for a draft
        finally:
            os.close(home)

    def _make_socket_folder(self) -> None:
        owner = self._home.stat()
        with suppress(FileExistsError):
            self._sockets.mkdir(mode=0o700)
        found = self._sockets.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077 or found.st_uid not in (owner.st_uid, os.geteuid()):
            raise ConfigurationError(
                f"{self._sockets} is not private, so the embedded database will not put its socket there. "
                f"Run: sudo rm -r {self._sockets}"
            )
        os.chown(self._sockets, owner.st_uid, -1)

    def _forget_dead_server(self) -> None:
        """Our lock is free, so our last server is gone. PostgreSQL would take a reused process ID for it."""
        record = self._data / "postmaster.pid"
        with suppress(FileNotFoundError):
            text = record.read_bytes()
            if not text or SOCKET_PREFIX.encode() in text:  # any other server was started by hand, and may be alive
                record.unlink()
        for leftover in self._sockets.iterdir():
            leftover.unlink()

    def _spawn(self, program: Path, data: str, options: list[str]) -> subprocess.Popen[bytes]:
        owner = self._home.stat()
        account = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []} if os.geteuid() == 0 else {}
        environment = {name: value for name, value in os.environ.items() if name in ("PATH", "LD_LIBRARY_PATH")}
        home = os.open(self._home, os.O_RDONLY)
        try:
            # Through an open descriptor, the server's account reaches its files without crossing the folders above.
            path = f"/proc/self/fd/{home}" if os.path.isdir("/proc/self/fd") else self._home.absolute()
            with open(os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600), "ab") as log:
                return locks.spawn_holding(
                    self._alive,
                    [program, "-D", f"{path}/{data}", *options],
                    pass_fds=[home],
                    cwd="/",
                    env={**environment, "LC_ALL": "C"},
                    stdout=log,
                    stderr=log,
                    **account,
                )
        except PermissionError as error:
            if not account or error.filename not in (program, str(program)):
                raise
            raise ConfigurationError(
                f"PostgreSQL will not run as root, and other accounts cannot run {program}. "
                f"Run: {programs.install_command()}"
            ) from None
        finally:
            os.close(home)

    def _tcp_url(self, socket_url: str) -> str:
        import psycopg
        from psycopg import sql

        saved = self.directory / "password"
        if not saved.exists():
            password = secrets.token_hex(16)
            with psycopg.connect(socket_url) as connection:
                connection.execute(sql.SQL("ALTER ROLE postgres PASSWORD {}").format(password))
            saved.touch(mode=0o600)
            saved.write_text(password)
        return f"postgresql://postgres:{saved.read_text()}@127.0.0.1:{self._port}/postgres"

    def _end(self, how: signal.Signals) -> None:
        try:
            sockets = self._sockets
        except FileNotFoundError:
            return  # never started
        deadline = time.monotonic() + PATIENCE_SECONDS
        signalled = False
        while (listening := self._is_listening()) or locks.is_held(self._alive):
            if listening and not signalled:
                # The socket's own record names the server even after the data has been deleted.
                for record in sockets.glob("*.lock"):
                    with suppress(FileNotFoundError, ProcessLookupError):
                        os.kill(int(record.read_bytes().split()[0]), how)
                signalled = True
            self._pause(deadline, "did not stop")
        shutil.rmtree(sockets, ignore_errors=True)

    def _pause(self, deadline: float, trouble: str) -> None:
        if time.monotonic() > deadline:
            raise self._failure(f"{trouble} within {PATIENCE_SECONDS} s")
        time.sleep(0.005)

    def _failure(self, trouble: str) -> ConfigurationError:
        said = " ".join(self._log.read_text(errors="replace").splitlines()[-4:])
        return ConfigurationError(
            f"The embedded database {trouble}. PostgreSQL said: {said} "
            f"For the rest, run: cat {shlex.quote(str(self._log.absolute()))}"
        )
