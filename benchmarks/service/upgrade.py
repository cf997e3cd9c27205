"""`executor migrate` on a ledger of 1,000,000 calls, copied from those that release 0.1.0 wrote for the tests."""

import time

import psycopg

from benchmarks.speed import work
from executor import Client
from tests.ledger.released.load import WRITTEN, load
from tests.support.servers import new_database

_REF = "'op_' || md5(ref || n)"
_CHANGED = {
    "calls": {"ref": _REF, "request_id": "request_id || n", "serial": "NULL"},
    "events": {"ref": _REF},
    "intents": {"hash": "md5(hash || n)", "ref": _REF},
}
_SETTLED = "SELECT ref FROM executor.calls WHERE status > 'running' AND status <> 'unknown'"
# What must be the same afterwards, whichever table then holds it.
_SUMS = {
    "calls": "concat_ws(' ', ref, seq, replace(fingerprint::text, '-', ''), arguments, answer, code, finished_at)",
    "events": "t::text",
    "intents": "replace(hash::text, '-', '') || ref",
    "charges": "t::text",
}


def main() -> None:
    with new_database(work.DATABASE_URL) as url, psycopg.connect(url, autocommit=True) as connection:

        def sums() -> list[object]:
            each = "SELECT count(*), sum(hashtext({})) FROM executor.{} t"
            return [connection.execute(each.format(text, table)).fetchone() for table, text in _SUMS.items()]

        load(url)
        settled = [ref for (ref,) in connection.execute(_SETTLED)]
        for table, changed in _CHANGED.items():
            names = [name for name in WRITTEN["tables"][table][0] if name not in ("seq", "id")]
            connection.execute(
                f"""INSERT INTO executor.{table} ({", ".join(names)})
                    SELECT {", ".join(changed.get(name, name) for name in names)}
                    FROM executor.{table}, generate_series(1, %s) n WHERE ref = ANY(%s)""",
                [work.sized(1_000_000) // len(settled) + 1, settled],
            )
        connection.execute("VACUUM ANALYZE")
        before, began = sums(), time.perf_counter()
        with Client(database_url=url) as client:
            client.migrate()
        seconds = time.perf_counter() - began
        if sums() != before:
            raise AssertionError("the migration changed what was stored")
        work.report("Migrating from schema 0001", text=f"{before[0][0]:,} calls in {seconds:.1f} s")


if __name__ == "__main__":
    main()
