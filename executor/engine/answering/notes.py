"""The note that tells a model what a status means for it. Each must be true of every call that can carry it."""

from executor.calls import OVERTAKEN, Status

_NO_EFFECT = "This call had no effect."
_CORRECT_IT = "This call did not run. You may correct it and make it again."
_STILL_WANTED = f"{_NO_EFFECT} You may make it again if it is still wanted."

WAITS_WITH_FIRST = "It repeats a call that was put before a person, and will end as that one does."
PAUSED = "Its tool is paused, so it waits until an operator resumes it."

_BY_STATUS = {
    # An open call may be between two attempts, so none of these three says that it has not started.
    Status.PENDING: "Accepted, and not finished: it may yet succeed, fail or be refused.",
    Status.AWAITING_APPROVAL: "It waits for a person, who may approve or deny it.",
    Status.RUNNING: "Still running.",
    Status.SUCCEEDED: "It succeeded. Do not call again.",
    Status.FAILED: "It had no effect.",
    Status.REJECTED: _CORRECT_IT,
    Status.DENIED: f"{_NO_EFFECT} It is not allowed as things stand.",
    Status.SKIPPED: _NO_EFFECT,
    Status.DUPLICATE: "This call did not run, because it repeats an earlier one.",
    Status.CONFLICT: "This call did not run, and the earlier one is unchanged.",
    Status.UNKNOWN: "It may or may not have happened. Do not call again; say that someone must find out.",
}
_BY_CODE = {
    (Status.FAILED, "tool_busy"): "It had no effect. You may make the call again later.",
    (Status.FAILED, "not_started"): _STILL_WANTED,
    (Status.REJECTED, "unknown_tool"): "This call did not run. Use one of the tools that you were given.",
    (Status.REJECTED, "declined"): "This call did not run.",
    (Status.REJECTED, "foreign_tool"): "This call did not run.",
    (Status.REJECTED, "held_back"): "This call did not run.",
    (Status.REJECTED, "undecidable"): "This call did not run. The fault may be ours rather than the call's.",
    (Status.DENIED, "denied_by_person"): f"{_NO_EFFECT} A person refused it, so do not ask again.",
    (Status.DENIED, "over_budget"): f"{_NO_EFFECT} It may be allowed later, if the budget has room then.",
    (Status.DENIED, "bad_amount"): f"{_NO_EFFECT} You may correct the amount and make it again.",
    (Status.DENIED, "missing_context"): f"{_NO_EFFECT} Only the application can give what is missing.",
    (Status.DENIED, "authorize_failed"): f"{_NO_EFFECT} It may be allowed if you make it again later.",
    (Status.SKIPPED, "start_expired"): _STILL_WANTED,
    (Status.SKIPPED, "approval_expired"): _STILL_WANTED,
    (
        Status.SKIPPED,
        "earlier_call_failed",
    ): f"{_NO_EFFECT} Check the earlier call before you make this one again.",
    (Status.DUPLICATE, OVERTAKEN): (
        "This call did not run, and what the earlier one did may since have been undone. Check before you rely on it."
    ),
}
_BY_FIRST = {
    Status.SUCCEEDED: "This call did not run, because it was done before. Any result here is from then.",
    Status.FAILED: "This call did not run, and the earlier one had no effect. You may make it again.",
    Status.UNKNOWN: (
        "This call did not run, and the earlier one may or may not have happened. "
        "Do not call again; say that someone must find out."
    ),
}


def of_status(status: Status, code: str | None = None) -> str:
    return _BY_CODE.get((status, code or "")) or _BY_STATUS[status]


def of_duplicate(first: Status, code: str, runs_again: bool) -> str:
    """`runs_again` is for a tool whose equal calls ordinarily all run."""
    note = _BY_CODE.get((Status.DUPLICATE, code)) or _BY_FIRST[first]
    return f"{note} Another call would be a new one." if runs_again and first is Status.SUCCEEDED else note


def of_erased(status: Status, code: str | None, reads: bool) -> str:
    if reads and status is Status.SUCCEEDED:
        return "It succeeded, and its result has been erased. Make a new call for a fresh one."
    return of_status(status, code)
