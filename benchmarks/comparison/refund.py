"""The one tool that every contender runs."""

import os
from pathlib import Path

from benchmarks.chaos.processes import die


def pay(far, job, crash, key):
    """`key` is passed downstream if given. `crash` names where the worker dies, the first time that it gets there."""
    die_once(job, crash, "before")
    receipt = far.ask("act", job, f"job {job}", os.getpid(), key)
    die_once(job, crash, "after")
    return {"receipt": receipt}


def die_once(job, crash, here):
    mark = Path(f"died-{job}")
    if crash == here and not mark.exists():
        mark.touch()
        die()
