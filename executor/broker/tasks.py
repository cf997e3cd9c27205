"""Our two Celery tasks. A message of `executor.execute` is the only copy of its request, so it is never dropped."""

import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import kombu
from celery import Celery, Task
from celery.concurrency import thread
from celery.exceptions import Reject, SoftTimeLimitExceeded
from celery.worker.request import Request

from executor.broker import leased
from executor.broker.address import REJECTED_QUEUE, SILENCE_SECONDS
from executor.broker.application import WAKE, ensure_queue, open_connection
from executor.calls import DEFAULT_QUEUE
from executor.errors import ExecutorError, InvalidRequest, InvalidResponse
from executor.telemetry.logs import log

EXECUTE = "executor.execute"
RETRY_SECONDS = 1.0
_REPORT_SECONDS = 60
_BAD_VALUE = ("22", "54")  # the SQLSTATE classes that blame what was sent, which no wait can cure
# Whatever the producer asked for, Celery shows no arguments, stores no result and takes no time limit from it.
_OUR_HEADERS = {"argsrepr": "-", "kwargsrepr": "-", "ignore_result": True, "timelimit": None}


def register(app: Celery, on_wake: Callable[[], None], on_execute: Callable[[dict[str, Any]], None]) -> None:
    def wake(**from_older_versions: Any) -> None:
        on_wake()

    def execute(**kwargs: Any) -> None:
        try:
            return on_execute(kwargs)
        except ExecutorError as error:
            state = getattr(error.__context__, "sqlstate", None) or ""
            unusable = isinstance(error, InvalidRequest | InvalidResponse) or state.startswith(_BAD_VALUE)
            refusal = Reject(f"{error.code}: {error.message}", requeue=not unusable)
        except Exception as error:
            refusal = Reject(f"it raised {type(error).__name__}", requeue=isinstance(error, SoftTimeLimitExceeded))
        raise refusal  # out here it has no context, whose text Celery would log and which may quote the payload

    app.task(name=WAKE, base=_Task, shared=False)(wake)
    app.task(name=EXECUTE, base=_Task, shared=False)(execute)


class _Unusable(Exception):
    """The text says why, and quotes nothing from the message."""


class _Hidden(dict[str, Any]):
    def __repr__(self) -> str:
        """Celery's debug logs show what it hands to its pool."""
        return "{...}"


class _PlainMessage(kombu.Message):  # type: ignore[misc]
    def __init__(self, message: Any) -> None:
        super().__init__(message.body, content_type=message.content_type, delivery_info=message.delivery_info)
        self.headers = message.headers  # but not its properties, which repeat the arguments

    @cached_property
    def payload(self) -> Any:
        """kombu's own JSON converts, or fails on, any object whose keys are __type__ and __value__."""
        if self.content_type == "application/json":
            with suppress(TypeError, ValueError, RecursionError):
                return json.loads(self.body, object_hook=_Hidden)
        raise _Unusable("its body is not JSON")


class _Request(Request):  # type: ignore[misc]
    def __init__(self, message: Any, *, body: Any, headers: dict[str, Any], decoded: bool, **options: Any) -> None:
        body = args, kwargs, sequel = body if decoded else message.payload
        if args or not isinstance(kwargs, dict):
            raise _Unusable("it has positional arguments; send kwargs only")
        headers = {"id": "-", **headers, **_OUR_HEADERS}
        # Running such a task at once, or without its sequel, would not be what its sender asked for.
        for option in ("eta", "callbacks", "errbacks", "chain", "chord"):
            if headers.get(option) or (sequel or {}).get(option):
                raise _Unusable(f"it uses Celery's {option}, which {EXECUTE} does not support")
        super().__init__(message, body=body, headers=headers, decoded=True, **options)
        if self.expires and self.expires <= datetime.now(UTC):
            raise _Unusable("it has expired")

    def maybe_expire(self) -> None:
        """It came in time. Celery would drop one that then expired while it waited for the pool."""

    def info(self, safe: bool = False) -> Any:
        """`celery inspect` would show the arguments."""
        return super().info(safe=True)

    def on_failure(self, exc_info: Any, *args: Any, **options: Any) -> None:
        error = getattr(exc_info.exception, "exc", exc_info.exception)
        if isinstance(error, Reject):
            self.on_reject: Callable[..., None] = partial(self.on_reject, reason=error.reason)
        super().on_failure(exc_info, *args, **options)


class _Task(Task):  # type: ignore[misc]
    """Each option is set here, so that none comes from the settings of a team's application."""

    Request = _Request
    acks_late = reject_on_worker_lost = ignore_result = True
    acks_on_failure_or_timeout = acks_on_failure = acks_on_timeout = retry_on_worker_lost = False
    store_errors_even_if_ignored = False
    rate_limit = 0

    def start_strategy(self, app: Celery, consumer: Any, **options: Any) -> Callable[..., None]:
        """Celery's own strategy, except that a rejected message is moved: a broker may drop one, or keep count."""
        handle = super().start_strategy(app, consumer, **options)
        connection, report_at = consumer.connection, 0.0

        def reject(message: Any, logger: Any, errors: Any, requeue: bool, reason: str = "it did not finish") -> None:
            nonlocal report_at
            if not requeue:
                move(consumer, connection, message, REJECTED_QUEUE, reason)
                return
            if time.monotonic() > report_at:
                report_at = time.monotonic() + _REPORT_SECONDS
                log().warning("messages_held", reason=reason)
            queue = message.delivery_info.get("routing_key")
            _move_later(consumer, connection, message, queue if queue in app.amqp.queues else DEFAULT_QUEUE, reason)

        def receive(message: Any, body: Any, ack: Any, _: Any, callbacks: Any) -> None:
            if self.name == WAKE and isinstance(consumer.pool, thread.TaskPool):
                self.run()  # the runner is in this process, so there is no need to wait behind slow tasks
                message.ack()
                return
            plain, rejected = _PlainMessage(message), partial(consumer.call_soon, reject, message)
            try:
                handle(plain, body and plain.payload, ack, rejected, callbacks)
            except Exception as error:
                reason = str(error) if isinstance(error, _Unusable) else "it is not a Celery task"
                move(consumer, connection, message, REJECTED_QUEUE, reason)

        return receive


def move(consumer: Any, connection: Any, message: Any, queue: str, reason: str) -> None:
    """Put a message at the back of a queue, and only then acknowledge it. Call this on the consumer's thread."""
    if consumer.connection is not connection:
        return  # the broker delivers it again
    try:
        if isinstance(message.channel, leased.Channel):
            message.channel.move(message, queue)
        else:
            _copy(consumer.app, message, queue)
            message.ack()
    except Exception as error:
        log().warning("message_not_moved", error=type(error).__name__, to=queue)
        _move_later(consumer, connection, message, queue, reason)
        return
    if queue == REJECTED_QUEUE:
        task_id = None
        with suppress(ValueError):  # any other kind of ID may not be safe to log
            task_id = str(uuid.UUID(str(message.headers.get("id"))))
        log().error("message_set_aside", reason=reason, task_id=task_id, kept_in=queue)


def _move_later(consumer: Any, *arguments: Any) -> None:
    consumer.timer.call_after(RETRY_SECONDS, partial(consumer.call_soon, partial(move, consumer, *arguments)))


def _copy(app: Celery, message: Any, queue: str) -> None:
    """On a connection of its own, since a worker's may not ask the broker to confirm what it sends."""
    headers = dict(message.headers)
    if not message.errors:
        headers.pop("compression", None)  # kombu has already undone it
    form = {"content_type": message.content_type or "application/data", "content_encoding": message.content_encoding}
    with open_connection(app) as connection:
        ensure_queue(app, connection, queue)
        connection.Producer().publish(message.body, queue, headers=headers, confirm_timeout=SILENCE_SECONDS, **form)
