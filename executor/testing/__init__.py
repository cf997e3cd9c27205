"""Helpers for testing your own tools. pytest imports this at every start, so it loads nothing heavy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from executor.testing.proposals import propose

if TYPE_CHECKING:
    from executor.testing.findings import Report, ToolCheckFailed
    from executor.testing.ledger import Ledger

_HOMES = {"Ledger": "ledger", "Report": "findings", "ToolCheckFailed": "findings"}

__all__ = ["Ledger", "Report", "ToolCheckFailed", "propose"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
