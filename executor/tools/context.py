"""What a running tool may know about its call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from executor.calls import JsonObject
from executor.errors import ExecutorError

if TYPE_CHECKING:
    from sqlalchemy import Connection


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Passed to the parameter that is annotated with it. The model neither sees nor sets it."""

    idempotency_key: str
    reference: str
    principal: str
    tenant: str | None
    context: JsonObject = field(repr=False)
    attempt: int
    deadline: datetime
    _label: Callable[[str, str], None] = field(repr=False)
    _db: "Connection | None" = field(repr=False)

    def label(self, name: str, value: str) -> None:
        """Commit a searchable label at once, so that a provider's own reference survives a crash."""
        self._label(name, value)

    @property
    def db(self) -> "Connection":
        """The connection whose writes commit together with the call's outcome."""
        if self._db is None:
            raise ExecutorError(
                'ctx.db exists only while a tool declared with effect="transactional" runs; '
                "declare that effect, or use a connection of your own",
                code="not_transactional",
            )
        return self._db
