"""One run: start everything, release the calls a slice for each fault, let things settle, and ask the judge."""

import math
import time
from contextlib import ExitStack

import psycopg

from benchmarks.chaos import havoc, logs, roles, shop, workload
from benchmarks.chaos.far_side import far_side
from benchmarks.chaos.pacing import Pacer
from benchmarks.chaos.processes import Child, context
from benchmarks.chaos.proxy import Proxy
from benchmarks.chaos.servers import servers
from tests.support.servers import wait_until

LEASE_SECONDS = 2
_THREADS = {"submit": 8, "execute": 16}
_SLICES_AHEAD = 1  # of the slowest caller: few, so that the last faults too find work in flight
_SLICE_SECONDS = 1.25  # at least, so that a short run's faults come no closer than a full run's
_SILENT_LEASES = 10
_STILL_SECONDS = 8 * LEASE_SECONDS  # with no change for this long, what is still open is stuck
_WORKERS = ("worker-1", "worker-2", "worker-3")


def run(
    directory,
    *,
    broker,
    calls,
    faults,
    seed,
    standby=True,
    pgbouncer=False,
    only=None,
    sabotage=None,
    progress=lambda dealt: None,
):
    requests = workload.generate(seed, calls)
    with ExitStack() as stack:
        running = stack.enter_context(servers(directory, broker, standby, pgbouncer))
        far = stack.enter_context(far_side(directory))
        settings = {"database_url": running.pooled_url or running.database_url, "broker_url": running.broker_url}
        settings |= {"lease_seconds": LEASE_SECONDS, "retry_seconds": 0.1}
        shop.install(settings)
        pacer = stack.enter_context(Pacer(running.database_url))
        lanes = {route: _lanes(requests, route, pacer.gate) for route in _THREADS}
        cast = dict.fromkeys(_WORKERS, (roles.work,)) | {
            route: (getattr(roles, route), lanes[route]) for route in lanes
        }
        proxies, children = {}, {}
        for name, (role, *more) in cast.items():
            proxies[name] = stack.enter_context(Proxy(settings["database_url"], _SILENT_LEASES * LEASE_SECONDS))
            setup = roles.Setup(far, settings | {"database_url": proxies[name].url}, sabotage)
            children[name] = stack.enter_context(Child(directory, name, role, setup, *more))
        callers = [children[route] for route in lanes]

        def reached(position):
            _check_alive(children.values(), sabotage)
            return all(one.position() >= position for one in lanes.values())

        wait_until(lambda: reached(0) and _workers(running.database_url) >= len(_WORKERS), 120, "the workers")
        began = time.monotonic()
        dealer = havoc.Havoc(far, running, children, proxies, LEASE_SECONDS)
        for dealt, blow in enumerate(havoc.plan(seed, faults, standby, only)):
            pacer.finish()
            behind = calls * (dealt - _SLICES_AHEAD) / faults
            wait_until(lambda behind=behind: reached(behind), 600, "the callers")
            victim = dealer.prepare(blow)
            lasts = blow.leases * LEASE_SECONDS if blow.kind == "full" else 0  # calls must come for as long as it does
            pacer.release(calls * (dealt + 1) / faults, max(lasts, _SLICE_SECONDS))
            dealer.strike(blow, victim)
            progress(dealt + 1)
        pacer.release(calls, _SLICE_SECONDS)
        pacer.finish()
        dealer.end()
        wait_until(lambda: reached(math.inf) and all(one.exit_code == 0 for one in callers), 600, "the callers")
        _settle(running.database_url, far)
        seconds = time.monotonic() - began
        _check_alive(children.values(), sabotage)
        for child in children.values():
            child.kill()
        verdict = far.ask("judge", running.database_url, LEASE_SECONDS)
    facts = {"broker": broker, "seed": seed, "standby": standby, "pgbouncer": pgbouncer, "sabotage": sabotage}
    report = facts | {"seconds": round(seconds, 1)} | workload.describe(requests) | verdict
    report |= logs.errors(children.values())
    held = report["holds"] or "commits_lost" in report["logged"]  # no fault here loses a commit that was confirmed
    return {"passed": not (held or any(verdict["violations"].values()))} | report


def _workers(database_url):
    with psycopg.connect(database_url) as connection:
        return connection.execute("SELECT count(*) FROM executor.workers").fetchone()[0]


def _lanes(requests, route, gate):
    own, threads = [request for request in requests if request.route == route], _THREADS[route]
    return roles.Lanes([own[lane::threads] for lane in range(threads)], context.RawArray("q", threads), gate)


def _check_alive(children, sabotage):
    for child in children:
        if child.exit_code and sabotage:  # as when a call vanishes under it; the judge should still have its say
            child.start()
        elif child.exit_code:
            raise RuntimeError(f"{child.name} ended by itself:\n{child.log.read_text()[-3000:]}")


def _settle(database_url, far):
    """Wait until no call is open or left `unknown` by an outage and reconcilers have had a turn, or all is still."""
    unsettled = "SELECT count(*) FROM executor.jobs WHERE status <> 'unknown' OR (tool = 'charge' AND ref = ANY(%s))"
    seen, since = None, time.monotonic()
    with psycopg.connect(database_url, autocommit=True) as connection:
        while True:
            [(open_,)] = connection.execute(unsettled, [far.ask("met_outage")])
            if open_ != seen:
                seen, since = open_, time.monotonic()
            if time.monotonic() - since > (_STILL_SECONDS if open_ else LEASE_SECONDS):
                return
            time.sleep(0.25)
