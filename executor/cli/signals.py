"""How a long-running command is asked to end."""

import os
import signal
from collections.abc import Callable
from types import FrameType


def drain_on_signal(stop: Callable[[], None]) -> None:
    """The first SIGTERM or SIGINT calls `stop`. The second exits at once, as a crash would."""

    def leave(number: int, _: FrameType | None) -> None:
        os._exit(128 + number)

    def drain(_number: int, _: FrameType | None) -> None:
        _handle(leave)
        stop()

    _handle(drain)


def _handle(handler: Callable[[int, FrameType | None], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)
