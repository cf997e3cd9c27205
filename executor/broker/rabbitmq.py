"""Queues in RabbitMQ, through kombu's own transport."""

import ssl
import time
from typing import Any
from urllib.parse import urlsplit

import kombu
from amqp.exceptions import MessageNacked
from kombu.transport import pyamqp

from executor.broker.address import SILENCE_SECONDS
from executor.broker.polling import Pace


class _Channel(pyamqp.Channel):  # type: ignore[misc]
    def basic_publish_confirm(self, *args: Any, **options: Any) -> Any:
        """A quorum queue that another client is still making can be seen, but refuses messages for a moment."""
        for pause in (0.02, 0.1, 0.5):
            try:
                return super().basic_publish_confirm(*args, **options)
            except MessageNacked:
                time.sleep(pause)
        return super().basic_publish_confirm(*args, **options)


class Transport(Pace, pyamqp.Transport):  # type: ignore[misc]
    class Connection(pyamqp.Connection):  # type: ignore[misc]
        Channel = _Channel

        def drain_events(self, timeout: float | None = None) -> None:
            """Every wait for a reply comes through here, most with no limit."""
            super().drain_events(SILENCE_SECONDS if timeout is None else timeout)

        def collect(self) -> None:
            """Ending TLS politely would wait for the other side, which may be gone."""
            if self._transport and self._transport.sock:
                self._transport.sock.settimeout(0)
            super().collect()

        def connect(self, *args: Any, **options: Any) -> None:
            """`write_timeout` is a socket option, past which TLS only tries again."""
            super().connect(*args, **options)
            self.sock.settimeout(SILENCE_SECONDS)

    def qos_semantics_matches_spec(self, connection: Any) -> bool:
        """Celery then asks for a prefetch for each consumer, the only kind that quorum queues accept."""
        return True

    def drain_events(self, connection: Any, **options: Any) -> None:
        """Celery's blocking loop sends no heartbeats, and no acknowledgements while it waits."""
        connection.heartbeat_tick()
        connection.drain_events(timeout=self.patience())


def connection(url: str, heartbeat: int) -> Any:
    parts = urlsplit(url)
    options = {"confirm_publish": True}
    made = kombu.Connection(url, heartbeat=heartbeat, connect_timeout=SILENCE_SECONDS, transport_options=options)
    made.transport_cls = Transport
    if parts.scheme == "amqps":
        # Left alone, kombu accepts any certificate.
        verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": parts.hostname}
        # It also passes the URL's options on with a prefix that its client does not know.
        given = made.ssl if isinstance(made.ssl, dict) else {}
        made.ssl = verified | {name.removeprefix("ssl_"): value for name, value in given.items()}
        if not made.ssl.pop("check_hostname", True) or made.ssl["cert_reqs"] == ssl.CERT_NONE:
            made.ssl["server_hostname"] = None
        made.port = parts.port or 5671
    return made
