"""A call as the engine sees it: its row in `calls` and, while it is live, its row in `jobs`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy.dialects import postgresql

from executor.ledger.schema.tables import calls, jobs


class Record(NamedTuple):
    """See `tables` for what each column means. Those that only `jobs` has mean nothing once the call has settled."""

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
    version: int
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
    retrying: bool | None
    application: str | None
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
        return tuple.__new__(Record, map(changes.get, self._fields, self))


BLANK = Record._make([None] * len(Record._fields))._replace(
    attempts=0, crashes=0, checks=0, doubt=False, approved=False
)

IN_CALLS, IN_JOBS = frozenset(calls.c.keys()), frozenset(jobs.c.keys())
# These change while a call is live, so `jobs` has them then. They are copied to `calls` when it ends.
CARRIED_OVER = sorted(IN_CALLS & IN_JOBS - {"ref", "seq", "tool"})
TYPES = {
    column.name: column.type.compile(postgresql.dialect()).partition(" COLLATE")[0]  # type: ignore[no-untyped-call]
    for column in (*calls.c, *jobs.c)
}


def same_call(looked_up: str, known: str) -> str:
    """A join that can only be done by key. With `=`, a plan made while a table was empty may walk all of it."""
    return f"{looked_up}.ref = ANY(ARRAY[{known}.ref])"


CALLS = f"executor.calls c LEFT JOIN executor.jobs j ON {same_call('j', 'c')}"
JOBS = f"executor.jobs j JOIN executor.calls c ON {same_call('c', 'j')}"


def column(name: str) -> str:
    """A column's present value, from the aliases `c` and `j`."""
    return f"coalesce(j.{name}, c.{name})" if name in CARRIED_OVER else f"{'c' if name in IN_CALLS else 'j'}.{name}"


def _select_list(without: Iterable[str] = (), if_fitting: Iterable[str] = ()) -> str:
    """With NULL for the payloads that a reader can spare."""
    values = {name: column(name) for name in Record._fields[:-1]} | dict.fromkeys(without, "NULL")
    values |= {name: f"CASE WHEN fits THEN {values[name]} END" for name in if_fitting}
    as_hex = (f"replace({value}::text, '-', '')" if TYPES[name] == "UUID" else value for name, value in values.items())
    return ", ".join([*as_hex, "clock_timestamp()"])


WHOLE = _select_list()
WITHOUT_RAW = _select_list(["raw"])
IF_FITTING = _select_list(["raw", "defaults"], ["arguments", "answer"])  # see `fits`
BARE = _select_list(["raw", "defaults", "arguments", "answer", "labels"])

# About how many bytes of payloads one statement reads, unless it is given the calls by name.
MOST_BYTES = 8_000_000


def fits(payloads: str, order: str) -> str:
    """SQL that is true of the first rows, up to the one that passes `MOST_BYTES`. Lengths need no decompressing."""
    size = " + ".join(f"coalesce(octet_length({name}), 0)" for name in payloads.split())
    return f"sum({size}) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - ({size}) < {MOST_BYTES}"
