"""Queues in Redis.

kombu's transport pops a message and records it in two steps, so a kill between them loses it. It also shares that
record with every Celery application in the database, whose long tasks our short timeout would send round again.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from uuid import uuid4

from redis import Redis
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry

from executor.broker.address import SILENCE_SECONDS
from executor.broker.leased import Lease, Store
from executor.calls import DEFAULT_QUEUE

_PRIORITIES = ("", "\x06\x163", "\x06\x166", "\x06\x169")  # the lists into which kombu splits a queue
_NOW = "local time = redis.call('TIME'); local now = time[1] + time[2] / 1e6\n"
# KEYS: deadlines, envelopes, then the queue's lists. ARGV: seconds, how many, a prefix for receipts.
_TAKE = (
    _NOW
    + """
for _, receipt in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now)) do
    local envelope = redis.call('HGET', KEYS[2], receipt)
    if envelope then redis.call('RPUSH', KEYS[3], envelope) end
    redis.call('HDEL', KEYS[2], receipt)
    redis.call('ZREM', KEYS[1], receipt)
end
local taken = {}
for list = 3, #KEYS do
    while #taken < tonumber(ARGV[2]) do
        local envelope = redis.call('RPOP', KEYS[list])
        if not envelope then break end
        local receipt = ARGV[3] .. #taken
        redis.call('HSET', KEYS[2], receipt, envelope)
        redis.call('ZADD', KEYS[1], now + ARGV[1], receipt)
        table.insert(taken, {receipt, envelope})
    end
end
return taken
"""
)
_EXTEND = _NOW + "redis.call('ZADD', KEYS[1], 'XX', now + ARGV[1], ARGV[2])"
# With a third key, the message goes there.
_REMOVE = """
local envelope = KEYS[3] and redis.call('HGET', KEYS[2], ARGV[1])
if envelope then redis.call('LPUSH', KEYS[3], envelope) end
redis.call('HDEL', KEYS[2], ARGV[1])
redis.call('ZREM', KEYS[1], ARGV[1])
"""


class RedisStore(Store):
    def __init__(self, url: str) -> None:
        # Celery's URLs spell this option CERT_REQUIRED, and redis-py's spell it required.
        url = re.sub(r"(?<=ssl_cert_reqs=)CERT_(\w+)", lambda match: match[1].lower(), url)
        self._redis = Redis.from_url(
            url, socket_timeout=SILENCE_SECONDS, socket_connect_timeout=SILENCE_SECONDS, retry=Retry(NoBackoff(), 0)
        )
        self._redis.ping()
        refuse_cluster(self._redis)
        self._take, self._extend, self._remove = map(self._redis.register_script, (_TAKE, _EXTEND, _REMOVE))

    def create(self, queue: str) -> None:
        """A list comes into being with its first message."""

    def put(self, queue: str, envelope: str) -> None:
        self._redis.lpush(queue, envelope)

    def take(self, queues: Sequence[str], most: int, seconds: int) -> list[Lease]:
        return [
            Lease(queue, receipt, envelope)
            for queue in queues
            for receipt, envelope in self._take(
                [*_lease_keys(queue), *(queue + priority for priority in _PRIORITIES)],
                [seconds, most, uuid4().hex],
            )
        ]

    def extend(self, leases: Sequence[Lease], seconds: int) -> None:
        for lease in leases:
            self._extend(_lease_keys(lease.queue), [seconds, lease.receipt])

    def delete(self, lease: Lease) -> None:
        self._remove(_lease_keys(lease.queue), [lease.receipt])

    def move(self, lease: Lease, queue: str) -> None:
        self._remove([*_lease_keys(lease.queue), queue], [lease.receipt])

    def close(self) -> None:
        self._redis.close()


def refuse_cluster(redis: Redis) -> None:
    """A cluster answers a ping, but no command on keys in two slots, as each of our scripts is."""
    with suppress(NoPermissionError):  # a user that may only send
        redis.exists(*_lease_keys(DEFAULT_QUEUE))


def _lease_keys(queue: str) -> list[str]:
    return [f"executor:deadlines:{queue}", f"executor:leased:{queue}"]
