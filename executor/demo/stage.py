"""Starting the demo's ledger, workers and payment service, and leaving nothing of them behind."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from executor import embedded
from executor.demo.payments import Payments
from executor.errors import ConfigurationError

if TYPE_CHECKING:
    from executor import Client

LEASE_SECONDS = 3  # short enough to watch, and long enough for a busy machine to renew

_FOREIGN = ("EXECUTOR_", "CELERY_", "PG")  # variables that could point the demo at a real ledger or broker


@dataclass(frozen=True)
class Stage:
    client: "Client"
    payments: Payments
    workers: dict[int, subprocess.Popen[bytes]]
    folder: Path


@contextmanager
def set_up(keep: Path | None) -> Iterator[Stage]:
    with ExitStack() as stack:
        folder = _new_folder(keep) if keep else Path(stack.enter_context(tempfile.TemporaryDirectory("-demo")))
        search_path = os.pathsep.join(map(os.path.abspath, sys.path))
        stack.enter_context(_apart_from_user_settings(folder))
        stack.callback(embedded.release, folder)
        # They import while the database is being made.
        workers = [stack.enter_context(_worker(search_path)) for _ in range(2)]
        url = embedded.start(folder)
        payments = stack.enter_context(_payments())

        from executor import Client

        client = stack.enter_context(Client(database_url=url))
        client.migrate()
        settings = {"database_url": url, "lease_seconds": LEASE_SECONDS, "retry_seconds": 0.2, "log_level": "error"}
        for worker in workers:
            assert worker.stdin
            worker.stdin.write(json.dumps(settings | {"payments_port": payments.server_port}).encode() + b"\n")
        yield Stage(client, payments, {worker.pid: worker for worker in workers}, folder)


def _new_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise ConfigurationError(f"Cannot make {path}: {error.strerror}. Give --keep a new folder.") from None
    return path.resolve()


@contextmanager
def _apart_from_user_settings(folder: Path) -> Iterator[None]:
    """Settings come from variables, and from `.env` in the working directory."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.upper().startswith(_FOREIGN)}
    try:
        with chdir(folder):
            yield
    finally:
        os.environ.update(hidden)


@contextmanager
def _worker(search_path: str) -> Iterator[subprocess.Popen[bytes]]:
    """In a session of its own, so that Ctrl-C reaches only the demo, which then ends it."""
    command = [sys.executable, "-m", "executor.demo.shop"]
    environment = os.environ | {"PYTHONPATH": search_path}
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, env=environment, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()
            process.wait()


@contextmanager
def _payments() -> Iterator[Payments]:
    with Payments() as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            service.responsive.set()
            service.shutdown()
