"""Running work in a real process that is killed at one of the engine's named points."""

import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable

from executor.engine.runtime import faults
from executor.errors import ExecutorError


def die_at(point: faults.Point, work: Callable[[], object], patience: float) -> None:
    """Return once the process has died there. It is a fork, so it has the test's own tools, closures and patches."""

    def hook(reached: faults.Point, reference: str) -> None:
        if reached == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def doomed() -> None:
        faults.hook = hook
        work()

    process = multiprocessing.get_context("fork").Process(target=doomed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads; `patience` bounds a deadlock
        process.start()
    try:
        process.join(patience)
        if process.exitcode != -signal.SIGKILL:
            raise ExecutorError(
                f"The forked process never reached the point {point!r}. "
                "Check that the tool works after a fork, and opens its own connections there.",
                code="point_not_reached",
            )
    finally:
        process.kill()
        process.join()
