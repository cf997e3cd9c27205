"""What our PGMQ and Redis transports share: a message is leased, and comes back unless it is acknowledged.

They read and write the same queues and envelopes as kombu's own, so any Celery producer can send to them.
"""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from kombu.transport import virtual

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
    def set_aside(self, lease: Lease) -> None:
        """Move the message, as it came, to the queue of rejected ones."""

    @abstractmethod
    def close(self) -> None: ...


class Channel(virtual.Channel):  # type: ignore[misc]
    do_restore = False  # kombu would publish copies, and dump them to a file if that failed

    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._store: Store = connection.store
        self._leases: dict[str, Lease] = {}
        self._renewed = time.monotonic()

    def ensure_queue(self, queue: str) -> None:
        self._store.create(queue)

    def receive(self) -> bool:
        """Deliver what there is room for, and say whether there was anything."""
        room = self.qos.prefetch_count - len(self._leases)
        leases = self._store.take(self._active_queues, room, LEASE_SECONDS) if room > 0 else []
        for lease in leases:
            # A tag of our own: the sender's may be missing or repeated.
            tag = uuid4().hex
            self._leases[tag] = lease
            self.connection._deliver(self._open(lease, tag), lease.queue)
        return bool(leases)

    def keep_alive(self) -> None:
        if time.monotonic() - self._renewed > LEASE_SECONDS / 3:
            self._renewed = time.monotonic()
            self._store.extend(list(self._leases.values()), LEASE_SECONDS)

    def hold(self, message: Any, seconds: float) -> bool:
        """Say whether we may go on holding a message. A lease can be renewed for ever."""
        return True

    def give_back(self) -> None:
        self._store.extend(list(self._leases.values()), 0)

    def set_aside(self, message: Any) -> None:
        self._store.set_aside(self._forget(message.delivery_tag))

    def basic_ack(self, delivery_tag: str, multiple: bool = False) -> None:
        self._store.delete(self._forget(delivery_tag))

    def _put(self, queue: str, message: dict[str, Any], **options: Any) -> None:
        self._store.put(queue, json.dumps(message))

    def _forget(self, tag: str) -> Lease:
        self.qos.ack(tag)
        return self._leases.pop(tag)

    def _open(self, lease: Lease, tag: str) -> dict[str, Any]:
        """Anyone's bytes may be in a queue. What is no envelope is delivered empty, to be set aside like the rest."""
        opened: dict[str, Any] = {"properties": {"delivery_tag": tag}}
        try:
            envelope = json.loads(lease.envelope)
            return opened | {
                "body": self.decode_body(envelope["body"], envelope["properties"].get("body_encoding")),
                "content-type": envelope["content-type"],
                "headers": dict(envelope.get("headers") or {}),
            }
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            return opened


class Transport(virtual.Transport):  # type: ignore[misc]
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

    def drain_events(self, connection: Any, timeout: float) -> None:
        if not any(channel.receive() for channel in self.channels):
            time.sleep(timeout)
            raise TimeoutError

    def close_connection(self, connection: Any) -> None:
        super().close_connection(connection)
        store, self._store = self._store, None
        if store:
            store.close()
