"""What we set on a session or a transaction, whatever the server's and the role's own defaults are."""

from executor.ledger.connection import durability

_LOCK_TIMEOUT = "200ms"  # statements are shared, so one that waits for a lock keeps other calls waiting
_LONGEST_QUERY = "10min"

# The driver reads times in these styles alone.
STYLES = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres"

# The engine's statements are planned once, perhaps on an empty table, and each is a few index lookups at any size.
ENGINE_SESSION = f"""
    SELECT {durability.FOR_SESSION}; {STYLES.replace("LOCAL ", "")}; SET lock_timeout = '{_LOCK_TIMEOUT}';
    SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan; SET jit = off;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off"""


def milliseconds(seconds: float) -> int:
    return min(max(round(seconds * 1000), 1), 2**31 - 1)


def transaction(idle_seconds: float, more: str = "") -> str:
    """It ends in a SELECT of the backend's ID. A process that freezes in it must not keep its locks for good."""
    return f"""
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED READ WRITE; {more};
        SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
        SET LOCAL idle_in_transaction_session_timeout = {milliseconds(idle_seconds)};
        SELECT pg_backend_pid(), {durability.FOR_TRANSACTION}"""


def engine_transaction(idle_seconds: float) -> str:
    return "BEGIN; " + transaction(idle_seconds, f"{STYLES}; SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")


def query_transaction(idle_seconds: float) -> str:
    return transaction(idle_seconds, f"{STYLES}; SET LOCAL statement_timeout = '{_LONGEST_QUERY}'")
