"""Which broker a URL names, and what went wrong with it, in words that cannot hold a password."""

from typing import Literal
from urllib.parse import urlsplit

from executor.errors import BrokerUnavailable, ConfigurationError, ExecutorError

Kind = Literal["pgmq", "redis", "rabbitmq"]

_KINDS: dict[str, Kind] = {
    "redis": "redis",
    "rediss": "redis",
    "amqp": "rabbitmq",
    "amqps": "rabbitmq",
    "pyamqp": "rabbitmq",
}
_LOSES = "hands a message over for good as it is read, so a killed worker would lose it"
_REFUSALS = {
    **dict.fromkeys(("sqla", "sqlalchemy", "db", "filesystem", "memory"), _LOSES),
    **dict.fromkeys(("pgmq", "postgres", "postgresql"), "is not needed: PGMQ runs in the ledger's own database"),
}
# Drivers quote pieces of the URL in their errors, so we only ever match their text, and never repeat it.
_CAUSES = {
    "the user name or password was refused": ("password", "access_refused", "authentication", "noauth"),
    "the virtual host is missing or closed to this user": ("not_allowed",),
    "the TLS connection failed": ("ssl", "certificate"),
    "the connection was refused": ("refused", "no such file"),
    "the host name is unknown": ("resolve", "name or service", "name resolution", "nodename"),
    "it did not answer in time": ("timeout", "timed out"),
    "permission was denied": ("permission",),
    "the database or role does not exist": ("does not exist",),
}


def broker_kind(url: str | None) -> Kind:
    """Name the broker, or raise `ConfigurationError` with the reason why we cannot use it."""
    if not url:
        return "pgmq"
    scheme = url.partition("://")[0]
    if scheme not in _KINDS:
        reason = _REFUSALS.get(scheme.partition("+")[0], "is not one that we support")
        raise ConfigurationError(
            f"The transport in EXECUTOR_BROKER_URL {reason}. "
            "Use redis://, rediss://, amqp:// or amqps://, or leave it unset for PGMQ."
        )
    try:
        parts = urlsplit(url)
        readable = parts.hostname and parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
    except ValueError:
        readable = False
    if not readable:
        raise ConfigurationError(
            f"EXECUTOR_BROKER_URL is not of the form {scheme}://USER:PASSWORD@HOST:PORT/PATH. "
            "Percent-encode any of / ? # @ [ ] in the password."
        )
    return _KINDS[scheme]


def explain(error: Exception, url: str | None) -> ExecutorError:
    """Turn a driver's error into one of ours."""
    if isinstance(error, ExecutorError):
        return error
    text = f"{type(error).__name__} {error}".lower()
    cause = next((cause for cause, signs in _CAUSES.items() if any(sign in text for sign in signs)), None)
    if url:
        broker, setting = f"The broker at {urlsplit(url).netloc.rpartition('@')[2]}", "EXECUTOR_BROKER_URL"
    else:
        broker, setting = "PGMQ in the ledger's database", "EXECUTOR_DATABASE_URL"
    return BrokerUnavailable(
        f"{broker} cannot be used: {cause or type(error).__name__}. Check that it is running, and check {setting}."
    )
