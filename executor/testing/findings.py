"""What each trial of a tool came to, and what that says about the tool's declaration."""

from dataclasses import dataclass, field
from typing import Any

from executor.calls import Effect, Outcome, Status
from executor.tools import Tool

_EXTERNAL = 'or declare effect="external"'
_REPEATED = {
    Effect.IDEMPOTENT: (
        'It is declared effect="idempotent", but a second attempt with the same key had its effect again. '
        f"Pass ctx.idempotency_key to a far side that deduplicates on it, {_EXTERNAL}."
    ),
    Effect.TRANSACTIONAL: (
        'It is declared effect="transactional", but an effect outlived its rolled-back transaction. '
        f"Write only through ctx.db, {_EXTERNAL}."
    ),
}
_WROTE = 'It is declared effect="read", but it had an effect, which a retry would repeat. Declare another effect class.'
_INVENTED = "The reconciler reported a success, but nothing had happened. Return None unless the far side has it."
_DENIED = "The reconciler reported a failure, but the effect had happened. Look for it by what the tool sent."
_MISSED = (
    "The effect happened, but the reconciler did not find it: it returned None or raised. "
    "Look for it by what the tool sent, such as ctx.idempotency_key."
)
_UNSEEN = (
    "A process ran the tool and died, and effects() saw nothing. "
    "Keep the far side where every process can reach it, such as a file, a database or a server, not in memory."
)
HASTY = (
    'The reconciler took "not found" for a failure, and the first request then arrived and had its effect. '
    "Return None when nothing is found; raise ToolError only if the effect can never happen."
)


@dataclass(frozen=True, slots=True)
class Trial:
    name: str
    status: Status
    effects: int
    fault: str | None = None


@dataclass(slots=True)
class Report:
    """Every trial of one tool. Printed, it is a table followed by the faults."""

    tool: str
    effect: Effect
    trials: list[Trial] = field(default_factory=list)

    @property
    def faults(self) -> list[str]:
        return list(dict.fromkeys(trial.fault for trial in self.trials if trial.fault))

    def __str__(self) -> str:
        faults, width = self.faults, max(len(trial.name) for trial in self.trials)
        lines = [f"{self.tool} ({self.effect}) {'failed' if faults else 'passed'} its check."]
        lines += [f"[{number}] {fault}" for number, fault in enumerate(faults, 1)]
        lines += ["", f"{'trial':{width}}  {'status':10} effects"]
        for trial in self.trials:
            mark = f"  [{faults.index(trial.fault) + 1}]" if trial.fault else ""
            lines.append(f"{trial.name:{width}}  {trial.status:10} {trial.effects}{mark}")
        return "\n".join(lines)


class ToolCheckFailed(AssertionError):
    """A tool broke what it declares, or could not be checked."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def without_crash(tool: Tool[Any, Any], outcome: Outcome, effects: int, expected: int) -> str | None:
    """The fault, if any, in a trial where the tool should have had `expected` effects and nothing went wrong."""
    if tool.effect is Effect.READ and effects:
        return _WROTE
    if outcome.status is not Status.SUCCEEDED:
        why = f" ({outcome.error.message})" if outcome.error else ""
        return f"The call is {outcome.status}{why}, so it cannot be checked. Give each trial arguments that succeed."
    if tool.effect is not Effect.READ and effects != expected:
        return (
            f"effects() rose by {effects}, not {expected}. "
            "It must rise by one for each call that succeeds, and arguments(n) must differ for each n."
        )
    return None


def after_crash(tool: Tool[Any, Any], outcome: Outcome, effects: int, *, ran: bool, reconciled: bool) -> str | None:
    """The fault, if any, once a crash is recovered. `ran` says that the dead process had run the tool."""
    status = outcome.status
    if tool.effect is Effect.READ:
        return _WROTE if effects else None
    if ran and not effects and (tool.effect is not Effect.TRANSACTIONAL or status is Status.SUCCEEDED):
        return _UNSEEN
    if reconciled and effects != (status is Status.SUCCEEDED) and effects <= 1:
        return _DENIED if effects else _INVENTED
    if effects > (status is not Status.FAILED) and tool.effect in _REPEATED:
        return _REPEATED[tool.effect]
    if status is Status.UNKNOWN and effects <= 1:
        return _MISSED if effects and tool.reconciler else None
    return None if status is Status.FAILED and not effects else without_crash(tool, outcome, effects, 1)
