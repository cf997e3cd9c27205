"""What our PGMQ and Redis transports share: a message is leased, and comes back unless it is acknowledged.

They read and write the same queues and envelopes as kombu's own, so any Celery producer can send to them.
"""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import uuid4

import kombu
from kombu.transport import virtual

from executor.broker.polling import Pace

LEASE_SECONDS = 10  # how long a killed worker's message stays away; a live worker renews its leases


class Lease(NamedTuple):
    queue: str
    receipt: Any
    envelope: Any


class Store(ABC):
    """One connection to the place where the queues are kept."""

    @abstractmethod
    def create(self, queue: str) -> None: ...

    @abstractmethod
    def put(self, queue: str, envelope: str) -> None: ...

    @abstractmethod
    def take(self, queues: Sequence[str], most: int, seconds: int) -> list[Lease]:
        """Lease up to `most` messages from each queue, oldest first."""

    @abstractmethod
    def extend(self, leases: Sequence[Lease], seconds: int) -> None:
        """Make the leases end so many seconds from now."""

    @abstractmethod
    def delete(self, lease: Lease) -> None: ...

    @abstractmethod
    def move(self, lease: Lease, queue: str) -> None:
        """Put the message, as it came, at the back of a queue."""

    @abstractmethod
    def close(self) -> None: ...


class Channel(virtual.Channel):  # type: ignore[misc]
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._store: Store = connection.store
        self._leases: dict[str, Lease] = {}
        self._callbacks: dict[str, Callable[[Any], None]] = {}
        self._renewed = time.monotonic()

    def receive(self) -> bool:
        """Renew our leases, deliver what there is room for, and say whether there was anything."""
        if time.monotonic() - self._renewed > LEASE_SECONDS / 3:
            self._renewed = time.monotonic()
            self._store.extend(list(self._leases.values()), LEASE_SECONDS)
        room = self.qos.prefetch_count - len(self._leases)
        leases = self._store.take(list(self._callbacks), room, LEASE_SECONDS) if room > 0 else []
        for lease in leases:
            tag = uuid4().hex  # our own: the sender's may be missing or repeated
            self._leases[tag] = lease
            self._callbacks[lease.queue](self.Message(self._open(lease, tag), channel=self))
        return bool(leases)

    def basic_consume(self, queue: str, no_ack: bool, callback: Callable[[Any], None], *_: Any, **__: Any) -> None:
        self._callbacks[queue] = callback

    def basic_ack(self, delivery_tag: str, multiple: bool = False) -> None:
        self._store.delete(self._leases.pop(delivery_tag))

    def move(self, message: Any, queue: str) -> None:
        self._store.move(self._leases[message.delivery_tag], queue)
        del self._leases[message.delivery_tag]

    def queue_declare(self, queue: str, **options: Any) -> None:
        self._store.create(queue)

    def close(self) -> None:
        with suppress(Exception):  # then the leases run out by themselves
            self._store.extend(list(self._leases.values()), 0)
        super().close()

    def _put(self, queue: str, message: dict[str, Any], **options: Any) -> None:
        """kombu leaves this to each transport."""
        self._store.put(queue, json.dumps(message))

    def _open(self, lease: Lease, tag: str) -> dict[str, Any]:
        """Anyone's bytes may be in a queue. What is no envelope is delivered empty, to be set aside like the rest."""
        opened: dict[str, Any] = {"properties": {"delivery_tag": tag, "delivery_info": {"routing_key": lease.queue}}}
        try:
            envelope = json.loads(lease.envelope)
            return opened | {
                "body": self.decode_body(envelope["body"], envelope["properties"].get("body_encoding")),
                "content-type": envelope["content-type"],
                "headers": dict(envelope.get("headers") or {}),
            }
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            return opened


class Transport(Pace, virtual.Transport):  # type: ignore[misc]
    """Takes its store from the transport option `open_store`, so that kombu never sees, or logs, a URL."""

    Channel = Channel
    driver_type = driver_name = "leased"
    _store: Store | None = None

    @property
    def store(self) -> Store:
        # Not `cached_property`: in Python 3.11 its lock would make every connection wait for the slowest.
        if self._store is None:
            self._store = self.client.transport_options["open_store"]()
        return self._store

    def drain_events(self, connection: Any, **options: Any) -> None:
        if not any(channel.receive() for channel in self.channels):
            time.sleep(self.patience())
            raise TimeoutError

    def close_connection(self, connection: Any) -> None:
        super().close_connection(connection)
        self.close_store()

    def close_store(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()


def connection(open_store: Callable[[], Store]) -> Any:
    return kombu.Connection(transport=Transport, transport_options={"open_store": open_store})
