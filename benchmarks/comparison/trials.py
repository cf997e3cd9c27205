"""The mishaps, and one contender's way through them."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

from benchmarks.chaos.processes import Child
from tests.support.servers import wait_until


class Urls(NamedTuple):
    database: str
    redis: str


class Mishap(NamedTuple):
    asks: list  # of (call ID, cents)
    crash: str = "never"


MISHAPS = {
    "The same call is sent twice": Mishap([("a", 500), ("a", 500)]),
    "Redelivery: killed once the result is stored": Mishap([("a", 500)], "stored"),
    "Killed just after the effect": Mishap([("a", 500)], "after"),
    "Killed just before the effect": Mishap([("a", 500)], "before"),
    "The same ID with other arguments": Mishap([("a", 500), ("a", 900)]),
    "A new ID for the same intent": Mishap([("a", 500), ("b", 500)]),
}
_jobs = count(1)


def try_all(contender, directory, far, urls):
    """For each mishap, without and with a downstream key: the effects, and the caller's last answer."""
    ready = directory / f"{contender.DISTRIBUTION}.ready"
    with Child(directory, contender.DISTRIBUTION, contender.work, far, urls, ready) as worker:

        def restart():
            if worker.exit_code is not None and worker.exit_code >= 0:
                raise RuntimeError(f"{contender.NAME} ended by itself:\n{worker.log.read_text()[-3000:]}")
            if worker.exit_code:
                worker.start()

        wait_until(lambda: restart() or ready.exists(), 120, f"{contender.NAME} to start")
        with contender.caller(urls) as ask:
            pool = ThreadPoolExecutor(1)
            for keyed in (False, True):
                for name, mishap in MISHAPS.items():
                    job = next(_jobs)
                    answers = pool.submit(_ask_each, ask, mishap, job, keyed)
                    wait_until(lambda answers=answers: restart() or answers.done(), 120, name)
                    told = _told(answers.result())
                    if mishap.crash != "never":
                        wait_until((directory / f"died-{job}").exists, what="the planned crash")
                    yield {"mishap": name, "keyed": keyed, "system": contender.NAME, "job": job, "told": told}


def _ask_each(ask, mishap, job, keyed):
    return [ask(f"call-{job}-{call_id}", job, cents, mishap.crash, keyed) for call_id, cents in mishap.asks]


def _told(answers):
    status, result = answers[-1]
    repeats = status == "succeeded" and len(answers) > 1 and result == answers[0][1]
    return f"`{status}`" + (", the first result" if repeats else "")
