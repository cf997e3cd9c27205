"""One cluster for all the processes that use a folder. It runs until the last of them has gone."""

import atexit
import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from executor.embedded import locks
from executor.embedded.cluster import Cluster

USERS = "users.lock"
WATCHER = "watcher.lock"

# A forked child inherits these descriptors, and so counts as a user until it too lets go.
_shares: dict[Path, tuple[Cluster, int]] = {}


def start(directory: Path) -> str:
    """Return the URL of the cluster in `directory`, which then runs at least until `release` or this process's end."""
    directory = Path(directory).resolve()
    cluster = Cluster(directory)
    with cluster.changing():
        earlier = _shares.get(directory)
        _shares[directory] = cluster, locks.take(directory / USERS, fcntl.LOCK_SH)
        if earlier:
            os.close(earlier[1])
        if not locks.is_held(directory / WATCHER):
            _spawn_watcher(directory)
        return cluster.ensure_running()


def release(directory: Path) -> None:
    """Let go of the cluster. If no other process uses it, it has stopped when this returns."""
    share = _shares.pop(Path(directory).resolve(), None)
    if share is None:
        return
    cluster, descriptor = share
    os.close(descriptor)
    if not (cluster.directory / USERS).exists():
        return  # moved or deleted: only the watcher can still tell who uses it
    with cluster.changing():
        if not locks.is_held(cluster.directory / USERS):
            cluster.stop()
            _dismiss_watcher(cluster.directory / WATCHER)


def watch() -> None:
    """Stop the working directory's cluster once it has no users: one that is killed cannot do so itself."""
    cluster = Cluster(".")  # a relative path follows the folder if it is moved
    with suppress(FileNotFoundError):
        while True:
            time.sleep(0.5)
            with locks.exclusive(Path("change.lock")):
                if not locks.is_held(Path(USERS)):
                    cluster.stop()
                    os.unlink(WATCHER)  # the next user must not count on a watcher that is about to end
                    return
    cluster.stop()  # the folder was deleted


def _spawn_watcher(directory: Path) -> None:
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    locks.spawn_holding(
        directory / WATCHER,
        [sys.executable, "-P", "-c", f"from {__name__} import watch; watch()"],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": search_path},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _dismiss_watcher(lock: Path) -> None:
    if locks.is_held(lock):
        with suppress(ProcessLookupError, ValueError):
            os.kill(int(lock.read_text()), signal.SIGKILL)
            with locks.exclusive(lock):
                pass


@atexit.register
def _release_all() -> None:
    for directory in list(_shares):
        release(directory)
