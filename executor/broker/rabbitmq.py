"""Queues in RabbitMQ: kombu's own transport, with the few operations that our other two add."""

import ssl
import time
from typing import Any
from urllib.parse import urlsplit

import kombu
from amqp.exceptions import MessageNacked, NotFound
from kombu.transport import pyamqp

from executor.broker.protocol import REJECTED_QUEUE

# RabbitMQ wants an acknowledgement within 30 minutes, and drops a message after 20 such redeliveries.
LONGEST_HOLD_SECONDS = 600
TIMEOUT_SECONDS = 10


class Channel(pyamqp.Channel):  # type: ignore[misc]
    def ensure_queue(self, queue: str) -> None:
        """Make a quorum queue, unless a producer or an operator has already made one of any type."""
        with self.connection.channel() as probe:  # a failed look closes its channel
            try:
                probe.queue_declare(queue, passive=True)
            except NotFound:
                self.queue_declare(queue, durable=True, auto_delete=False, arguments={"x-queue-type": "quorum"})

    def basic_publish_confirm(self, *args: Any, **options: Any) -> Any:
        """A quorum queue that another client is still making can be seen, but refuses messages for a moment."""
        for pause in (0.02, 0.1, 0.5):
            try:
                return super().basic_publish_confirm(*args, **options)
            except MessageNacked:
                time.sleep(pause)
        return super().basic_publish_confirm(*args, **options)

    def keep_alive(self) -> None:
        self.connection.heartbeat_tick()

    def hold(self, message: Any, seconds: float) -> bool:
        """Say whether we may go on holding a message. If not, a fresh copy has taken its place in the queue."""
        if seconds < LONGEST_HOLD_SECONDS:
            return True
        self._move(message, message.delivery_info["routing_key"], message.delivery_info["exchange"])
        return False

    def give_back(self) -> None:
        """RabbitMQ takes back what is unacknowledged when the connection closes."""

    def set_aside(self, message: Any) -> None:
        self.ensure_queue(REJECTED_QUEUE)
        self._move(message, REJECTED_QUEUE)

    def _move(self, message: Any, routing_key: str, exchange: str = "") -> None:
        headers = dict(message.headers)
        if not message.errors:
            headers.pop("compression", None)  # kombu has already undone it
        copy = self.prepare_message(
            message.body,
            content_type=message.content_type,
            content_encoding=message.content_encoding,
            headers=headers,
            properties={"delivery_mode": 2},
        )
        self.basic_publish(copy, exchange=exchange, routing_key=routing_key, confirm_timeout=TIMEOUT_SECONDS)
        message.ack()


class _Connection(pyamqp.Connection):  # type: ignore[misc]
    Channel = Channel


class Transport(pyamqp.Transport):  # type: ignore[misc]
    Connection = _Connection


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
