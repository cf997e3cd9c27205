"""Other users of the ledger's database, who lock its rows and take its connections."""

import time
from contextlib import ExitStack, contextmanager

import psycopg

_LOCK = """
    SELECT ref FROM executor.jobs JOIN executor.calls USING (ref) WHERE jobs.status IN ('pending', 'running')
    ORDER BY jobs.status::text = %s DESC, jobs.seq DESC LIMIT 1 FOR UPDATE OF {tables} SKIP LOCKED"""
_END_HALF = """
    SELECT pg_terminate_backend(pid) FROM (
        SELECT pid, row_number() OVER (ORDER BY state_change DESC) AS recency FROM pg_stat_activity
        WHERE state = 'idle' AND backend_type = 'client backend' AND client_port > 0
            AND coalesce(client_port = ANY(%s::int[]), true)) idle
    WHERE mod(recency, 2) = 0"""


def lock_a_call(url, tables, status, patience):
    """Lock an open call, with that status if there is one. Returns the connection that holds it, and its reference."""
    connection = psycopg.connect(url)
    give_up_at = time.monotonic() + patience
    while not (found := connection.execute(_LOCK.format(tables=tables), [status]).fetchone()):
        connection.rollback()
        if time.monotonic() > give_up_at:
            return connection, None
        time.sleep(0.01)
    return connection, found[0]


class Crowd:
    """Sessions that take every free connection. They are a superuser's, so they take the reserved ones too."""

    def __init__(self, url, sessions):
        self._sessions = sessions
        self._first = sessions.enter_context(psycopg.connect(url, autocommit=True))
        [(folder,)] = self._first.execute("SHOW unix_socket_directories")
        # The socket asks for no password, and hashing a hundred would load the machine.
        self._address = psycopg.conninfo.make_conninfo(url, host=folder)

    def fill(self):
        while True:
            try:
                self._sessions.callback(psycopg.connect(self._address).close)
            except psycopg.OperationalError as error:
                if "too many clients" not in str(error):
                    raise
                return

    def displace(self, ports):
        """End half of the idle connections from these ports, or with None from any, so that a warm pool must grow."""
        self._first.execute(_END_HALF, [ports])


@contextmanager
def crowd(url):
    with ExitStack() as sessions:
        yield Crowd(url, sessions)
