"""The mishaps, and one contender's way through them."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import NamedTuple

from benchmarks.chaos.processes import Child
from benchmarks.chaos.proxy import Proxy
from benchmarks.comparison.refund import OUTAGES, mark
from tests.support.servers import wait_until


class Urls(NamedTuple):
    database: str
    redis: str


class Mishap(NamedTuple):
    asks: list  # of (call ID, cents)
    trouble: str = "never"


class BadDay(NamedTuple):
    trouble: str
    keyed: bool


MISHAPS = {
    "The same call is sent twice": Mishap([("a", 500), ("a", 500)]),
    "Redelivery: killed once the result is stored": Mishap([("a", 500)], "stored"),
    "Killed just after the effect": Mishap([("a", 500)], "after"),
    "Killed just before the effect": Mishap([("a", 500)], "before"),
    "The same ID with other arguments": Mishap([("a", 500), ("a", 900)]),
    "A new ID for the same intent": Mishap([("a", 500), ("b", 500)]),
}
# These last a while, so the time to the last answer is taken too.
BAD_DAYS = {
    "The connection that carries the result falls silent": BadDay("silent write", False),
    "Every open connection falls silent during the tool": BadDay("silent pool", False),
    "The provider refuses connections, no key": BadDay("refused", False),
    "The provider refuses connections, with a key": BadDay("refused", True),
    "The provider pays, then times out, no key": BadDay("unanswered", False),
    "The provider pays, then times out, with a key": BadDay("unanswered", True),
}
SILENT_SECONDS = 30
_jobs = count(1)


def try_all(contender, directory, far, urls):
    """A cell for each mishap, without and with a downstream key, and for each bad day."""
    ready = directory / f"{contender.DISTRIBUTION}.ready"
    with (
        Proxy(urls.database, SILENT_SECONDS) as proxy,
        Child(
            directory, contender.DISTRIBUTION, contender.work, far, urls._replace(database=proxy.url), ready
        ) as worker,
    ):

        def await_(condition, what):
            def restart():
                if worker.exit_code is not None and worker.exit_code >= 0:
                    raise RuntimeError(f"{contender.NAME} ended by itself:\n{worker.log.read_text()[-3000:]}")
                if worker.exit_code:
                    worker.start()

            wait_until(lambda: restart() or condition(), 120, what)

        await_(ready.exists, f"{contender.NAME} to start")
        with contender.caller(urls) as ask:
            cells = [*_try_mishaps(ask, await_, directory), *_try_outages(ask, await_)]
            if contender.RESULT_BYTES:  # which mark the statement that stores a result, in a system that has one
                for trouble, which in (("silent write", contender.RESULT_BYTES), ("silent pool", "all")):
                    cells.append(_try_silence(ask, await_, directory, trouble, partial(proxy.silence, which)))
    return [cell | {"system": contender.NAME} for cell in cells]


def _try_mishaps(ask, await_, directory):
    pool = ThreadPoolExecutor(1)
    for keyed in (False, True):
        for name, mishap in MISHAPS.items():
            job = next(_jobs)
            answers = pool.submit(_ask_each, ask, mishap, job, keyed)
            await_(answers.done, name)
            told = _told(answers.result())
            if mishap.trouble != "never":
                await_((directory / mark(job)).exists, "the planned crash")
            yield {"mishap": name, "keyed": keyed, "job": job, "told": told}


def _try_outages(ask, await_):
    """Side by side, since each mostly waits."""
    names = [name for name, day in BAD_DAYS.items() if day.trouble in OUTAGES]
    pool = ThreadPoolExecutor(len(names))
    cells = [pool.submit(_timed, ask, name, next(_jobs)) for name in names]
    await_(lambda: all(cell.done() for cell in cells), "the provider's outages")
    return [cell.result() for cell in cells]


def _try_silence(ask, await_, directory, trouble, silence):
    [name], job = [name for name, day in BAD_DAYS.items() if day.trouble == trouble], next(_jobs)
    cell = ThreadPoolExecutor(1).submit(_timed, ask, name, job)
    await_((directory / mark(job)).exists, "the refund")
    silence()
    (directory / f"silenced-{job}").touch()
    await_(cell.done, name)
    return cell.result()


def _timed(ask, name, job):
    day, began = BAD_DAYS[name], time.monotonic()
    told = _told([ask(f"call-{job}", job, 500, day.trouble, day.keyed)])
    return {"mishap": name, "keyed": day.keyed, "job": job, "told": told, "seconds": round(time.monotonic() - began, 1)}


def _ask_each(ask, mishap, job, keyed):
    return [ask(f"call-{job}-{call_id}", job, cents, mishap.trouble, keyed) for call_id, cents in mishap.asks]


def _told(answers):
    status, result = answers[-1]
    repeats = status == "succeeded" and len(answers) > 1 and result == answers[0][1]
    return f"`{status}`" + (", the first result" if repeats else "")
