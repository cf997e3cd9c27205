"""File locks. The kernel frees them when their holder dies, so unlike a process ID they cannot go stale."""

import fcntl
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# A fork in another thread must not copy a lock that is on its way to a child process.
_handing_over = threading.Lock()
os.register_at_fork(
    before=_handing_over.acquire, after_in_parent=_handing_over.release, after_in_child=_handing_over.release
)


def take(path: Path, mode: int) -> int:
    """Wait for the lock. It lasts until every copy of the returned descriptor is closed."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, mode)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def exclusive(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = take(path, mode)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a fork has copied it
        os.close(descriptor)


def is_held(path: Path) -> bool:
    try:
        with exclusive(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False


def spawn_holding(
    path: Path, command: Sequence[str | Path], *, pass_fds: Sequence[int] = (), **options: Any
) -> subprocess.Popen[bytes]:
    """Start a process that holds the lock until it and all its children have ended.

    It gets a session of its own, so that Ctrl-C reaches only its users, who may still have work to commit.
    """
    with _handing_over:
        descriptor = take(path, fcntl.LOCK_EX)
        try:
            process = subprocess.Popen(
                command, pass_fds=[descriptor, *pass_fds], stdin=subprocess.DEVNULL, start_new_session=True, **options
            )
            os.ftruncate(descriptor, 0)
            os.write(descriptor, b"%d" % process.pid)
        finally:
            os.close(descriptor)
    threading.Thread(target=process.wait, name="executor-reaper", daemon=True).start()
    return process
