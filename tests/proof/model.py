"""The life of a call as the manual tells it, in a few plain rules and with no engine code."""

from dataclasses import dataclass, field

MOST_ATTEMPTS = 2
OPEN = ("pending", "awaiting_approval", "running")


@dataclass(eq=False)
class Call:
    effect: str
    job: int
    needs_approval: bool
    status: str = "pending"
    attempts: int = 0
    doubt: bool = False  # an attempt that may have had its effect went unanswered
    unheard: bool = False  # it is `unknown` only because its last lease ran out

    @property
    def intent(self):
        return None if self.effect == "read" else (self.effect, self.job)


@dataclass
class Model:
    holders: dict = field(default_factory=dict)

    def claim(self, call):
        holder = self.holders.get(call.intent, call)
        if holder is call and call.needs_approval:
            call.status = "awaiting_approval"
        elif holder is call:
            self._hold(call)
            call.status, call.attempts = "running", call.attempts + 1
        elif holder.status not in OPEN:
            call.status = "duplicate"

    def approve(self, call):
        call.status, call.needs_approval = "pending", False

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
