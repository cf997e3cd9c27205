"""The errors that the processes of a run logged."""

import json
from collections import Counter, defaultdict
from contextlib import suppress

_MOST_TRACES = 5
_EXPECTED = {"ledger_away"}  # as the database is made to go away


def errors(children):
    """How many of each event, and a whole line for each different cause of an unexpected one."""
    counts, causes = Counter(), defaultdict(dict)
    for child in children:
        for entry in _entries(child.log):
            if entry.get("level") in ("error", "critical"):
                counts[entry["event"]] += 1
                if entry["event"] not in _EXPECTED:
                    cause = str([entry.get(name) for name in ("error", "reason", "raised_at")])
                    causes[entry["event"]].setdefault(cause, {"process": child.name} | entry)
    traces = [entry for found in causes.values() for entry in list(found.values())[:_MOST_TRACES]]
    return {"logged": dict(counts), "traces": traces}


def _entries(log):
    for line in log.read_text(errors="replace").splitlines():
        if line.startswith("{"):
            with suppress(ValueError):  # a kill can cut a line short
                yield json.loads(line)
