"""Private servers for tests and benchmarks. Each keeps its address when it is killed, wiped and started again."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict

from executor.embedded import Cluster


class ServerMissing(Exception):
    """The server's program is not installed."""


def free_port():
    """A free port below the kernel's own range, where no outgoing connection can take it during a restart."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_until(condition, seconds=30, what="the condition"):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return value


@contextmanager
def new_database(server_url):
    """The URL of an empty database on that server, dropped afterwards."""
    name = f"executor_test_{secrets.token_hex(6)}"
    parts = urlsplit(server_url)
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield f"{parts.scheme}://{parts.netloc}/{name}" + (f"?{parts.query}" if parts.query else "")
    finally:
        with psycopg.connect(server_url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


class Server:
    """A process that listens on a loopback port and keeps its files in `directory`."""

    program: str
    places: tuple[str, ...] = ()

    def __init__(self, directory):
        self.executable = shutil.which(self.program, path=os.pathsep.join([*self.places, *os.get_exec_path()]))
        if self.executable is None:
            raise ServerMissing(f"{self.program} is not installed")
        self.directory = Path(directory).absolute()
        self.data = self.directory / "data"
        self.port = free_port()
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        """Start the server unless it is running, and return its URL."""
        if self.process is None:
            self.data.mkdir(parents=True, exist_ok=True)
            self.process = self._spawn()
            try:
                wait_until(self._is_up, 120, f"{self.program} to start")
            except BaseException:
                self.stop()
                raise
        return self.url

    def kill(self):
        if self.process is not None:
            _kill(self.process)
            self.process = None

    def stop(self):
        self.kill()

    def wipe(self):
        """Kill the server and delete all that it stored. `start` brings it back empty."""
        self.kill()
        shutil.rmtree(self.data, ignore_errors=True)

    def _run(self, *command, **options):
        with open(self.directory / "log", "ab") as log:
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
            )

    def _is_up(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.program} ended: {(self.directory / 'log').read_text()[-2000:]}")
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1) as probe:
            return self._answers(probe)

    def _answers(self, probe):
        return True


class RedisServer(Server):
    """Keeps its lists through a kill only if `durable`."""

    program = "redis-server"

    def __init__(self, directory, durable=False):
        super().__init__(directory)
        self.durable = durable
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def _spawn(self):
        keeping = ["--save", "", "--appendonly", "yes" if self.durable else "no"]
        return self._run(self.executable, "--bind", "127.0.0.1", "--port", str(self.port), *keeping, cwd=self.data)

    def _answers(self, probe):
        probe.sendall(b"PING\r\n")
        return probe.recv(64).startswith(b"+PONG")


class RabbitServer(Server):
    """A node of its own, with its own port mapper, cookie and configuration."""

    program = "rabbitmq-server"
    # Debian's wrapper on PATH would run the system's node, as the system's user.
    places = ("/usr/lib/rabbitmq/bin", "/opt/homebrew/sbin", "/usr/local/sbin")

    def __init__(self, directory):
        super().__init__(directory)
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        self._mapper_port, self._cluster_port = free_port(), free_port()
        self._mapper = None

    def stop(self):
        self.kill()
        if self._mapper is not None:
            _kill(self._mapper)
            self._mapper = None

    def delete_queues(self, *names):
        import kombu

        with kombu.Connection(self.url) as connection:
            for name in names:
                connection.default_channel.queue_delete(name)

    def _spawn(self):
        if self._mapper is None:  # left to itself, Erlang would start one that outlives us
            self._mapper = self._run("epmd", "-port", str(self._mapper_port), "-address", "127.0.0.1")
        (self.directory / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        (self.directory / "plugins").write_text("[].\n")
        environment = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": self.directory,
            "ERL_EPMD_PORT": str(self._mapper_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(self._cluster_port),
            "RABBITMQ_CONF_ENV_FILE": self.directory / "absent.conf",
            "RABBITMQ_CONFIG_FILE": self.directory / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.directory / "absent.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.directory / "plugins",
            "RABBITMQ_MNESIA_BASE": self.data,
            "RABBITMQ_LOG_BASE": self.directory,
            "RABBITMQ_LOGS": "-",
            # Loopback only, and no spinning while idle.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1} "
            "+sbwt none +sbwtdcpu none +sbwtdio none",
        }
        return self._run(self.executable, cwd=self.directory, env=environment)


class PgBouncer(Server):
    """Transaction pooling in front of one database."""

    program = "pgbouncer"
    places = ("/usr/sbin",)

    def __init__(self, directory, database_url, pool_size=20):
        super().__init__(directory)
        self._pool_size = pool_size
        self._target = conninfo_to_dict(database_url)
        self.url = f"postgresql://{self._target.get('user', 'postgres')}@127.0.0.1:{self.port}/pooled"

    def _spawn(self):
        known = ("host", "port", "dbname", "user", "password")
        target = " ".join(f"{name}='{value}'" for name, value in self._target.items() if name in known)
        config = self.directory / "pgbouncer.ini"
        config.write_text(
            f"[databases]\npooled = {target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
            f"default_pool_size = {self._pool_size}\nmax_client_conn = 500\n"
            "server_login_retry = 0\n"  # or it would refuse clients for 15 s after a restart of the database
        )
        if os.geteuid():
            return self._run(self.executable, config)
        # It refuses root, and needs the account that can reach a private cluster's socket.
        config.chmod(0o644)
        with open(config) as opened:
            return self._run(
                self.executable, f"/dev/fd/{opened.fileno()}", pass_fds=[opened.fileno()], user="postgres", cwd="/"
            )


class Replicated:
    """A PostgreSQL primary with one synchronous standby. The URL follows the primary through every failover."""

    def __init__(self, directory, settings=None):
        self._directories = (Path(directory) / f"server-{number}" for number in itertools.count(1))
        self._settings = {"wal_keep_size": "64MB", "wal_retrieve_retry_interval": "20ms", **(settings or {})}
        self._port = free_port()
        self.primary = Cluster(next(self._directories), self._settings, port=self._port)
        self._standby = None

    def __enter__(self):
        try:
            self.url = self.primary.start()
            self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            self.primary.stop()
            self._start_with_new_standby()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for server in filter(None, (self.primary, self._standby)):
            server.crash()

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def stall(self):
        """Take the standby away, so that commits wait. A frozen one would find them in its socket later."""
        self._standby.crash()

    def resume(self):
        self._standby.start()
        synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        wait_until(lambda: self.sql(synchronous), what="the standby")

    def waiting(self, select="pid"):
        """A row for each backend whose commit waits for the standby."""
        return self.sql(f"SELECT {select} FROM pg_stat_activity WHERE wait_event = 'SyncRep'")

    def interrupt(self, how):
        """End the waits for the standby, which leaves their commits visible on the primary alone."""
        if how in ("cancel", "terminate"):
            self.waiting(f"pg_{how}_backend(pid)")
        else:
            {"restart": self.primary.stop, "crash": self.primary.crash}[how]()
            self.primary.start()

    def fail_over(self):
        """Lose the primary for good, promote the standby, and give it a standby of its own."""
        self.primary.crash()
        _promote(self._standby)
        self._standby.stop()
        shutil.rmtree(self.primary.directory)
        self.primary = Cluster(self._standby.directory, self._settings, port=self._port)
        self._start_with_new_standby()

    def _start_with_new_standby(self):
        """A copy of the stopped primary is a base backup."""
        directory = next(self._directories)
        shutil.copytree(self.primary.directory, directory)
        (directory / "postgres/data/standby.signal").touch()
        # With no limit on these delays, recovery never cancels the query that promotes it.
        delays = {"max_standby_archive_delay": -1, "max_standby_streaming_delay": -1}
        self._standby = Cluster(directory, self._settings | delays | {"primary_conninfo": self.url})
        self.primary.start()
        self.resume()


@contextmanager
def in_recovery(cluster):
    """Within the block the server is a standby that follows nobody: it answers reads, and refuses writes."""
    cluster.stop()
    (cluster.directory / "postgres/data/standby.signal").touch()
    cluster.start()
    try:
        yield
    finally:
        _promote(cluster)


def _promote(cluster):
    with psycopg.connect(cluster.start(), autocommit=True) as connection:
        connection.execute("SELECT pg_promote(wait => false)")
        wait_until(lambda: connection.execute("SELECT NOT pg_is_in_recovery()").fetchone()[0], 120, "promotion")


def _kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
