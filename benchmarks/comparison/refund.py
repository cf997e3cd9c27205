"""The one tool that every contender runs."""

import os
import time
from pathlib import Path

from benchmarks.chaos.processes import die
from tests.support.servers import wait_until

OUTAGES = ("refused", "unanswered")
OUTAGE_SECONDS = 10


def pay(far, job, trouble, key):
    """`key` is passed downstream if given. `trouble` names what goes wrong, the first time that it can."""
    die_once(job, trouble, "before")
    if trouble in OUTAGES:
        _meet_outage(far, job, trouble, key)
    receipt = far.ask("act", job, f"job {job}", os.getpid(), key)
    die_once(job, trouble, "after")
    if trouble.startswith("silent") and _is_first(job):
        wait_until(Path(f"silenced-{job}").exists, what="the database to fall silent")
    return {"receipt": receipt}


def die_once(job, trouble, here):
    if trouble == here and _is_first(job):
        die()


def mark(job):
    """The name of the file that says that a job has met its trouble, and when."""
    return f"troubled-{job}"


def _meet_outage(far, job, trouble, key):
    """It begins with the job's first request. That one is paid if the provider goes on to leave all unanswered."""
    if _is_first(job) and trouble == "unanswered":
        far.ask("act", job, f"job {job}", os.getpid(), key)
    if time.time() < Path(mark(job)).stat().st_mtime + OUTAGE_SECONDS:
        raise ConnectionRefusedError if trouble == "refused" else TimeoutError


def _is_first(job):
    try:
        Path(mark(job)).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
