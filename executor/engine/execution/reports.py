"""Reading what a tool returned or raised. Everything is redacted here, before it goes anywhere else."""

import json
from contextlib import suppress
from typing import Any

from executor.engine.answering.answers import TRUNCATED
from executor.engine.answering.endings import NOT_STARTED, Kind, Report
from executor.engine.execution.invoke import Invocation, NotStarted, Overran
from executor.errors import Retry, ToolError, Unknown
from executor.ledger.calls.tool_transaction import LedgerTrouble, TransactionEnded
from executor.redaction import Redactor, storable
from executor.telemetry.logs import describe_exception, log
from executor.tools.lazy import find_lazy

_SMALL = 8192  # characters, or their worth in items
_LONGEST_MESSAGE = 8192
_LONGEST_RETRY = 366 * 86400.0
_DATABASE_FAILED = "Its transaction could not be completed, so none of its writes was kept."


def is_small(value: Any) -> bool:
    """Whether it is plain data that takes next to no time to redact."""
    parts, room = [value], _SMALL
    while parts and room > 0:
        part = parts.pop()
        if type(part) not in (dict, list, str, int, float, bool, type(None)):
            return False
        room -= len(part) if type(part) is str else 32 * len(part) if type(part) in (dict, list) else 0
        if room > 0 and type(part) in (dict, list):
            parts += [*part, *part.values()] if type(part) is dict else part
    return room > 0


def report(invocation: Invocation, value: Any, error: BaseException | None) -> Report:
    found = _read(invocation, value, error)
    if isinstance(error, ToolError | Unknown | None):
        with suppress(Exception):  # the tool may have left anything in its context
            secrets = invocation.secrets()
            if secrets and found.kind is not Kind.HAPPENED:
                return found._replace(text=secrets.hide(found.text))
            if secrets and secrets.may_be_in(found.text):
                again = _read(invocation, secrets.hide(json.loads(found.text)), None)
                return again._replace(code=again.code or found.code)
    return found


def _read(invocation: Invocation, value: Any, error: BaseException | None) -> Report:
    engine = invocation.engine
    redactor = engine.catalog.redactor_for(invocation.tool.name)
    match error:
        case None:
            return result(value, redactor, engine.settings.max_result_bytes)
        case ToolError():
            return Report(Kind.REFUSED, "tool_error", _message(error, redactor) or "The tool refused.")
        case Unknown():
            return Report(Kind.UNSURE, "tool_unsure", _message(error, redactor) or "The tool cannot tell.")
        case Retry(after=after):
            seconds = min(after, _LONGEST_RETRY) if isinstance(after, int | float) and after >= 0 else None
            return Report(
                Kind.POSTPONED,
                "tool_busy",
                "The tool asked to be tried again later.",
                seconds,
                invocation.tool.retry_for or 0,
            )
        case NotStarted():
            return NOT_STARTED
        case LedgerTrouble(cause=cause, had_begun=had_begun):
            log().warning("attempt_handed_back", reference=invocation.record.ref, **describe_exception(cause))
            return Report(Kind.INTERRUPTED if had_begun else Kind.NOT_STARTED, cause.code, _DATABASE_FAILED)
        case Overran():
            return Report(Kind.UNSURE, "timeout", f"The tool did not answer within {invocation.timeout:g} seconds.")
        case TransactionEnded():
            message = "The tool committed or rolled back its transaction, so none of its writes was kept."
            return Report(Kind.REFUSED, "commit_forbidden", message)
    log().warning(
        "tool_raised", reference=invocation.record.ref, tool=invocation.tool.name, **describe_exception(error)
    )
    return Report(Kind.UNSURE, "tool_exception", f"The tool raised {type(error).__name__}.")


def result(value: Any, redactor: Redactor, limit: int) -> Report:
    if kind := find_lazy(value):
        message = f"The result holds a lazy value ({redactor.text(kind)}), so some of its work may not have been done."
        return Report(Kind.UNSURE, "tool_exception", message)
    text, cut = storable(value, redactor, limit)
    return Report(Kind.HAPPENED, TRUNCATED if cut else None, text)


def _message(error: BaseException, redactor: Redactor) -> str:
    try:
        if len(error.args) == 1 and not isinstance(error.args[0], str):  # such as a provider's error body
            return storable(error.args[0], redactor, _LONGEST_MESSAGE)[0]
        return redactor.text(str(error))[:_LONGEST_MESSAGE]
    except Exception:  # its own `__str__` is broken
        return ""
