"""What to say when a framework is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from executor.errors import ConfigurationError


class MissingExtra(ConfigurationError, ImportError):
    code = "missing_extra"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"This integration needs the `{extra}` extra ({error}). "
            f'In a checkout of idempotent-executor, run: pip install ".[{extra}]"'
        ) from None
