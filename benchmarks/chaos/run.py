"""One run: start everything, release the calls a slice for each fault, let things settle, and ask the judge."""

import json
import math
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psycopg

from benchmarks.chaos import havoc, roles, shop, workload
from benchmarks.chaos.far_side import far_side
from benchmarks.chaos.processes import Child, context
from benchmarks.chaos.servers import servers
from tests.support.servers import wait_until

LEASE_SECONDS = 2
_THREADS = {"submit": 8, "execute": 16}
_SLICES_AHEAD = 1  # of the slowest caller: few, so that the last faults too find work in flight
_STILL_SECONDS = 8 * LEASE_SECONDS  # with no change for this long, what is still open is stuck


def run(directory, *, broker, calls, faults, seed, standby=True, sabotage=None, progress=lambda dealt: None):
    requests = workload.generate(seed, calls)
    with ExitStack() as stack:
        running = stack.enter_context(servers(directory, broker, standby))
        far = stack.enter_context(far_side(directory))
        settings = {"database_url": running.database_url, "broker_url": running.broker_url}
        settings |= {"lease_seconds": LEASE_SECONDS, "retry_seconds": 0.1}
        shop.install(settings)
        setup, released = roles.Setup(far, settings, sabotage), context.RawValue("d", 0)
        lanes = {route: _lanes(requests, route, released) for route in _THREADS}
        cast = [(f"worker-{n}", roles.work, setup) for n in (1, 2, 3)]
        cast += [(route, getattr(roles, route), setup, lanes[route]) for route in lanes]
        children = {part[0]: stack.enter_context(Child(directory, *part)) for part in cast}
        callers = [children[route] for route in lanes]

        def reached(position):
            _check_alive(children.values(), sabotage)
            return all(one.position() >= position for one in lanes.values())

        began = time.monotonic()
        dealer = havoc.Havoc(far, running, children, LEASE_SECONDS)
        for dealt, blow in enumerate(havoc.plan(seed, faults, standby)):
            behind = calls * (dealt - _SLICES_AHEAD) / faults
            wait_until(lambda behind=behind: reached(behind), 600, "the callers")
            victim = dealer.prepare(blow)
            released.value = calls * (dealt + 1) / faults
            dealer.strike(blow, victim)
            progress(dealt + 1)
        released.value = math.inf
        dealer.end()
        wait_until(lambda: reached(math.inf) and all(one.exit_code == 0 for one in callers), 600, "the callers")
        _settle(running.database_url)
        seconds = time.monotonic() - began
        _check_alive(children.values(), sabotage)
        for child in children.values():
            child.kill()
        verdict = far.ask("judge", running.database_url)
    facts = {"broker": broker, "seed": seed, "standby": standby, "sabotage": sabotage, "seconds": round(seconds, 1)}
    passed = not any(verdict["violations"].values())
    return {"passed": passed} | facts | workload.describe(requests) | verdict | {"logged": _logged(children.values())}


def _lanes(requests, route, released):
    own, threads = [request for request in requests if request.route == route], _THREADS[route]
    return roles.Lanes([own[lane::threads] for lane in range(threads)], context.RawArray("q", threads), released)


def _check_alive(children, sabotage):
    for child in children:
        if child.exit_code and sabotage:  # as when a call vanishes under it; the judge should still have its say
            child.start()
        elif child.exit_code:
            raise RuntimeError(f"{child.name} ended by itself:\n{child.log.read_text()[-3000:]}")


def _settle(database_url):
    """Wait until no call is open and reconcilers have had a turn, or until nothing changes any more."""
    seen, since = None, time.monotonic()
    with psycopg.connect(database_url, autocommit=True) as connection:
        while True:
            [(open_,)] = connection.execute("SELECT count(*) FROM executor.calls WHERE finished_at IS NULL")
            if open_ != seen:
                seen, since = open_, time.monotonic()
            if time.monotonic() - since > (_STILL_SECONDS if open_ else LEASE_SECONDS):
                return
            time.sleep(0.25)


def _logged(children):
    """The errors that the processes logged, by name. An outage is expected here; a failed background job is not."""
    errors = Counter()
    for line in (line for child in children for line in child.log.read_text().splitlines()):
        with suppress(ValueError):
            if (entry := json.loads(line))["level"] == "error":
                errors[entry["event"]] += 1
    return dict(errors)
