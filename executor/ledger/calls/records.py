"""A call's row, as the engine sees it."""

from datetime import datetime
from typing import Any, NamedTuple


class Record(NamedTuple):
    """See `tables.calls` for what each column means."""

    ref: str
    seq: int
    tenant: str | None
    principal: str
    request_id: str
    turn: int | None
    turn_id: str | None
    ordering: str | None
    call_id: str
    wire: str
    tool: str
    fingerprint: str
    context_digest: str
    raw: str | None
    defaults: str | None
    arguments: str | None
    labels: dict[str, str] | None
    intent_window: float | None
    trace: str | None
    status: str
    stamp: int
    token: int | None
    queue: str
    due_at: datetime | None
    ready_at: datetime
    waiting_for: str | None
    attempts: int
    crashes: int
    checks: int
    doubt: bool
    approved: bool
    effect: str | None
    max_attempts: int | None
    key_ttl: float | None
    keep_raw: bool | None
    arguments_digest: str | None
    explicit_digest: str | None
    serial: str | None
    rule_id: int | None
    answer: str | None
    code: str | None
    related: str | None
    related_status: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    pruned_at: datetime | None
    read_at: datetime  # the database's clock when this copy was made

    @property
    def overdue(self) -> bool:
        return self.due_at is not None and self.due_at <= self.read_at

    def with_changes(self, changes: dict[str, Any]) -> "Record":
        """A quicker `_replace`, which passes over the columns that a record leaves out."""
        values = list(self)
        for name, value in changes.items():
            if name in _POSITIONS:
                values[_POSITIONS[name]] = value
        return tuple.__new__(Record, values)


_POSITIONS = {name: position for position, name in enumerate(Record._fields)}


def columns(*, without: tuple[str, ...] = ()) -> str:
    """The select list that makes a `Record` from the alias `c`, with NULL for the payloads that a reader can spare."""
    stored = ("NULL" if name in without else f"c.{name}" for name in Record._fields[:-1])
    return ", ".join([*stored, "clock_timestamp()"])


WHOLE = columns()
WITHOUT_RAW = columns(without=("raw",))
BARE = columns(without=("raw", "defaults", "arguments", "answer", "labels"))
