"""What the four formats' streams have in common."""

from abc import ABC, abstractmethod
from typing import Any, Protocol, TypeVar

from executor.calls import JsonObject, Limits
from executor.formats import refusals
from executor.formats.proposal import Draft, Proposal
from executor.formats.shapes import as_text


class _Indexed(Protocol):
    index: int | None


_Buffer = TypeVar("_Buffer", bound=_Indexed)


def in_order(buffers: list[_Buffer]) -> list[_Buffer]:
    """By the stream's own index where every buffer has one; otherwise as they were opened."""
    if any(buffer.index is None for buffer in buffers):
        return buffers
    return sorted(buffers, key=lambda buffer: buffer.index or 0)


class Stream(ABC):
    """Gathers events into a whole response, which the format's ordinary reader then reads."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._room = limits.response_bytes
        self._calls_opened = 0

    @abstractmethod
    def add(self, event: JsonObject) -> str:
        """Take one event, and return the text in it that is meant for the user."""

    @abstractmethod
    def read(self, draft: Draft) -> Proposal:
        """Read what has arrived, leaving it as it is. Raises unless the stream has ended well."""

    def spend(self, size: int) -> None:
        """Count what is buffered, so that a stream that never ends is refused before it fills the memory."""
        self._room -= size
        if self._room < 0:
            raise refusals.past("response_bytes", self.limits)

    def fragment(self, value: Any) -> str:
        text = as_text(value, "a fragment")
        self.spend(len(text))
        return text

    def keep(self, value: Any) -> Any:
        """Count a structure that is buffered whole. A loop and no recursion, as its depth is not yet checked."""
        waiting = [value]
        while waiting:
            item = waiting.pop()
            self.spend(len(item) + 1 if isinstance(item, str | bytes | list | dict) else 1)
            if isinstance(item, dict | list):
                waiting.extend(item.values() if isinstance(item, dict) else item)
        return value

    def open_call(self) -> None:
        self._calls_opened += 1
        if self._calls_opened > self.limits.calls:
            raise refusals.past("calls", self.limits)
