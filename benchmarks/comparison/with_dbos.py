"""DBOS as its manual has it: the effect is a step of a queued workflow, and the call's ID is the workflow's.

A restarted process recovers its own unfinished workflows as it launches. Steps are retried for a minute, each second at
the latest, after the errors that make it safe. Connections have libpq's timeouts, set short, and are not pooled, so
that none can fall silent while it is idle.
"""

import threading
from contextlib import contextmanager

from sqlalchemy import NullPool

from benchmarks.comparison.refund import die_once, pay

NAME, DISTRIBUTION = "DBOS", "dbos"
RESULT_BYTES = b"INSERT INTO dbos.operation_outputs"
_RETRIES = {"retries_allowed": True, "interval_seconds": 0.5, "max_interval_seconds": 1, "max_attempts": 60}
_CONNECTION = {
    "connect_timeout": 2,
    "keepalives_idle": 1,
    "keepalives_interval": 1,
    "keepalives_count": 2,
    "tcp_user_timeout": 2000,
}


def work(far, urls, ready):
    from dbos import DBOS

    config = {"name": "comparison", "system_database_url": urls.database, "sys_db_idle_transaction_timeout_sec": 2}
    DBOS(config=config | {"db_engine_kwargs": {"connect_args": dict(_CONNECTION), "poolclass": NullPool}})

    @DBOS.step(**_RETRIES, should_retry=lambda error: isinstance(error, ConnectionRefusedError))
    def step(job, trouble):
        return pay(far, job, trouble, None)

    @DBOS.step(**_RETRIES)
    def keyed_step(job, trouble, key):
        return pay(far, job, trouble, key)

    @DBOS.workflow(name="refund")
    def refund(job, cents, trouble, keyed):
        result = keyed_step(job, trouble, DBOS.workflow_id) if keyed else step(job, trouble)
        die_once(job, trouble, "stored")
        return result

    DBOS.launch()
    DBOS.register_queue("refunds", polling_interval_sec=0.1)
    ready.touch()
    threading.Event().wait()


@contextmanager
def caller(urls):
    from dbos import DBOSClient

    def ask(call_id, *arguments):
        options = {"queue_name": "refunds", "workflow_name": "refund", "workflow_id": call_id}
        handle = client.enqueue(options, *arguments)
        try:
            return "succeeded", handle.get_result(polling_interval_sec=0.05)
        except TimeoutError:  # the step's own, which DBOS stored
            return handle.get_status().status.lower(), None

    client = DBOSClient(system_database_url=urls.database, application_name="comparison")
    try:
        yield ask
    finally:
        client.destroy()
