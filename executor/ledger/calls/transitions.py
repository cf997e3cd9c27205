"""The only way in which a stored call's status changes: a guarded update, with its audit event."""

import os
import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from executor.calls import OPEN, JsonObject, Status
from executor.errors import NotFound
from executor.ledger.calls.lookups import read_whole
from executor.ledger.calls.records import CARRIED_OVER, IN_CALLS, IN_JOBS, TYPES, Record, same_call
from executor.ledger.calls.repeats import none_in_the_way
from executor.ledger.connection.database import Run, as_json
from executor.ledger.connection.witness import LATEST, is_kept

S = Status

# The diagram on the guarantees page is checked against this table.
TRANSITIONS: dict[str, frozenset[Status]] = {
    S.PENDING: frozenset(S) - {S.PENDING},
    S.AWAITING_APPROVAL: frozenset({S.PENDING, S.DENIED, S.SKIPPED, S.SUCCEEDED, S.UNKNOWN}),
    S.RUNNING: frozenset({S.PENDING, S.SUCCEEDED, S.FAILED, S.UNKNOWN}),
    S.UNKNOWN: frozenset({S.UNKNOWN, S.SUCCEEDED, S.FAILED}),
    S.FAILED: frozenset({S.SUCCEEDED}),
}

_WITHOUT_EFFECT = frozenset(S) - OPEN - {S.SUCCEEDED, S.UNKNOWN}  # so the call's intents and budget are freed

TIMES = frozenset({"due_at", "ready_at", "started_at", "finished_at"})  # given as seconds from the database's now
# A transition that gives no value for one of these clears it. It keeps every other column.
_CLEARED = ("answer", "code", "failure", "related", "related_status", "serial", "due_at", "waiting_for")
_NO_VALUES: JsonObject = dict.fromkeys(_CLEARED)
_INPUTS = TYPES | dict.fromkeys(TIMES, "float8") | {"seen": "bigint", "policy": "bigint", "raw_tail": "text"}
_INPUTS |= dict.fromkeys(("kind", "actor", "reason", "event_code"), "text")
_INPUTS |= dict.fromkeys(("erases", "frees", "if_overdue", "if_first"), "bool")

# No ON CONFLICT: losing a race for an intent must undo the claim, and the violation does that.
TAKE_INTENTS = "INSERT INTO executor.intents SELECT unnest({intents}), ref FROM {source}"

_random = random.Random()  # our own, which no tool's `random.seed` can repeat
os.register_at_fork(after_in_child=_random.seed)


def new_version() -> int:
    """`urandom` would let go of the GIL each time. The clock keeps copies of one machine's snapshot apart."""
    return _random.getrandbits(63) ^ time.time_ns()


@dataclass(slots=True)
class Transition:
    """A change of status. It is applied only if the call still has the version that `record` has."""

    record: Record
    status: Status
    kind: str  # of its audit event
    changes: JsonObject = field(default_factory=dict)  # completed below, to all that it writes
    due: float | None = None  # seconds from now
    ready: float | None = None
    policy: int | None = None  # only under this version of the policy
    if_overdue: bool = False  # only if nobody has renewed it meanwhile
    if_first: bool = False  # only if no equal call stands in its way
    actor: str | None = None
    reason: str | None = None
    code: str | None = None  # for the event, when the row gets none
    version: int = field(default_factory=new_version)

    def __post_init__(self) -> None:
        record, status = self.record, self.status
        changes = self.changes | {"status": status, "version": self.version, "due_at": self.due, "ready_at": self.ready}
        if status is S.RUNNING:
            changes["token"], changes["started_at"] = self.version, None if record.started_at else 0
        elif status not in OPEN:
            changes["finished_at"] = None if status == record.status else 0
            changes["failure"] = None if status is S.SUCCEEDED else status
        if status is S.DENIED and changes.get("code") == "denied_by_person":
            stated = record.with_changes(changes)
            changes["denied_digest"] = stated.explicit_digest or stated.arguments_digest
        # A call keeps its `serialize_by` value for as long as its effect may still be on its way.
        if record.serial and (status is S.UNKNOWN or (status in OPEN and changes.get("doubt", record.doubt))):
            changes.setdefault("serial", record.serial)
        self.changes = {name: value for name, value in changes.items() if value is not None}

    @property
    def erases(self) -> bool:
        """Whether the raw arguments go."""
        if self.status is S.UNKNOWN:
            return not (self.record.keep_raw or self.changes.get("retrying", self.record.retrying))
        return self.status not in OPEN

    def inputs(self) -> JsonObject:
        record, status = self.record, self.status
        if status not in TRANSITIONS.get(record.status, ()):
            raise AssertionError(f"no transition from {record.status} to {status}")
        row = self.changes | {"ref": record.ref, "seen": record.version, "kind": self.kind}
        if self.policy is not None:
            row["policy"] = self.policy
        if self.actor or self.code:
            row |= {"actor": self.actor, "reason": self.reason, "event_code": self.code}
        if self.if_first:
            row["if_first"] = True
        if self.if_overdue:
            row["if_overdue"] = True
        if status is S.UNKNOWN and self.erases:
            row["erases"] = True
        elif record.started_at and status in _WITHOUT_EFFECT:
            row["frees"] = True
        return row

    def outcome(self, now: datetime) -> Record:
        """The call as this leaves it, worked out here because sending it back costs more."""
        changes = _NO_VALUES | self.changes
        for name in TIMES.intersection(self.changes):
            changes[name] = now + timedelta(seconds=changes[name]) if changes[name] else now
        if self.erases:
            changes["raw"] = changes["defaults"] = None
        changes["read_at"] = now
        return self.record.with_changes(changes)


class Applied(NamedTuple):
    won: bool
    record: Record  # as it now stands, either way
    transition: Transition


def apply_if_unchanged(run: Run, transitions: Sequence[Transition]) -> list[Applied]:
    """Apply each one whose guards hold. Sending the same ones again gives the same answer."""
    rows: dict[str, JsonObject] = {}
    steps: dict[tuple[bool, str], list[JsonObject]] = {}
    for one in transitions:
        if one.record.ref not in rows:
            row = rows[one.record.ref] = one.inputs()
            steps.setdefault((one.record.status == S.FAILED, _stage(one.status)), []).append(row)
    done = {}
    for (overrides_failed, stage), some in steps.items():
        sent = some
        if len(some) > 1:  # in one order for everyone, so that two statements cannot deadlock
            losers = one_claim_an_intent(some)
            sent = sorted((row for row in some if row["ref"] not in losers), key=itemgetter("ref"))
        statement = _statement(overrides_failed, stage, frozenset().union(*sent))
        for ref, now, labels in run(statement, as_json(sent), LATEST):
            done[ref, rows[ref]["version"]] = now, labels
    missed = [one.record.ref for one in transitions if (one.record.ref, one.version) not in done]
    current = read_whole(run, missed) if missed else {}
    results = []
    for one in transitions:
        if found := done.get((one.record.ref, one.version)):
            record = one.outcome(found[0])
            results.append(Applied(True, record._replace(labels=found[1]) if found[1] else record, one))
        elif stored := current.get(one.record.ref):
            # Our own version on the row means that an earlier try committed, and only its reply was lost.
            results.append(Applied(stored.version == one.version, stored, one))
        else:
            raise lost(one.record.ref)
    return results


def lost(ref: str) -> NotFound:
    return NotFound(
        f"The ledger has lost the call {ref}, as it would in a restore or a failover to an asynchronous replica. "
        "It may have had its effect. See `executor doctor`.",
        code="call_lost",
    )


def one_claim_an_intent(rows: Iterable[JsonObject]) -> set[str]:
    """The claims that must stand back because an earlier one in the same statement wants their intent."""
    wanted: set[str] = set()
    losers = set()
    for row in rows:
        if wanted.isdisjoint(hashes := row.get("intents", ())):
            wanted.update(hashes)
        else:
            losers.add(row["ref"])
    return losers


def source(given: Iterable[str], witness: int = 2) -> str:
    """The rows in `$1`. Only the inputs in `given` are named, since the server sets each one up every time."""
    columns = ", ".join(f"{name} {_INPUTS[name]}" for name in sorted(given))
    rows = f"json_to_recordset($1::json) AS r({columns})"
    return f"(SELECT *, clock_timestamp() AS now FROM {rows} WHERE {is_kept(witness)}) r"


def value(name: str, given: frozenset[str]) -> str:
    if name not in given:
        return f"NULL::{TYPES.get(name) or _INPUTS[name]}"
    return f"r.now + r.{name} * interval '1s'" if name in TIMES else f"r.{name}"


def guards(given: frozenset[str], call: str) -> str:
    """What a transition asks for besides the version. `call` is the alias that has its tool and window."""
    each = {
        "policy": "r.policy = (SELECT version FROM executor.policy_version)",
        "intents": "NOT EXISTS (SELECT FROM executor.intents i WHERE i.hash = ANY(r.intents))",
        "if_overdue": "j.due_at <= r.now",
        "if_first": none_in_the_way(
            f"coalesce({value('explicit_digest', given)}, {value('arguments_digest', given)})",
            f"{call}.tool",
            value("intent_window", given) if call == "r" else f"{call}.intent_window",
        ),
    }
    return " AND ".join(["true", *(f"(r.{name} IS NULL OR {guard})" for name, guard in each.items() if name in given)])


def _stage(status: Status) -> str:
    return "open" if status in OPEN else "unknown" if status is S.UNKNOWN else "settled"


@cache
def _statement(overrides_failed: bool, stage: str, given: frozenset[str]) -> str:
    """An open call changes in `jobs` alone. An ending goes to `calls`, and the job goes unless it is `unknown`.

    `r` is the inputs, `c` the row in `calls`, and `j` the row that has the version. That is the job, except for a late
    success after `failed`, when there is no job any more.
    """

    def new(name: str, old: str) -> str:
        if name in _CLEARED:
            return value(name, given)
        return f"coalesce({value(name, given)}, {old}.{name})" if name in given else f"{old}.{name}"

    written = sorted((given | set(_CLEARED)) - {"ref"})
    where = f"{same_call('j', 'r')} AND j.version = r.seen AND {guards(given, 'j')}"
    carried = ["status", "attempts"] if stage == "open" else CARRIED_OVER
    passed = ", ".join(["r.*", *(f"{new(name, 'j')} AS new_{name}" for name in carried)])
    if overrides_failed:
        job = f"SELECT {passed} FROM {source(given)}, executor.calls j WHERE {where} FOR UPDATE OF j"
    elif stage == "settled":
        job = f"DELETE FROM executor.jobs j USING {source(given)} WHERE {where} RETURNING {passed}"
    else:
        sets = {name: new(name, "j") for name in written if name in IN_JOBS} | {"reserved_until": "NULL"}
        if "erases" in given:
            sets |= {name: f"CASE WHEN r.erases IS NULL THEN {new(name, 'j')} END" for name in ("raw", "defaults")}
        job = f"UPDATE executor.jobs j SET {_assigned(sets)} FROM {source(given)} WHERE {where} RETURNING {passed}"
    parts = {"moved": job}
    if stage != "open" or "arguments" in given:
        own = ["arguments"] if stage == "open" else [name for name in written if name in IN_CALLS - IN_JOBS]
        sets = {name: new(name, "c") for name in own} | {name: f"r.new_{name}" for name in carried if stage != "open"}
        parts["history"] = f"""UPDATE executor.calls c SET {_assigned(sets)} FROM moved r
            WHERE {same_call("c", "r")} RETURNING c.ref, r.now, c.labels"""
    if "intents" in given:
        parts["taken"] = TAKE_INTENTS.format(intents="intents", source="moved")
    if "frees" in given:
        parts["freed"] = """DELETE FROM executor.intents i USING moved r
            WHERE r.frees AND i.hash = ANY(r.new_intents) AND i.ref = ANY(ARRAY[r.ref])"""
        parts["refunded"] = f"""UPDATE executor.charges h SET expires_at = '-infinity' FROM moved r
            WHERE r.frees AND {same_call("h", "r")}"""
    actor, reason, code, event_code, rule = (
        value(n, given) for n in ("actor", "reason", "code", "event_code", "rule_id")
    )
    parts["audited"] = f"""INSERT INTO executor.events (at, kind, ref, status, actor, attempt, code, reason, rule_id)
        SELECT now, kind, ref, status, {actor}, nullif(new_attempts, 0), coalesce({event_code}, {code}),
            {reason}, {rule} FROM moved r"""
    last = "SELECT * FROM history" if "history" in parts else "SELECT ref, now, NULL FROM moved"
    return f"WITH {', '.join(f'{name} AS ({sql})' for name, sql in parts.items())} {last}"


def _assigned(values: dict[str, str]) -> str:
    return ", ".join(f"{name} = {sql}" for name, sql in values.items())
