"""Waiting for the database to come back."""

import time
from collections.abc import Callable
from typing import TypeVar

from executor.errors import DatabaseUnavailable

T = TypeVar("T")

OUTAGE_PAUSE_SECONDS = 0.2


def persist(work: Callable[[], T], gives_up: Callable[[], bool] = lambda: False) -> T:
    """Try again for as long as the database is away."""
    while True:
        try:
            return work()
        except DatabaseUnavailable:
            if gives_up():
                raise
            time.sleep(OUTAGE_PAUSE_SECONDS)
