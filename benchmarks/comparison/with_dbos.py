"""DBOS as its manual has it: the effect is a step of a queued workflow, and the call's ID is the workflow's.

A restarted process recovers its own unfinished workflows as it launches.
"""

import threading
from contextlib import contextmanager

from benchmarks.comparison.refund import die_once, pay

NAME, DISTRIBUTION = "DBOS", "dbos"


def work(far, urls, ready):
    from dbos import DBOS

    DBOS(config={"name": "comparison", "system_database_url": urls.database})

    @DBOS.step()
    def step(job, crash, key):
        return pay(far, job, crash, key)

    @DBOS.workflow(name="refund")
    def refund(job, cents, crash, keyed):
        result = step(job, crash, DBOS.workflow_id if keyed else None)
        die_once(job, crash, "stored")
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
        return "succeeded", client.enqueue(options, *arguments).get_result(polling_interval_sec=0.05)

    client = DBOSClient(system_database_url=urls.database, application_name="comparison")
    try:
        yield ask
    finally:
        client.destroy()
