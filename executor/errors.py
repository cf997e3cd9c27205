"""Our own errors, and the three that a tool raises to say what became of its effect."""

from datetime import timedelta


class ExecutorError(Exception):
    """Base of our errors. `code` is stable; the message is for people, and holds no payload or password."""

    code = "executor_error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class ConfigurationError(ExecutorError):
    """A setting is missing, wrong or unsafe."""

    code = "bad_configuration"


class ToolDefinitionError(ExecutorError):
    """A tool was declared in a way that cannot work."""

    code = "bad_tool"


class InvalidRequest(ExecutorError):
    """An argument of one of our own methods is missing or wrong."""

    code = "invalid_request"


class InvalidResponse(ExecutorError):
    """A model's response is unreadable, ambiguous or cut short, so none of it runs."""

    code = "invalid_response"


class LimitExceeded(InvalidResponse):
    """A response is past a limit, so none of it runs."""

    code = "limit_exceeded"


class InvalidArguments(ExecutorError):
    """One call's arguments break its tool's schema. The message names fields and rules, never values."""

    code = "invalid_arguments"


class PolicyError(ExecutorError):
    """A rule or a policy file is wrong, so nothing was changed."""

    code = "bad_policy"


class NotFound(ExecutorError):
    """No call, turn, rule or key has that name."""

    code = "not_found"


class WrongState(ExecutorError):
    """A decision does not fit the call's present status."""

    code = "wrong_state"


class Forbidden(ExecutorError):
    """The actor may not take this decision."""

    code = "forbidden"


class DatabaseUnavailable(ExecutorError):
    """The ledger cannot be reached. Repeating the same request is safe."""

    code = "database_unavailable"


class SchemaMismatch(ExecutorError):
    """The ledger's schema is not the one that this code knows."""

    code = "schema_mismatch"


class BrokerUnavailable(ExecutorError):
    """The broker cannot be reached."""

    code = "broker_unavailable"


class ToolError(Exception):
    """Raised by a tool: the effect did not happen. The model is told why."""


class Retry(Exception):
    """Raised by a tool: the effect did not happen. Try again, `after` so many seconds if given."""

    def __init__(self, after: float | timedelta | None = None) -> None:
        super().__init__()
        self.after = after.total_seconds() if isinstance(after, timedelta) else after


class Unknown(Exception):
    """Raised by a tool: it cannot tell whether the effect happened."""
