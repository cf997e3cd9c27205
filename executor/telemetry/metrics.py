"""Prometheus metrics of this process. `tool` is always a registered name or `_other`: a model cannot choose it."""

from functools import cache

from prometheus_client import Counter, Gauge, Histogram

OTHER = "_other"

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 3600)
_calls = Counter("executor_calls", "Calls that ended, or were settled later, by status.", ["tool", "status"])
_replays = Counter("executor_replays", "Repeats that were answered from the ledger.", ["tool"])
_latency = Histogram("executor_call_seconds", "From accepting a call to its end.", ["tool"], buckets=_BUCKETS)

overrides = Counter("executor_late_overrides", "Late successes that overrode a `failed`.")
lost_commits = Counter("executor_lost_commits", "Times that this process found a commit gone from the database.")
expired = Counter("executor_expired_calls", "Calls that were skipped because they did not start in time.")
dropped_log_lines = Counter("executor_dropped_log_lines", "Log lines that their output did not take.")
overruns = Gauge("executor_overrunning_tools", "Tools that still run past their timeout.")

calls = cache(_calls.labels)
replays = cache(_replays.labels)
latency = cache(_latency.labels)
