"""The life of a call as the manual tells it, in a few plain rules and with no engine code."""

from dataclasses import dataclass, field

MOST_ATTEMPTS = 2
OPEN = ("pending", "awaiting_approval", "running")


@dataclass(eq=False)
class Call:
    effect: str
    job: int
    needs_approval: bool
    repeatable: bool = False
    status: str = "pending"
    approved: bool = False
    follows: "Call | None" = None  # the equal call that was before a person when this one was looked at
    overtaken_by: set = field(default_factory=set)  # calls that were under way at some time since this one started
    overtaken: bool = False
    attempts: int = 0
    doubt: bool = False  # an attempt that may have had its effect went unanswered
    unheard: bool = False  # it is `unknown` only because its last lease ran out

    @property
    def intent(self):
        return None if self.effect == "read" or self.repeatable else (self.effect, self.job)

    @property
    def may_have_had_effect(self):
        return self.effect != "read" and (self.status in ("running", "succeeded", "unknown") or self.doubt)


@dataclass
class Model:
    holders: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)

    def claim(self, call):
        holder = self.holders.get(call.intent, call)
        equals = [other for other in self.calls if other.job == call.job and other is not call and not call.attempts]
        unknown = [other for other in equals if other.status == "unknown"]
        asked = [one for one in equals if one.status == "awaiting_approval" or (one.approved and one.status in OPEN)]
        if call.follows and call.follows.status in ("denied", "skipped"):
            call.status = call.follows.status
        elif call.follows and call.follows.status != "duplicate":
            self._repeat(call, call.follows)
        elif holder is not call:
            self._repeat(call, holder)
        elif unknown:
            self._repeat(call, unknown[0])
        elif any(other.status == "denied" for other in equals):
            call.status = "denied"
        elif asked and not call.approved:
            call.follows = asked[0]
        elif call.needs_approval and not call.approved:
            call.status, call.follows = "awaiting_approval", None
        else:
            self._hold(call)
            call.status, call.attempts = "running", call.attempts + 1

    def note_change(self, call):
        """After each step, with each call that is open or has just changed."""
        for other in self.calls:
            if other.attempts and other is not call:
                other.overtaken_by.add(call)

    def approve(self, call):
        call.status, call.approved = "pending", True

    def deny(self, call):
        self._without_effect(call, "denied")

    def cancel(self, call):
        self._without_effect(call, "skipped")

    def resolve(self, call, status):
        call.doubt = False
        if status == "succeeded":
            call.status = status
        else:
            self._without_effect(call, status)

    def expire(self, call):
        self._unanswered(call)
        call.unheard = call.status == "unknown"

    def finish(self, call, attempt, ending):
        if call.status != "running" or attempt != call.attempts:
            self._finish_late(call, attempt, ending)
        elif ending == "returns":
            call.status = "succeeded"
        elif ending == "refuses":
            self._without_effect(call, "failed")
        elif ending == "postpones":
            self._again(call)
        else:
            self._unanswered(call)

    def _repeat(self, call, first):
        if first.status not in OPEN:
            since = any(other.may_have_had_effect and other.job != call.job for other in first.overtaken_by)
            between = self.calls[self.calls.index(first) + 1 : self.calls.index(call)]
            since |= any(one.status == "pending" and not one.follows and one.job != call.job for one in between)
            call.status, call.overtaken = "duplicate", first.status == "succeeded" and call.effect != "read" and since

    def _finish_late(self, call, attempt, ending):
        if ending == "returns" and call.effect != "transactional":  # whose late writes are rolled back
            if call.status in (*OPEN, "unknown") or (call.status == "failed" and call.effect != "read"):
                call.status = "succeeded"
                self._hold(call)
        elif ending in ("refuses", "postpones") and call.status == "unknown" and call.unheard:
            alone = attempt == call.attempts and call.effect == "external"  # no other attempt can have had an effect
            if alone:
                self.resolve(call, "failed")

    def _unanswered(self, call):
        call.doubt |= call.effect in ("idempotent", "external")
        self._again(call)

    def _again(self, call):
        if call.attempts < MOST_ATTEMPTS and not (call.effect == "external" and call.doubt):
            call.status = "pending"
        else:
            self._without_effect(call, "failed")

    def _without_effect(self, call, status):
        call.status = "unknown" if call.doubt else status
        if not call.doubt and self.holders.get(call.intent) is call:
            del self.holders[call.intent]

    def _hold(self, call):
        if call.intent:
            self.holders.setdefault(call.intent, call)
