"""From the URL that a user gave to the driver's options."""

import re
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from executor.errors import ConfigurationError

# Applied unless the URL says otherwise, so that a server that vanished is noticed in seconds.
_DEFAULTS = {
    "application_name": "executor",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "client_encoding": "UTF8",
}


def options(url: str) -> dict[str, Any]:
    return _DEFAULTS | conninfo_to_dict(url)


def libpq_url(url: str) -> str:
    """Accept SQLAlchemy's spelling too, and refuse what libpq cannot read without quoting it."""
    url = re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", url.strip())
    # An unescaped @ or / in a password puts part of it in another field, which libpq's errors would quote.
    if re.fullmatch(r"postgresql://([^/?@]*@)?[^@?]*(\?.*)?", url):
        with suppress(psycopg.Error, UnicodeError):
            if re.fullmatch("[0-9,]*", str(conninfo_to_dict(url).get("port", ""))):
                return url
        # Past a user's @, nothing can be a piece of the password that has slipped into the query.
        for name in re.findall(r"[?&](\w{1,40})=", url) if re.fullmatch(r"[^?]*@[^@]*", url) else ():
            if name != "ssl" and name.encode() not in {option.keyword for option in psycopg.pq.Conninfo.parse(b"")}:
                raise ConfigurationError(
                    f"EXECUTOR_DATABASE_URL has the parameter `{name}`, which PostgreSQL does not know. Remove it."
                )
    raise ConfigurationError(
        "EXECUTOR_DATABASE_URL is not a PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
        "with any special characters percent-encoded, or `embedded`."
    )
