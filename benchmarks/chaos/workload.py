"""The seeded requests of a run: turns of one to four calls, and the ways in which they come again."""

import random
from collections import Counter
from itertools import count
from typing import NamedTuple

from benchmarks.chaos.shop import ACCOUNTS
from tests.support.proposals import chat

_TOOLS = {"look": 25, "book": 15, "transfer": 2, "charge": 20, "send": 22, "ship": 4, "refund": 12}
_MOODS = {"plain": 95, "refuse": 2, "busy": 3}
_SIZES = {1: 55, 2: 20, 3: 15, 4: 10}
_KINDS = {"new": 74, "same_key": 13, "new_call_id": 10, "new_plan": 2, "other_arguments": 1}
_ROUTES = {"submit": 80, "execute": 20}
_ORDERS = ({}, {}, {"on_failure": "continue"}, {"ordered": False})


class Request(NamedTuple):
    position: int  # how many calls come before it in the run
    kind: str
    route: str
    calls: list  # of (tool, arguments, call ID)
    options: dict

    def keywords(self):
        return {"response": chat(*self.calls), "principal": "bot", **self.options}


def generate(seed, calls):
    dice, jobs = random.Random(f"workload {seed}"), count(1)
    requests, originals, position = [], [], 0

    def pick(weights):
        return dice.choices(list(weights), list(weights.values()))[0]

    def new_call(call_id):
        tool = pick(_TOOLS)
        account = {"account": dice.randrange(ACCOUNTS)} if tool == "transfer" else {}
        return tool, {"job": next(jobs), "mood": pick(_MOODS), **account}, call_id

    while position < calls:
        kind = pick(_KINDS) if originals else "new"
        if kind == "new":
            proposed = [new_call(f"call_{n}") for n in range(pick(_SIZES))]
            options = {"request_id": f"request-{position}", **dice.choice(_ORDERS)}
            originals.append((proposed, options))
        else:
            # Most repeats race with their original; the rest come long after it.
            proposed, options = dice.choice(originals[-20:] if dice.random() < 0.7 else originals)
        if kind == "new_call_id":
            proposed = [(tool, arguments, f"{id_}_{position}") for tool, arguments, id_ in proposed]
            if all(tool == "refund" for tool, _, _ in proposed):
                options = options | {"request_id": f"request-{position}"}
        elif kind == "new_plan":  # the rest of the old plan may have overtaken its first call
            tool, arguments, id_ = proposed[0]
            proposed = [(tool, arguments, f"{id_}_{position}"), new_call(f"next_{position}")]
        elif kind == "other_arguments":
            proposed = [new_call(proposed[0][2])]
        requests.append(Request(position, kind, pick(_ROUTES), proposed[: calls - position], options))
        position += len(proposed)
    return requests


def describe(requests):
    kinds = Counter(request.kind for request in requests for _ in request.calls)
    routes = Counter(request.route for request in requests for _ in request.calls)
    return {"calls": kinds.total(), "kinds": dict(kinds.most_common()), "routes": dict(routes.most_common())}
