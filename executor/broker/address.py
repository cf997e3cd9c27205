"""Which broker a URL names, and what went wrong with it, in words that cannot hold a password."""

from typing import Literal
from urllib.parse import urlsplit

from executor.errors import BrokerUnavailable, ConfigurationError, ExecutorError

REJECTED_QUEUE = "executor_rejected"
SILENCE_SECONDS = 5  # after which a connection is given up, since a proxy that has stopped sends no reset

Kind = Literal["pgmq", "redis", "rabbitmq"]

_KINDS: dict[str, Kind] = {"redis": "redis", "rediss": "redis"}
_KINDS |= {"amqp": "rabbitmq", "amqps": "rabbitmq", "pyamqp": "rabbitmq"}
_LOSES = "hands a message over for good as it is read, so a killed worker would lose it"
_REFUSALS = {
    **dict.fromkeys(("sqla", "sqlalchemy", "db", "filesystem", "memory"), _LOSES),
    **dict.fromkeys(("pgmq", "postgres", "postgresql"), "is not needed: PGMQ runs in the ledger's own database"),
}
_CLUSTER = "it is a Redis Cluster, which is not supported"
_UNTRUSTED = "its certificate has expired or is not from a trusted authority"
# Drivers quote pieces of the URL in their errors, so none is quoted. A sign is a class, by name since few drivers are
# imported, and after a colon any words that its text must hold.
_CAUSES = {
    "the user name or password was refused": {"redis.AuthenticationError", "amqp.AccessRefused"},
    "the virtual host is missing or closed to this user": {"amqp.NotAllowed"},
    "permission was denied": {"redis.NoPermissionError", "psycopg.InsufficientPrivilege", "builtins.PermissionError"},
    _CLUSTER: {
        "redis.ClusterError",
        "redis.ClusterCrossSlotError",
        "redis.AskError",
        "redis.ResponseError:cluster mode",
    },
    "it is read-only": {"redis.ReadOnlyError", "psycopg.ReadOnlySqlTransaction"},
    "it has no room for another connection": {
        "psycopg.OperationalError:too many",
        "psycopg.OperationalError:connection slots",
        "redis.ConnectionError:max number of clients",
    },
    "its certificate is for another host name": {"ssl.SSLCertVerificationError:mismatch"},
    _UNTRUSTED: {"ssl.SSLCertVerificationError"},
    "a file that the URL names is missing": {"builtins.FileNotFoundError"},
    "the TLS connection failed": {"ssl.SSLError"},
    "the connection was refused": {"builtins.ConnectionRefusedError"},
    "the host name is unknown": {"socket.gaierror"},
    "it did not answer in time": {
        "builtins.TimeoutError",
        "redis.TimeoutError",
        "psycopg.ConnectionTimeout",
        "executor.Silent",
        "amqp.ConnectionForced:heartbeats",
    },
    "the connection to PostgreSQL failed over its certificate": {"psycopg.OperationalError:certificate"},
    "the connection to PostgreSQL failed": {"psycopg.OperationalError"},  # libpq gives no code for a failure to connect
}
_ADVICE = {
    _CLUSTER: "Use a Redis with cluster mode off, or another broker",
    _UNTRUSTED: "Name a private authority's file with ?ssl_ca_certs=PATH",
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


def explain(error: Exception, url: str | None, *, attached: bool = False) -> ExecutorError:
    """Turn a driver's error into one of ours."""
    if isinstance(error, ExecutorError):
        return error
    texts: dict[str, str] = {}  # by class
    link: BaseException | None = error
    while link:  # drivers wrap the error that tells
        texts |= {f"{kind.__module__.partition('.')[0]}.{kind.__name__}": str(link) for kind in type(link).__mro__}
        link = link.__context__

    def shows(sign: str) -> bool:
        kind, _, words = sign.partition(":")
        return kind in texts and words in texts[kind]

    cause = next((cause for cause, signs in _CAUSES.items() if any(map(shows, signs))), type(error).__name__)
    if attached:
        broker, setting = "The attached Celery application's broker", "its broker_url"
    elif url:
        broker, setting = f"The broker at {urlsplit(url).netloc.rpartition('@')[2]}", "EXECUTOR_BROKER_URL"
    else:
        broker, setting = "PGMQ in the ledger's database", "EXECUTOR_DATABASE_URL"
    advice = _ADVICE.get(cause, "Check that it is running")
    return BrokerUnavailable(f"{broker} cannot be used: {cause}. {advice}, and check {setting}.")
