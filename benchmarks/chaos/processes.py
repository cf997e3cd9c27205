"""Real processes to kill and freeze. They fork from a warm parent, so a restart costs no imports."""

import multiprocessing
import os
import signal
import socket
import threading
import traceback
from contextlib import suppress

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    [
        "benchmarks.chaos.roles",
        "celery.app.amqp",
        "celery.worker.components",
        "executor.broker.celery_worker",
        "executor.broker.pgmq",
        "executor.broker.rabbitmq",
        "executor.broker.redis",
        "sqlalchemy.dialects.postgresql.psycopg",
    ]
)


class Child:
    """Runs `function(*arguments)` in a process of its own, in `directory`, with its output in `directory/NAME.log`."""

    def __init__(self, directory, name, function, *arguments):
        self.name = name
        self.log = directory / f"{name}.log"
        self._job = function, arguments
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    @property
    def pid(self):
        return self._process.pid

    @property
    def exit_code(self):
        return self._process.exitcode

    def start(self):
        ours, theirs = context.Pipe()
        with ours, theirs:
            self._process = context.Process(target=_main, args=(self.log, theirs, *self._job))
            self._process.start()
            theirs.close()
            ours.recv()

    def signal(self, number):
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def cut_connections(self):
        self.signal(signal.SIGUSR1)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def wait(self, seconds=30):
        self._process.join(seconds)
        return self.exit_code


def die():
    os.kill(os.getpid(), signal.SIGKILL)
    threading.Event().wait()  # the signal may take a moment, and this thread must not go a step further


def _main(log, ready, function, arguments):
    os.chdir(log.parent)  # away from any .env
    for name in [name for name in os.environ if name.upper().startswith(("EXECUTOR_", "CELERY_", "DBOS_"))]:
        del os.environ[name]
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and ends us in order
    signal.signal(signal.SIGUSR1, _cut_connections)
    ready.send(True)
    threading.Thread(target=_run, args=(function, arguments), daemon=True).start()
    multiprocessing.parent_process().join()
    os._exit(1)


def _run(function, arguments):
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _cut_connections(*_):
    """Break this process's own TCP connections, so that replies on their way are lost. The far side is not TCP."""
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            copy = os.dup(int(name))
            try:
                connection = socket.socket(fileno=copy)
            except OSError:  # not a socket
                os.close(copy)
                continue
            with connection:
                if connection.family == socket.AF_INET:
                    connection.shutdown(socket.SHUT_RDWR)
