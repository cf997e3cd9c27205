"""Which calls a fault touched, and how long the others took. It imports no product code."""

import math
from collections import defaultdict
from typing import NamedTuple

LIMIT_LEASES = 2
DATABASE_AWAY = {"database", "failover", "read_only"}


class Life(NamedTuple):
    """One call's times, and what it shares with the calls that it may have to wait for."""

    ref: str
    stored: float
    ended: float  # when it was first no longer open; infinite if it still is
    settled: float  # later than `ended` if it was `unknown` for a while
    reads: bool = False
    job: int | None = None  # its intent
    turn: str | None = None  # only if the turn is ordered
    place: int = 0  # which orders a turn
    account: int | None = None  # its `serialize_by` value


class Ask(NamedTuple):
    """One `submit`, `wait` or `execute` of a caller."""

    refs: list
    pid: int
    began: float
    ended: float


class Delays:
    """The seconds that count against each call that no fault touched."""

    def __init__(self, lives, evidence):
        """Calls that are left open count as stuck, and are not timed."""
        self._evidence = evidence
        self._away = [(fault.began, fault.ended) for fault in evidence.faults if fault.kind in DATABASE_AWAY]
        self._stops = defaultdict(list)  # by process: when it could not work, through no fault of its own
        for fault in [*evidence.faults, *evidence.refusals]:
            if fault.kind in ("kill", "freeze", "refusal"):
                self._stops[fault.pid].append((fault.began, fault.ended))
        self.touched = {life.ref for life in lives if self._is_touched(life)}
        self.seconds = {}
        self._time_lives(lives)
        self._time_asks()

    def _is_touched(self, life):
        evidence = self._evidence
        if life.ref in evidence.locked or life.ref in evidence.turned_away:
            return True
        return any(
            took <= ended and max(took, began) <= life.settled and not self._passed_on(life.ref, pid, took, began)
            for pid, took in evidence.takes.get(life.ref, ())
            for began, ended in self._stops.get(pid, ())
        )

    def _passed_on(self, ref, pid, took, until):
        return any(other != pid and took < at < until for other, at in self._evidence.starts.get(ref, ()))

    def _time_lives(self, lives):
        """From the asking to the settling, but only from when no touched call stood ahead of it any more."""
        asks = defaultdict(list)
        for ask in self._evidence.asks:
            if not self._overlapping_stops(ask):
                for ref in ask.refs:
                    asks[ref].append(ask)
        # By what they share: the calls that ended so far, each with the time until which it excuses those behind it.
        excuses = defaultdict(list)
        for life in sorted(lives, key=lambda life: (life.ended, life.place)):
            shared = _shared(life)
            until = [time for name in shared for ahead, time in excuses[name] if _waits(life, ahead, name[0])]
            free = life.ended if life.ref in self.touched else max(until, default=-math.inf)
            if free > life.stored:
                for name in shared:
                    excuses[name].append((life, free))
            if life.ref not in self.touched and life.settled < math.inf:
                asked = min([life.stored, *(ask.began for ask in asks[life.ref] if ask.ended >= life.stored)])
                self.seconds[life.ref] = _outside(self._away, max(asked, free), life.settled)

    def _time_asks(self):
        """A caller that is kept waiting is a delay too, though the call may have ended long ago."""
        for ask in self._evidence.asks:
            seconds = _outside([*self._away, *self._overlapping_stops(ask)], ask.began, ask.ended)
            for ref in ask.refs:
                if ref in self.seconds:
                    self.seconds[ref] = max(self.seconds[ref], seconds)

    def _overlapping_stops(self, ask):
        return [
            (began, ended) for began, ended in self._stops.get(ask.pid, ()) if began < ask.ended and ended > ask.began
        ]


def _shared(life):
    names = {"turn": life.turn, "account": life.account, "intent": None if life.reads else life.job}
    return [name for name in names.items() if name[1] is not None]


def _waits(life, ahead, through):
    return through != "turn" or (ahead.place < life.place and not (life.reads and ahead.reads))


def _outside(spans, began, ended):
    """How much of the time from `began` to `ended` lies in none of the spans."""
    seconds = 0
    for start, stop in sorted(span for span in spans if span[0] < ended and span[1] > began):
        seconds += max(start - began, 0)
        began = max(began, stop)
    return seconds + max(ended - began, 0)
