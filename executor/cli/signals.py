"""How a long-running command is asked to end."""

import os
import signal
from collections.abc import Callable
from types import FrameType


def drain_on_signal(stop: Callable[[], None]) -> None:
    """The first SIGTERM or SIGINT calls `stop`. The second exits at once, as a crash would."""

    def drain(_number: int, _: FrameType | None) -> None:
        _exit_on_signal()
        stop()

    _handle(drain)


def interrupt_on_signal() -> None:
    """The first one raises `KeyboardInterrupt`, so that the command can tidy up."""

    def interrupt() -> None:
        raise KeyboardInterrupt

    drain_on_signal(interrupt)


def _exit_on_signal() -> None:
    _handle(lambda number, _: os._exit(128 + number))


def _handle(handler: Callable[[int, FrameType | None], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)
