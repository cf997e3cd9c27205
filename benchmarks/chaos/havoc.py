"""The seeded faults of a run. Each strikes just after its victim starts a tool or has an effect."""

import random
import signal
import threading
import time
from itertools import cycle
from typing import NamedTuple

# One round of faults, which is shuffled. Even a short run has each kind.
_ROUND = ["kill"] * 3 + ["freeze"] * 2 + ["cut"] * 2 + ["database", "failover", "broker"]
_INTERRUPTIONS = ("cancel", "terminate", "restart", "crash")
_VICTIMS = {"worker-1": 5, "worker-2": 5, "worker-3": 5, "execute": 3, "submit": 1}
_LONGEST_AIM = 1.0


class Blow(NamedTuple):
    kind: str
    victim: str
    moment: str
    delay: float
    leases: float  # how long a freeze or an outage lasts
    interruption: str | None  # how a failover's waits for the standby are ended


def plan(seed, faults, standby=True):
    dice, kinds = random.Random(f"faults {seed}"), []
    while len(kinds) < faults:
        kinds += dice.sample(_ROUND, len(_ROUND))
    if not standby:
        kinds = ["cut" if kind == "failover" else kind for kind in kinds]
    interruptions = cycle(_INTERRUPTIONS)
    return [
        Blow(
            kind,
            dice.choices(list(_VICTIMS), list(_VICTIMS.values()))[0],
            dice.choice(["start", "effect"]),
            dice.uniform(0, 0.012),
            dice.uniform(1.4, 2) if kind == "freeze" or dice.random() < 0.2 else 0,
            next(interruptions) if kind == "failover" else None,
        )
        for kind in kinds[:faults]
    ]


class Havoc:
    def __init__(self, far, servers, children, lease):
        self._far = far
        self._servers = servers
        self._children = children
        self._lease = lease
        self._thaws = {}

    def prepare(self, blow):
        """Wait until the blow can be dealt, and return the process that it will hit."""
        if blow.kind == "broker":
            self._servers.await_broker()
        if blow.kind in ("database", "failover", "broker"):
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
        match blow.kind:
            case "kill":
                victim.kill()
            case "freeze":
                victim.signal(signal.SIGSTOP)
                self._thaws[victim.name] = threading.Timer(seconds, victim.signal, [signal.SIGCONT])
                self._thaws[victim.name].start()
            case "cut":
                victim.cut_connections()
            case "database":
                self._servers.crash_database(seconds)
            case "failover":
                self._servers.fail_over(blow.interruption)
            case "broker":
                self._servers.wipe_broker()
        self._far.ask("fault", blow.kind, pid, began, began + seconds if blow.kind == "freeze" else time.time())
        if blow.kind == "kill":
            victim.start()

    def end(self):
        for thaw in self._thaws.values():
            thaw.join()

    def _awake(self, name):
        return name not in self._thaws or not self._thaws[name].is_alive()
