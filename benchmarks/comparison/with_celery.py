"""Plain Celery on Redis, with late acks and its own guard against redelivery. The call's ID is the task's."""

import time
from contextlib import contextmanager

from celery import Celery, signals
from redis import Redis

from benchmarks.comparison.refund import OUTAGES, die_once, pay
from tests.support.servers import wait_until

NAME, DISTRIBUTION = "Celery, late acks", "celery"
RESULT_BYTES = None  # it has no database


def _app(urls):
    app = Celery("comparison", broker=urls.redis, backend=urls.redis, set_as_current=False)
    app.conf.update(
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        worker_prefetch_multiplier=1,
        worker_deduplicate_successful_tasks=True,
        # A dead worker's message comes back in seconds instead of an hour.
        broker_transport_options={
            "visibility_timeout": 2,
            "unacked_restore_interval": 1,
            "unacked_restore_throttle": 1,
        },
    )
    return app


def work(far, urls, ready):
    app = _app(urls)
    app.set_default()

    @app.task(name="refund", bind=True)
    def refund(task, job, cents, trouble, keyed):
        safe_to_retry = (ConnectionRefusedError, TimeoutError) if keyed else ConnectionRefusedError
        try:
            return pay(far, job, trouble, task.request.id if keyed else None)
        except safe_to_retry as error:
            raise task.retry(exc=error, countdown=1, max_retries=60) from None

    @signals.task_postrun.connect
    def after_storing_the_result(args, **_):
        die_once(args[0], args[2], "stored")

    ready.touch()
    app.WorkController(pool_cls="solo", without_mingle=True, without_gossip=True).start()


@contextmanager
def caller(urls):
    def ask(call_id, job, cents, trouble, keyed):
        sent = app.send_task("refund", (job, cents, trouble, keyed), task_id=call_id)
        if trouble in OUTAGES:  # timed, and sent once
            wait_until(sent.ready, 60, "Celery's result")
        else:  # a result under this ID may be an earlier delivery's, so first let this message be acknowledged
            wait_until(drained, 60, "Celery's queue to drain")
        stored = app.backend.get_task_meta(call_id, cache=False)
        return "succeeded" if stored["status"] == "SUCCESS" else stored["status"].lower(), stored["result"]

    def drained():
        for _ in range(10):  # for a moment, a message is neither queued nor listed as unacknowledged
            if redis.exists("celery", "unacked"):
                return False
            time.sleep(0.05)
        return True

    with _app(urls) as app, Redis.from_url(urls.redis) as redis:
        yield ask
