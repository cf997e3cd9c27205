"""What the far side saw, set against what callers were told and what the ledger says. It imports no product code."""

import json
import random
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import psycopg

from benchmarks.chaos.bystanders import DATABASE_AWAY, LIMIT_LEASES, Ask, Delays, Life

OPEN = {"pending", "running", "awaiting_approval"}
VIOLATIONS = (
    "repeated_effects",
    "lost_calls",
    "false_succeeded",
    "false_failed",
    "changed_answers",
    "stuck_calls",
    "unexplained_unknowns",
    "bystanders",
)
READS, EXTERNALS, RECONCILED = {"look"}, {"send", "ship", "refund"}, {"refund"}
IDEMPOTENT, PATIENT = {"charge"}, {"ship"}  # the second has `retry_for`
# A claim that was sent before its process was hit can commit a little later.
_CLAIM_IN_FLIGHT_SECONDS = 1.0
# An event's own time is its statement's, which may have waited long before it committed.
_EVENTS = """
    SELECT *, extract(epoch FROM coalesce(pg_xact_commit_timestamp(xmin), at))::float8 AS committed
    FROM executor.events"""
_LIVES = f"""
    SELECT ref, extract(epoch FROM created_at)::float8, coalesce(ended, 'infinity'),
        coalesce(settled, ended, 'infinity'), tool = ANY(%s), (arguments::json ->> 'job')::int,
        CASE WHEN ordering IS NOT NULL THEN turn_id END, seq, (arguments::json ->> 'account')::int
    FROM executor.calls LEFT JOIN (
        SELECT ref, min(committed) AS ended, min(committed) FILTER (WHERE status <> 'unknown') AS settled
        FROM ({_EVENTS}) e WHERE status::text <> ALL(%s) GROUP BY ref) e USING (ref)"""
_TRAIL = f"""
    SELECT committed, concat_ws(' ', kind, code) FROM ({_EVENTS}) e WHERE ref = %(ref)s
    UNION ALL
    SELECT max(committed), 'earlier ' || o.tool || ' ended'
    FROM executor.calls c JOIN executor.calls o ON o.turn_id = c.turn_id AND o.seq < c.seq
        JOIN ({_EVENTS}) e ON e.ref = o.ref
    WHERE c.ref = %(ref)s AND o.finished_at IS NOT NULL GROUP BY o.ref, o.tool"""


class Word(NamedTuple):
    """What was said of one call, to a caller or in the ledger."""

    ref: str
    tool: str
    job: int
    status: str
    code: str | None = None
    result: Any = None
    related_status: str | None = None


class Fault(NamedTuple):
    kind: str
    pid: int | None  # None when it hit a server
    began: float
    ended: float


class Doubt(NamedTuple):
    """A call that was `unknown` at some time."""

    ref: str
    claimed: float
    declared: float


class Deed(NamedTuple):
    job: int
    receipt: int
    pid: int | None


class Evidence:
    def __init__(self):
        self.effects = Counter()  # by job: a job is one thing that the user wanted done once
        self.deeds = defaultdict(list)  # by reference; reads too
        self.starts = defaultdict(list)  # by reference: (process, time)
        self.takes = defaultdict(list)  # the same, for each time that a process was about to claim it
        self.words = []
        self.asks = []
        self.faults = []
        self.refusals = []  # a process found the connection table full, from then until there was room
        self.locked = defaultdict(list)  # by reference: the faults that locked it
        self.turned_away = {}  # by reference: when it first met the provider's outage
        self._down_until = 0
        self._keys = {}
        self._receipts = 0
        self._visiting = defaultdict(list)
        self._visits = []

    # What tools do

    def read(self, job, ref, pid):
        self._receipts += 1
        self.deeds[ref].append(Deed(job, self._receipts, pid))
        return self._receipts

    def act(self, job, ref, pid, key=None):
        """Have an effect, unless it comes with a key that has had one. Returns its receipt."""
        if key in self._keys:
            return self._keys[key]
        self.effects[job] += 1
        receipt = self.read(job, ref, pid)
        if key is not None:
            self._keys[key] = receipt
        return receipt

    def provide(self, job, ref, pid, key):
        """`act`, or None while the provider is down. Half of the keyed requests then have their effect all the same."""
        if time.time() >= self._down_until:
            return self.act(job, ref, pid, key)
        self.turned_away.setdefault(ref, time.time())
        if key is not None and random.Random(job).random() < 0.5:
            self.act(job, ref, pid, key)
        return None

    def met_outage(self):
        return list(self.turned_away)

    def receipt(self, ref):
        return deeds[0].receipt if (deeds := self.deeds.get(ref)) else None

    def count(self, job):
        return self.effects[job]

    def started(self, ref):
        return len(self.starts[ref])

    # What witnesses say

    def took(self, ref, pid, at):
        self.takes[ref].append((pid, at))

    def began(self, ref, pid, at):
        self.starts[ref].append((pid, at))
        self._visiting[ref, pid].append(at)

    def ended(self, ref, pid, at):
        self._visits.append((pid, self._visiting[ref, pid].pop(), at))

    def told(self, words):
        self.words += map(Word._make, words)

    def asked(self, *fields):
        self.asks.append(Ask(*fields))

    # What the dealer of faults says

    def fault(self, *fields):
        self.faults.append(Fault(*fields))

    def refusal(self, pid, began, ended):
        self.refusals.append(Fault("refusal", pid, began, ended))

    def lock(self, ref, began, ended):
        self.locked[ref].append(Fault("lock", None, began, ended))

    def go_down(self, until):
        self._down_until = max(self._down_until, until)

    # The verdict

    def judge(self, database_url, lease):
        """Once every process has stopped. A transactional tool's effects are the rows that it committed."""
        with psycopg.connect(database_url) as connection:
            for job, ref, receipt in connection.execute("SELECT job, ref, receipt FROM bookings"):
                self.effects[job] += 1
                self.deeds[ref].append(Deed(job, receipt, None))
            calls = connection.execute(
                """SELECT ref, c.tool, (arguments::json ->> 'job')::int, coalesce(c.status, j.status)::text, code,
                       answer, related_status::text
                   FROM executor.calls c LEFT JOIN executor.jobs j USING (ref)"""
            )
            ledger = [
                Word(ref, tool, job, status, code, _result(status, answer), related)
                for ref, tool, job, status, code, answer, related in calls
            ]
            doubts = connection.execute(
                """SELECT ref, extract(epoch FROM min(started_at))::float8, extract(epoch FROM min(at))::float8
                   FROM executor.events e JOIN executor.calls USING (ref) WHERE e.status = 'unknown' GROUP BY ref"""
            )
            requests = connection.execute("SELECT array_agg(ref) FROM executor.calls GROUP BY request_id")
            lives = list(map(Life._make, connection.execute(_LIVES, [list(READS), list(OPEN)])))
            verdict = self.verdict(ledger, list(map(Doubt._make, doubts)), [refs for (refs,) in requests], lives, lease)
            stories = {ref: self._story(ref, connection.execute(_TRAIL, {"ref": ref})) for ref in verdict.pop("cited")}
            holds = [row for (row,) in connection.execute("SELECT to_json(p) FROM executor.pauses p")]
            return verdict | {"stories": stories, "holds": holds}

    def verdict(self, ledger, doubts, requests, lives, lease):
        """`requests` has the references of each request's calls."""
        final = {word.ref: word for word in ledger}
        found = {name: {} for name in VIOLATIONS}
        found["repeated_effects"] = {job: f"job {job}, {n} times" for job, n in self.effects.items() if n > 1}
        for word in [*self.words, *ledger]:
            if violation := self._falsehood(word) or self._fate(word, final.get(word.ref)):
                found[violation][word.ref] = str(word)
        doubted = {doubt.ref for doubt in doubts}
        # No outage is as long as `retry_for`. But a call that was `unknown` has ended, and a late `Retry` settles it.
        gave_up = (word for word in ledger if word.tool in PATIENT and word.code == "tool_busy")
        found["lost_calls"] |= {word.ref: str(word) for word in gave_up if word.ref not in doubted}
        for words in ([final[ref] for ref in refs] for refs in requests):
            if not any(word.ref in doubted or self._stops_its_turn(word, words) for word in words):
                found["lost_calls"] |= {word.ref: str(word) for word in words if word.status == "skipped"}
        for doubt in doubts:
            if not self._explained(doubt, final[doubt.ref]):
                found["unexplained_unknowns"][doubt.ref] = str(final[doubt.ref])
        delays = Delays(lives, self)
        for ref in sorted(delays.seconds, key=delays.seconds.get, reverse=True):
            if delays.seconds[ref] > LIMIT_LEASES * lease:
                found["bystanders"][ref] = f"{delays.seconds[ref]:.1f} s: {final[ref]}"
        return {
            "violations": {name: len(cases) for name, cases in found.items()},
            "examples": {name: list(cases.values())[:3] for name, cases in found.items() if cases},
            "cited": [ref for cases in found.values() for ref in list(cases)[:3] if ref in final],
            "touched": len(delays.touched),
            "untouched_seconds": _spread(delays.seconds.values()),
            "met_outage": len(self.turned_away),
            "refused_connections": len(self.refusals),
            "operations": len(ledger),
            "effects": self.effects.total(),
            "statuses": dict(Counter(word.status for word in ledger).most_common()),
            "ever_unknown": len(doubts),
            "overtaken": sum(word.code == "overtaken" for word in ledger),
            "faults": dict(Counter(fault.kind for fault in self.faults).most_common()),
            "faults_on_running_tools": self._landed(),
        }

    def _falsehood(self, word):
        deeds = self.deeds.get(word.ref, ())
        if word.status == "succeeded":
            true = any(deed.job == word.job and word.result == {"receipt": deed.receipt} for deed in deeds)
            return None if true else "false_succeeded"
        if word.related_status == "succeeded" and not self.effects[word.job]:
            return "false_succeeded"
        denies_effect = word.status not in OPEN and word.status != "unknown"
        return "false_failed" if denies_effect and deeds and word.tool not in READS else None

    def _fate(self, word, final):
        # Every call is valid and allowed, so only an earlier call of its turn may keep one from being tried.
        if final is None or (final.status in ("rejected", "denied", "skipped") and final.code != "earlier_call_failed"):
            return "lost_calls"
        if final.status in OPEN or (final.status == "unknown" and self._could_settle(final)):
            return "stuck_calls"
        if word.status not in OPEN and word.status != "unknown" and word != final:
            return "changed_answers"
        return None

    def _could_settle(self, word):
        if word.tool in IDEMPOTENT:
            return word.ref in self.turned_away
        return word.tool in RECONCILED and self.receipt(word.ref)

    def _stops_its_turn(self, word, request):
        """A repeat of a success does so only if it is overtaken, which takes another job's effect in its request."""
        if word.code == "overtaken":
            return any(self.starts[other.ref] for other in request if other.job != word.job and other.tool not in READS)
        return (word.related_status or word.status) not in ("succeeded", "skipped")

    def _explained(self, doubt, final):
        """A fault must have hit the call, its process or the database, after its claim and before its `unknown`."""
        if final.tool in IDEMPOTENT and self.turned_away.get(doubt.ref, doubt.declared) < doubt.declared:
            return True
        holders = {pid for pid, _ in self.takes[doubt.ref]}
        kinds = {"kill", "freeze", "cut", "silence", "refusal", "lock", *DATABASE_AWAY}
        # Of the locks, only those on its own rows.
        faults = [fault for fault in self.faults if fault.kind != "lock"] + self.locked.get(doubt.ref, [])
        if final.tool in EXTERNALS:
            holders = {deed.pid for deed in self.deeds.get(doubt.ref, ())} or holders
            if final.status == "unknown":
                kinds = {"kill"}  # a holder that lives on must deliver its late word
        return any(
            fault.kind in kinds
            and (fault.pid is None or fault.pid in holders)
            and doubt.claimed <= fault.ended + _CLAIM_IN_FLIGHT_SECONDS
            # A holder can also be killed while it is trying to settle an earlier fault's `unknown`.
            and (fault.began <= doubt.declared or kinds == {"kill"})
            for fault in faults + self.refusals
        )

    def _story(self, ref, events):
        """All that is known of one call, in seconds from its first event, with the faults around it."""
        moments = list(events)
        moments += [(at, f"taken by {pid}") for pid, at in self.takes[ref]]
        moments += [(at, f"started in {pid}") for pid, at in self.starts[ref]]
        moments += [(at, f"{what} {ask.pid}") for ask in self.asks if ref in ask.refs
                    for at, what in ((ask.began, "asked by"), (ask.ended, "back in"))][:6]  # fmt: skip
        if not moments:
            return ""
        first, last = min(moments)[0], max(moments)[0]
        moments += [
            (fault.began, f"{fault.kind.upper()} {fault.pid or 'all'} for {fault.ended - fault.began:.1f} s")
            for fault in self.faults + self.refusals
            if fault.began < last and fault.ended > first - 5
        ]
        return "; ".join(f"{at - first:.2f} {what}" for at, what in sorted(moments))

    def _landed(self):
        """How many faults struck while a tool was running: in the victim, if it was a process."""
        faults = sorted(self.faults, key=lambda fault: fault.began)
        times = [fault.began for fault in faults]
        deaths = {fault.pid: fault.ended for fault in faults if fault.kind == "kill"}
        cut_short = [(pid, at, deaths.get(pid, at)) for (_, pid), open_ in self._visiting.items() for at in open_]
        return len(
            {
                fault
                for pid, began, ended in self._visits + cut_short
                for fault in faults[bisect_left(times, began) : bisect_right(times, ended)]
                if fault.pid in (None, pid)
            }
        )


def _spread(seconds):
    ordered = sorted(seconds) or [0]
    shares = {"median": 0.5, "p99": 0.99, "longest": 1}
    return {name: round(ordered[int(share * (len(ordered) - 1))], 2) for name, share in shares.items()}


def _result(status, answer):
    stored = json.loads(answer or "{}")
    return stored if status == "succeeded" else stored.get("result")
