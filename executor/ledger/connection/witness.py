"""Noticing that the database has lost a commit, as after a restore or a failover to an asynchronous replica.

A process remembers the latest audit event that it knows to be committed. Every statement that stores or changes a call
first looks that event up, and fails if it is gone, unless side effects have been held since. A lost witness is kept
until there is a later one, so a second restore that takes the hold away is noticed too.
"""

from datetime import datetime
from typing import NamedTuple


class Witness(NamedTuple):
    ref: str
    at: datetime


# As a statement's last parameter, this stands for the two values of the witness. Each row that such a statement
# returns must begin with the reference and the time of an event, which becomes the next witness.
LATEST = object()
LOST = "EXL01"  # the SQLSTATE that `executor.require_hold` raises


def is_kept(parameter: int) -> str:
    """SQL that is true or fails. `parameter` is the place of `LATEST`. A replica may only be behind."""
    ref, at = f"${parameter}::text", f"${parameter + 1}::timestamptz"
    return f"""(SELECT CASE WHEN {ref} IS NULL OR EXISTS (SELECT FROM executor.events WHERE ref = {ref} AND at = {at})
        OR pg_is_in_recovery() THEN true ELSE executor.require_hold({at}) END)"""


REFRESH = f"""
    SELECT ref, at FROM (SELECT {is_kept(1)} AS kept) k, LATERAL (
        SELECT ref, at FROM executor.events WHERE kept AND ref IS NOT NULL ORDER BY id DESC LIMIT 1) latest"""
