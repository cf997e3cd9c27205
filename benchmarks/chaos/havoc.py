"""The seeded faults of a run. Each strikes just after its victim starts a tool or has an effect."""

import random
import signal
import threading
import time
from itertools import cycle
from typing import NamedTuple

from benchmarks.chaos import outsiders

# One round of faults. A run starts with one of each kind, so that even a short one has them all.
_ROUND = {"kill": 4, "freeze": 3, "cut": 2, "silence": 2, "lock": 2, "failover": 2}
_ROUND |= dict.fromkeys(["database", "read_only", "full", "provider", "broker"], 1)
KINDS = tuple(_ROUND)
_AT_A_PROCESS = {"kill", "freeze", "cut", "silence", "full"}
# A lock and a full table outlast the two leases that make a bystander, or they could never show one.
_LEASES = {"freeze": (1.4, 2), "lock": (3, 4), "read_only": (1, 2), "full": (2.2, 2.5), "provider": (2, 3)}
_MANNERS = {
    "failover": ("cancel", "terminate", "restart", "crash"),  # how the waits for the standby are ended
    "silence": ("all", "reply", "all", "request"),
    "lock": [(tables, status) for status in ("running", "pending") for tables in ("jobs", "calls", "jobs, calls")],
}
_VICTIMS = {"worker-1": 5, "worker-2": 5, "worker-3": 5, "execute": 3, "submit": 1}
_LONGEST_AIM = 1.0


class Blow(NamedTuple):
    kind: str
    victim: str
    moment: str
    delay: float
    leases: float  # how long it lasts
    manner: object


def plan(seed, faults, standby=True, only=None):
    """`only` keeps some kinds of fault, in their usual proportions."""
    dice = random.Random(f"faults {seed}")
    shares = {kind: share for kind, share in _ROUND.items() if kind in (only or KINDS)}
    kinds = dice.sample(list(shares), len(shares))
    while len(kinds) < faults:
        kinds += dice.sample(list(shares), sum(shares.values()), counts=list(shares.values()))
    if not standby:
        kinds = ["cut" if kind == "failover" else kind for kind in kinds]
    manners = {kind: cycle(ways) for kind, ways in _MANNERS.items()}

    def leases(kind):
        if kind == "database" and dice.random() < 0.2:
            return dice.uniform(1.4, 2)
        return dice.uniform(*_LEASES.get(kind, (0, 0)))

    return [
        Blow(
            kind,
            dice.choices(list(_VICTIMS), list(_VICTIMS.values()))[0],
            dice.choice(["start", "effect"]),
            dice.uniform(0, 0.012),
            leases(kind),
            next(manners[kind]) if kind in manners else None,
        )
        for kind in kinds[:faults]
    ]


class Havoc:
    def __init__(self, far, servers, children, proxies, lease):
        self._far = far
        self._servers = servers
        self._children = children
        self._proxies = proxies
        self._lease = lease
        self._thaws = {}
        self._unlocks = []

    def prepare(self, blow):
        """Wait until the blow can be dealt, and return the process that it will hit."""
        if blow.kind == "broker":
            self._servers.await_broker()
        if blow.kind not in _AT_A_PROCESS:
            return None
        while True:
            awake = [name for name, child in self._children.items() if child.exit_code is None and self._awake(name)]
            workers = [name for name in awake if name.startswith("worker")]
            if len(workers) > (blow.kind == "freeze"):  # one stays awake, to take the others' leases back
                return self._children[blow.victim if blow.victim in awake else workers[0]]
            if not any(thaw.is_alive() for thaw in self._thaws.values()) and len(workers) < 2:
                raise RuntimeError("The workers have ended by themselves.")
            time.sleep(0.01)

    def strike(self, blow, victim):
        # The process that only submits runs no tool, so any process will do for it.
        aimed = [victim] if victim and victim.name != "submit" else self._children.values()
        self._far.ask("next_moment", blow.moment, [child.pid for child in aimed], _LONGEST_AIM)
        time.sleep(blow.delay)
        pid, began, seconds = victim and victim.pid, time.time(), blow.leases * self._lease
        ended = None  # for a fault that goes on beside the next ones
        match blow.kind:
            case "kill":
                victim.kill()
            case "freeze":
                victim.signal(signal.SIGSTOP)
                self._thaws[victim.name] = _later(seconds, victim.signal, signal.SIGCONT)
                ended = began + seconds
            case "cut":
                victim.cut_connections()
            case "silence":
                self._proxies[victim.name].silence(blow.manner)
            case "lock":
                holder, ref = outsiders.lock_a_call(self._servers.database_url, *blow.manner, _LONGEST_AIM)
                self._unlocks.append(_later(seconds, holder.close))
                ended = time.time() + seconds
                self._far.ask("lock", ref, began, ended)
            case "provider":
                ended = began + seconds
                self._far.ask("go_down", ended)
            case "full":
                self._fill_connections(seconds, victim)
            case "read_only":
                self._servers.go_read_only(seconds)
            case "database":
                self._servers.crash_database(seconds)
            case "failover":
                self._servers.fail_over(blow.manner)
            case "broker":
                self._servers.wipe_broker()
        self._far.ask("fault", blow.kind, pid, began, ended or time.time())
        if blow.kind == "kill":
            victim.start()

    def end(self):
        for timer in [*self._thaws.values(), *self._unlocks]:
            timer.join()

    def _fill_connections(self, seconds, victim):
        began = time.time()
        self._servers.fill_connections(seconds, self._proxies[victim.name].ports())
        for name, proxy in self._proxies.items():
            if refused := [at for at in proxy.refusals if at >= began]:
                self._far.ask("refusal", self._children[name].pid, refused[0], time.time())

    def _awake(self, name):
        return name not in self._thaws or not self._thaws[name].is_alive()


def _later(seconds, function, *arguments):
    timer = threading.Timer(seconds, function, arguments)
    timer.start()
    return timer
