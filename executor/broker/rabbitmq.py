"""Queues in RabbitMQ, through kombu's own transport."""

import ssl
import time
from typing import Any
from urllib.parse import urlsplit

import kombu
from amqp.exceptions import MessageNacked
from kombu.transport import pyamqp

from executor.broker.polling import Pace

TIMEOUT_SECONDS = 10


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

    def qos_semantics_matches_spec(self, connection: Any) -> bool:
        """Celery then asks for a prefetch for each consumer, the only kind that quorum queues accept."""
        return True

    def drain_events(self, connection: Any, **options: Any) -> None:
        """Celery's blocking loop sends no heartbeats, and no acknowledgements while it waits."""
        connection.heartbeat_tick()
        connection.drain_events(timeout=self.patience())


def connection(url: str, heartbeat: int) -> Any:
    parts = urlsplit(url)
    options = {"confirm_publish": True, "read_timeout": TIMEOUT_SECONDS, "write_timeout": TIMEOUT_SECONDS}
    made = kombu.Connection(url, heartbeat=heartbeat, connect_timeout=5, transport_options=options)
    made.transport_cls = Transport
    if parts.scheme == "amqps":
        # Left alone, kombu accepts any certificate.
        verified = {
            "cert_reqs": ssl.CERT_REQUIRED,
            "server_hostname": parts.hostname,
            "ca_certs": ssl.get_default_verify_paths().cafile,
        }
        made.ssl = verified | (made.ssl if isinstance(made.ssl, dict) else {})
        made.port = parts.port or 5671
    return made
