"""Putting what a release wrote into an empty database, under that release's schema."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psycopg

from tests.support.docs import ROOT

WRITTEN = json.loads(Path(__file__).with_name("0001.json").read_text())


def load(database_url):
    environment = os.environ | {"EXECUTOR_DATABASE_URL": database_url}
    subprocess.run([sys.executable, "-m", "alembic", "upgrade", "0001"], cwd=ROOT, env=environment, check=True)
    with psycopg.connect(database_url) as connection:
        for name, rows in WRITTEN["tables"].items():
            connection.execute(
                f"""INSERT INTO executor.{name} OVERRIDING SYSTEM VALUE
                    SELECT * FROM json_populate_recordset(NULL::executor.{name}, %s)""",
                [json.dumps(rows)],
            )
        for name, column in (("calls", "seq"), ("events", "id"), ("rules", "id")):
            sequence = f"pg_get_serial_sequence('executor.{name}', '{column}')"
            connection.execute(f"SELECT setval({sequence}, max({column})) FROM executor.{name}")
        # As if the file had just been written, but for the lease, which has run out.
        connection.execute(
            """UPDATE executor.calls SET ready_at = now(),
                   due_at = now() + CASE WHEN status = 'awaiting_approval' THEN interval '1h' ELSE '0s' END
               WHERE status <= 'running';
               UPDATE executor.charges SET expires_at = now() + interval '1h'"""
        )
